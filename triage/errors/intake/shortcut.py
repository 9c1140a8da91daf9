"""SDKs send one error a request, and the middleware for browsers costs more than storing it does."""

import re
from collections.abc import Callable

from django.http import HttpRequest, HttpResponse
from django.urls import resolve

from triage.problems import respond

_DOORS = re.compile(r"/api/[0-9]{1,18}/(?:envelope|store)/|/v1/(?:logs|traces)")


class Shortcut:
    """Takes reports straight to their views, which read no cookie and check a key of their own."""

    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponse:
        if not _DOORS.fullmatch(request.path_info):
            return self.get_response(request)
        match = resolve(request.path_info, "triage.errors.urls")
        try:
            response: HttpResponse = match.func(request, **match.kwargs)
        except Exception as error:  # noqa: BLE001 - the request's boundary
            return respond(request, error)
        return response
