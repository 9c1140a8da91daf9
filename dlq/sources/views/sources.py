"""The list of sources, and one source's page."""

from typing import Annotated

import msgspec
from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from dlq.entries.queries import counts
from dlq.overview import summaries
from dlq.policies import retention
from dlq.sources import gaps, queries, rechecks
from dlq.sources.views import wrapper
from dlq.sources.views.switch import reason_in
from triage.access.roles import Role, actor_of, requires
from triage.core import validation
from triage.core.paging import Page, decode_cursor, encode_cursor
from triage.ui import refusals
from triage.ui.charts import time_range

PAGE_SIZE = 50
_Name = Annotated[str, msgspec.Meta(pattern=validation.NO_NUL)]


@requires(Role.VIEWER)
def source_list(request: HttpRequest) -> HttpResponse:
    matching = summaries.all_sources(actor_of(request).scope).filter(
        name__icontains=request.GET.get("q", "").strip()
    )
    if cursor := request.GET.get("cursor"):
        matching = matching.filter(name__gt=decode_cursor(cursor, _Name))
    found = list(matching[: PAGE_SIZE + 1])
    shown = found[:PAGE_SIZE]
    rows = summaries.source_rows(actor_of(request).scope, shown, time_range("24h"))
    page = Page(rows, encode_cursor(shown[-1].name) if len(found) > PAGE_SIZE else None)
    return render(request, "dlq/sources.html", {"page": page})


@requires(Role.VIEWER)
def source_page(request: HttpRequest, name: str) -> HttpResponse:
    source, span = queries.named(actor_of(request).scope, name), time_range(request.GET.get("range"), "6h")
    reported = list(gaps.unacknowledged().filter(source=source))
    held = counts.of_source(source.pk)
    context = {
        "source": source,
        "gaps": reported,
        "wrapper": wrapper.panel(actor_of(request).scope, source),
        "gaps_summary": gaps.describe(reported),
        "counts": held,
        "has_entries": not source.watched or any(held.by_state.values()),
        "preexisting": sum(
            counts.preexisting(actor_of(request).scope, [source.pk]).get(source.pk, {}).values()
        ),
        "oldest": counts.oldest([source.pk]).get(source.pk),
        "causes": summaries.cause_rows(actor_of(request).scope, span, source),
        **summaries.arrivals(actor_of(request).scope, span, source),
    }
    return render(request, "dlq/source.html", context)


@requires(Role.OPERATOR)
@require_POST
def pause(request: HttpRequest, name: str) -> HttpResponse:
    source = queries.named(actor_of(request).scope, name)
    with refusals.on_next_page(request):
        rechecks.set_paused(actor_of(request), source, "on" in request.POST, reason_in(request))
    return redirect(f"/sources/{name}/")


class _SeenForm(forms.Form):
    until = forms.DateTimeField()


@requires(Role.OPERATOR)
@require_POST
def acknowledge_gaps(request: HttpRequest, name: str) -> HttpResponse:
    until = refusals.cleaned(_SeenForm(request.POST))["until"]
    gaps.acknowledge(
        actor_of(request), queries.named(actor_of(request).scope, name), until, reason_in(request)
    )
    return redirect(f"/sources/{name}/")


@requires(Role.ADMIN)
@require_POST
def delete(request: HttpRequest, name: str) -> HttpResponse:
    source = queries.named(actor_of(request).scope, name)
    with refusals.on_next_page(request):
        retention.delete_source(actor_of(request), source, reason_in(request))
        messages.success(request, f"The source {name} was deleted.")
        return redirect("/sources/")
    return redirect(f"/sources/{name}/")
