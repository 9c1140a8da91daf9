"""A watched source's samples, and switching a source between watching and collecting."""

from typing import Any

from django import forms
from django.contrib import messages
from django.db import transaction
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST

from dlq import brokers
from dlq.entries.queries import counts
from dlq.sources import backlogs, queries, samples, services, settings
from dlq.sources.models import Mode, Source
from dlq.sources.views.connect import explains_missing_adapter
from triage.access.roles import Actor, Role, actor_of, requires
from triage.core import sql
from triage.core.problems import Problem
from triage.ui import refusals, stale_forms


@requires(Role.VIEWER)
@never_cache
def sample(request: HttpRequest, name: str) -> HttpResponse:
    """Show sample messages. If reading them has side effects, name those, and read only on a POST."""
    source = queries.named(actor_of(request).scope, name)
    context: dict[str, Any] = {"source": source, "size": samples.SIZE}
    try:
        context["sample"] = samples.look(actor_of(request), source, pay=request.method == "POST")
    except Problem as problem:
        context["problem"] = problem.sentence
    return render(request, "dlq/source_sample.html", context)


class _SeenForm(forms.Form):
    new = forms.IntegerField(min_value=0)


@requires(Role.OPERATOR)
@require_POST
def mark_seen(request: HttpRequest, name: str) -> HttpResponse:
    source = queries.named(actor_of(request).scope, name)
    backlogs.mark_seen(actor_of(request), source, refusals.cleaned(_SeenForm(request.POST))["new"])
    return redirect(f"/sources/{name}/")


@requires(Role.ADMIN)
@never_cache
@explains_missing_adapter
def change_mode(request: HttpRequest, name: str, mode: str) -> HttpResponse:
    """Say what the other mode will change, and on a POST switch to it."""
    actor = actor_of(request)
    source = queries.named(actor.scope, name)
    actor.require_in(Role.ADMIN, source.team_id)
    if source.pushed:
        raise Http404
    if source.mode == mode:
        return redirect(f"/sources/{name}/")
    context = {"source": source, "counts": counts.of_source(source.pk), "version": _version(source)}
    context["note"] = brokers.adapter(source.scheme).collecting_note
    if request.method == "POST":
        try:
            _switch(actor, source, mode, request.POST.get("version", ""), "accept_risk" in request.POST)
        except Problem as problem:
            context["problem"] = problem
        else:
            messages.success(request, f"{name} is now {'watched' if mode == Mode.WATCH else 'collected'}.")
            return redirect(f"/sources/{name}/")
    return render(request, "dlq/source_mode.html", context)


def _version(source: Source) -> str:
    """Return a value that changes whenever the source is saved."""
    return stale_forms.secret(source.credentials)[1:]


def _switch(actor: Actor, source: Source, mode: str, shown: str, accept_risk: bool) -> None:
    wanted = settings.parse(settings.settings_of(source, {"mode": mode, "accept_risk": accept_risk}))
    survey = services.try_broker(actor, wanted, source)
    with transaction.atomic():
        sql.lock("sources")
        if shown != _version(queries.named(actor.scope, source.name)):
            raise Problem(
                "Its settings changed after you opened this page. Read it again.", code="stale", status=409
            )
        services.save(actor, wanted, source, check=False, survey=survey)
