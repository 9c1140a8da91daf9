"""A bare Django site, with no middleware, that commits what it is sent and reads none of it."""

import os

import environ
from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.db import connection
from django.http import HttpRequest, HttpResponse
from django.urls import path

settings.configure(
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=["127.0.0.1"],
    DATA_UPLOAD_MAX_MEMORY_SIZE=None,
    DATABASES={"default": {**environ.Env.db_url_config(os.environ["DATABASE_URL"]), "CONN_MAX_AGE": None}},
)


def one(request: HttpRequest) -> HttpResponse:
    with connection.cursor() as cursor:
        cursor.execute("INSERT INTO bare (body) VALUES (%s)", [request.body])
    return HttpResponse(b"{}")


def lines(request: HttpRequest) -> HttpResponse:
    with connection.cursor() as cursor, cursor.copy("COPY bare (body) FROM STDIN (FORMAT binary)") as copy:
        copy.set_types(["bytea"])
        for line in request.body.splitlines():
            copy.write_row([line])
    return HttpResponse(b"{}")


urlpatterns = [path("one", one), path("lines", lines)]
application = get_wsgi_application()
