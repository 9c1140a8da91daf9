"""The health checks, the status page, and declaring a restored copy live."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.template.loader import render_to_string
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST, require_safe

from triage.access.roles import Role, actor_of, public, requires
from triage.core.problems import DATABASE_DOWN
from triage.stack import health, restores
from triage.ui import refusals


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
        "The database is down, hung, read-only or not migrated.\n", status=503, content_type="text/plain"
    )


def _even_without_database(
    view: Callable[[HttpRequest], HttpResponse],
) -> Callable[[HttpRequest], HttpResponse]:
    """Say that the database is down to anyone, since no login can be checked then, and so give no details."""

    @wraps(view)
    def guarded(request: HttpRequest) -> HttpResponse:
        try:
            health.require_database()
            return view(request)
        except DATABASE_DOWN:
            advice = f"{health.DATABASE_EFFECT} Run `triage doctor` on the server to see why."
            checks = [health.Check("Database", False, "PostgreSQL is down, hung or read-only", advice)]
            checks.append(
                redis if (redis := health.wake_ups()).ok else replace(redis, detail="Not answering")
            )
            page = render_to_string("stack/status.html", _status_context(checks) | {"status": 503})
            # A page that is open shows a refreshed copy only if that is a success.
            return HttpResponse(page, status=200 if "HX-Request" in request.headers else 503)

    return guarded


@never_cache
@_even_without_database
@requires(Role.VIEWER)
@require_safe
def status(request: HttpRequest) -> HttpResponse:
    return render(request, "stack/status.html", _status_context(health.checks()))


def _status_context(checks: list[health.Check]) -> dict[str, Any]:
    return {"checks": checks, "unwell": [check for check in checks if not check.ok]}


@requires(Role.VIEWER)
@require_safe
@never_cache
def live(request: HttpRequest) -> HttpResponse:
    context = {
        "restored_at": restores.restored_at(),
        "before": restores.BEFORE_GOING_LIVE,
        "consequences": restores.ON_GOING_LIVE,
    }
    return render(request, "stack/live.html", context)


@requires(Role.ADMIN, installation_wide=True)
@require_POST
def declare_live(request: HttpRequest) -> HttpResponse:
    if "original_stopped" not in request.POST:
        messages.error(request, "Confirm that the original installation is stopped.")
    else:
        with refusals.on_next_page(request):
            reason = request.POST.get("reason", "").strip()[:1_000]
            if left := restores.go_live(actor_of(request), reason, seconds=15):
                messages.warning(
                    request,
                    f"It is not live yet, with {left:,} left to mark as outcome unknown. Declare it again to go on, "
                    "or run “triage live”, which goes on to the end.",
                )
    return redirect("/status/live/")
