from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from triage.access.roles import Role, public, requires
from triage.stack import health


@public
@require_safe
@never_cache
def healthz(request: HttpRequest) -> HttpResponse:
    return HttpResponse("ok\n", content_type="text/plain")


@public
@require_safe
@never_cache
def readyz(request: HttpRequest) -> HttpResponse:
    if health.is_ready():
        return HttpResponse("ready\n", content_type="text/plain")
    return HttpResponse(
        "The database is unreachable or not migrated.\n", status=503, content_type="text/plain"
    )


@requires(Role.VIEWER)
@require_safe
@never_cache
def status(request: HttpRequest) -> HttpResponse:
    checks = health.checks()
    return render(request, "stack/status.html", {"checks": checks, "unwell": [c for c in checks if not c.ok]})
