from django.urls import path

from dlq.files import views

urlpatterns = [
    path("entries/import/", views.upload, name="entries-import"),
    path("entries/export/", views.download, name="entries-export"),
]
