from django.urls import path

from dlq.handover import views

urlpatterns = [path("handover/", views.handover)]
