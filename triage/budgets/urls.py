from django.urls import path

from triage.budgets import views

urlpatterns = [
    path("errors/", views.errors_page),
    path("slos/", views.slo_list),
    path("slos/<int:slo_id>/delete/", views.delete_slo),
]
