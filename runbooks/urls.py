from django.http import HttpResponse
from django.urls import path

app_name = "runbooks"
urlpatterns = [
    path("", lambda request: HttpResponse(status=501), name="list"),
    path("<slug:slug>/", lambda request, slug: HttpResponse(status=501), name="page"),
]
