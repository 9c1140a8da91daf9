"""The list of incidents, one incident, and the report."""

from datetime import UTC, datetime, time, timedelta
from typing import Any
from urllib.parse import urlencode

from django.contrib import messages
from django.core.paginator import Paginator
from django.db.models import Exists, OuterRef, Q
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST

from triage.access.roles import Actor, Role, actor_of, public, requires
from triage.access.scope import Scope
from triage.alerts import queries, sources
from triage.alerts.models import Incident
from triage.alerts.reports import details, period, postmortem
from triage.alerts.services import incidents, silences
from triage.alerts.views import forms
from triage.alerts.views.alerts import PAGE, notification_warnings
from triage.core.paging import newest_first
from triage.errors import links
from triage.ui import refusals

VERBS = ("acknowledge", "take", "hand-over", "note", "silence", "merge", "split")
MOST_ALERTS = 200
MOST_LINES = 100


@requires(Role.VIEWER)
def incident_list(request: HttpRequest) -> HttpResponse:
    scope, text = actor_of(request).scope, request.GET.get("q", "").strip()
    found = queries.shown_incidents(scope)
    if text:
        named = Q(summary__icontains=text) | Q(rule_name__icontains=text)
        alerts = queries.alerts(scope).filter(named, incident=OuterRef("pk"))
        found = found.filter(Q(group__title__icontains=text) | Q(Exists(alerts)))
    # Incidents end while the page is open, so a part that is gone gives way to the last.
    part = Paginator(found.open().by_urgency().values("pk"), PAGE).get_page(request.GET.get("part"))
    # Only these are joined with their teams, runbooks and groups: a wide outage opens a thousand.
    shown = queries.shown_incidents(scope).filter(pk__in=part.object_list).by_urgency()
    ended = newest_first(found.exclude(ended_at=None), PAGE, request.GET.get("cursor"))
    return render(
        request,
        "alerts/incidents.html",
        {"part": part, "open": shown, "page": ended} | notification_warnings(scope),
    )


@requires(Role.VIEWER)
def alert_page(request: HttpRequest, alert_id: int) -> HttpResponse:
    """An alert's address shows its incident."""
    alert = get_object_or_404(queries.alerts(actor_of(request).scope), pk=alert_id)
    return incident_page(request, alert.incident_id)


@requires(Role.VIEWER)
def incident_page(request: HttpRequest, incident_id: int) -> HttpResponse:
    scope = actor_of(request).scope
    incident = queries.incident(scope, incident_id)
    context = notification_warnings(scope) | {"same_cause": queries.with_same_cause(scope, incident)[:PAGE]}
    if len(scope.team_ids or ()) > 1:  # all else on the page is about the incident's team
        scope = queries.scope_of_team(incident.team_id)
    context |= _situation(scope, incident)
    if not request.headers.get("HX-Target"):  # the live parts leave these out
        context["remedies"] = (
            sources.get().actions_on_group(scope, incident.group_id) if incident.group_id else []
        )
        others = queries.incidents(scope).open().filter(team=incident.team_id).exclude(pk=incident.pk)
        context["others"] = others.by_urgency()[:PAGE]
        context |= {"people": incidents.possible_assignees(incident.team_id), "durations": forms.DURATIONS}
    return render(request, "alerts/incident.html", context)


def _situation(scope: Scope, incident: Incident) -> dict[str, Any]:
    alerts = list(queries.alerts(scope).filter(incident=incident).order_by("-resolved_at", "-count", "pk"))
    held = None if incident.ended_at else sources.get().backlogs(scope, {alert.source for alert in alerts})
    depth = sum(each.depth for each in (held or {}).values())
    at_peak = bool(incident.ended_at or (incident.peak and not depth))
    causes = details.causes(scope, alerts, incident.group_id, None if at_peak else held)
    lines = details.timeline(scope, incident, details.actions(scope, incident, alerts), causes)
    silence_ids = {alert.silence_id for alert in alerts if not alert.resolved_at}
    return {
        "incident": incident,
        "team_filter": urlencode({"team": incident.team.name}) if incident.team else "",
        "link_templates": links.templates_for([incident.team_id]),
        "alerts": alerts[:MOST_ALERTS],
        "alert_count": len(alerts),
        "unresolved": [alert for alert in alerts if not alert.resolved_at][:MOST_ALERTS],
        "source_names": sorted({alert.source for alert in alerts} - {""}),
        "depth": depth,
        "oldest": min((each.oldest for each in (held or {}).values() if each.oldest), default=None),
        "causes": causes,
        "at_peak": at_peak,
        "timeline": lines[: -MOST_LINES - 1 : -1],
        "earlier": max(0, len(lines) - MOST_LINES),
        "silences": queries.silences_of(incident, silence_ids),
        "notifications": queries.notifications(scope).filter(incident=incident)[:20],
    }


@requires(Role.OPERATOR)
@require_POST
def change(request: HttpRequest, incident_id: int, verb: str) -> HttpResponse:
    with refusals.on_next_page(request):
        _change(request, actor_of(request), incident_id, verb)
    return redirect("/incidents/" if request.POST.get("from") == "list" else f"/incidents/{incident_id}/")


def _change(request: HttpRequest, actor: Actor, incident_id: int, verb: str) -> None:
    note = request.POST.get("note", "")
    match verb:
        case "acknowledge":
            incidents.acknowledge(actor, incident_id)
        case "take":
            incidents.take(actor, incident_id)
        case "hand-over":
            incidents.hand_over(actor, incident_id, request.POST.get("to", ""), note)
        case "note":
            incidents.add_note(actor, incident_id, note)
        case "silence":
            values = {name: request.POST.get(name, "") for name in ("minutes", "reason")}
            silences.start(actor, silences.parse(values | {"incident": incident_id}))
        case "merge":
            incidents.merge(actor, incident_id, refusals.cleaned(forms.MergeForm(request.POST))["incident"])
        case "split":
            ids = [
                int(each) for each in request.POST.getlist("alerts") if each.isdecimal() and len(each) < 19
            ]
            messages.success(request, f"They are now incident {incidents.split(actor, incident_id, ids)}.")


@requires(Role.VIEWER)
def download_postmortem(request: HttpRequest, incident_id: int) -> HttpResponse:
    scope = actor_of(request).scope
    incident = queries.incident(scope, incident_id)
    headers = {"Content-Disposition": f'attachment; filename="incident-{incident.pk}.md"'}
    text = postmortem.draft(scope, incident)
    return HttpResponse(text, content_type="text/markdown; charset=utf-8", headers=headers)


@requires(Role.VIEWER)
def report_page(request: HttpRequest) -> HttpResponse:
    today = datetime.now(UTC).date()
    given = {name: value for name, value in request.GET.items() if value}
    form = forms.PeriodForm({"since": today - timedelta(days=29), "until": today, **given})
    context: dict[str, Any] = {"form": form}
    if form.is_valid():
        since = datetime.combine(form.cleaned_data["since"], time.min, UTC)
        until = datetime.combine(form.cleaned_data["until"], time.max, UTC)
        with refusals.on_form(form):
            found = period.report(actor_of(request).scope, since, until)
            context |= {"report": found, "busiest": max(found.pages_by_hour)}
    return render(request, "alerts/report.html", context)


@public
@csrf_exempt
@require_POST
def receive_callback(request: HttpRequest, channel_id: int) -> HttpResponse:
    """Take a request from PagerDuty's webhook or a Slack button. Its signature stands in for a token."""
    return JsonResponse(
        {"acknowledged": incidents.receive_callback(channel_id, request.headers, request.body)}
    )
