"""The addresses of the health checks, the status page and declaring a copy live."""

from django.urls import path

from triage.stack import views

urlpatterns = [
    path("healthz", views.healthz, name="healthz"),
    path("readyz", views.readyz, name="readyz"),
    path("status/", views.status, name="status"),
    path("status/live/", views.live),
    path("status/live/declare/", views.declare_live),
]
