"""The banner, the list of alerts, what a runbook shows of one, and the metrics."""

from typing import Any
from urllib.parse import urlencode

from django.core.paginator import Paginator
from django.db.models import Case, Count, Q, When
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils import timezone
from django.views.decorators.http import require_POST
from prometheus_client import CONTENT_TYPE_LATEST

from runbooks.forms import context_of
from triage.access.bearer import login_or_token
from triage.access.roles import Role, actor_of, requires
from triage.access.scope import Scope
from triage.alerts import metrics, queries, sources
from triage.alerts.models import RANK, Alert, Incident
from triage.alerts.reports import details
from triage.alerts.services import incidents
from triage.core.paging import newest_first
from triage.errors import queries as error_queries

PAGE = 50


def notification_warnings(scope: Scope) -> dict[str, Any]:
    """Return why notifications may not be arriving, for alerts/notification_warnings.html."""
    channels = list(queries.channels_for(scope).values_list("name", "problem", "team"))
    checked_at, heard = queries.last_checked(), {team_id for _, _, team_id in channels}
    stalled = checked_at and timezone.now() - checked_at > queries.STALLED_AFTER
    return {
        "no_channel": None not in heard and not heard.issuperset(error_queries.teams_of(scope)),
        "some_channel": bool(channels),
        "failing": [
            name
            for name, problem, team_id in channels
            if problem and (scope.has_team(team_id) or not heard.issuperset(scope.team_ids or ()))
        ],
        "stalled_at": checked_at if stalled else None,
    }


@requires(Role.VIEWER)
def banner(request: HttpRequest) -> HttpResponse:
    """One line, however many incidents there are: the most urgent, and a count of the others."""
    scope = actor_of(request).scope
    found = queries.incidents(scope).open()
    paging = Q(state=Incident.State.FIRING, silenced=False)
    counts = found.aggregate(all=Count("pk"), firing=Count("pk", filter=paging))
    first = (
        queries.shown_incidents(scope).filter(pk__in=found.by_urgency().values("pk")[:1]).first()
        if counts["all"]
        else None
    )
    context = {"incident": first, "more": counts["all"] - 1, "more_firing": max(0, counts["firing"] - 1)}
    return render(request, "alerts/banner.html", context | notification_warnings(scope))


@requires(Role.VIEWER)
def alert_list(request: HttpRequest) -> HttpResponse:
    scope, text = actor_of(request).scope, request.GET.get("q", "").strip()
    found = queries.shown_alerts(scope).filter(
        Q(summary__icontains=text) | Q(rule_name__icontains=text) if text else Q()
    )
    if (incident := request.GET.get("incident", "")[:18]).isdecimal():
        found = found.filter(incident=int(incident))
    rank = Case(*(When(severity=name, then=rank) for name, rank in RANK.items()))
    quiet = Case(When(silence__isnull=False, then=2), When(state=Alert.State.ACKNOWLEDGED, then=1), default=0)
    urgent = found.unresolved().order_by(quiet, rank.desc(), "-count", "-pk")
    # Alerts resolve while the page is open, so a part that is gone gives way to the last.
    part = Paginator(urgent.values("pk"), PAGE).get_page(request.GET.get("part"))
    context = {
        # They are chosen before they are joined, since sorting a thousand whole rows is slow.
        "unresolved": list(urgent.filter(pk__in=part.object_list)),
        "part": part,
        "page": newest_first(found.exclude(resolved_at=None), PAGE, request.GET.get("cursor")),
    }
    return render(request, "alerts/list.html", context | notification_warnings(scope))


def _find(request: HttpRequest, alert_id: int) -> Alert:
    return get_object_or_404(queries.shown_alerts(actor_of(request).scope), pk=alert_id)


def _as_opened(request: HttpRequest, alert_id: int) -> Alert:
    """Return an alert with the cause that its runbook was opened for, which may no longer be the largest."""
    alert = _find(request, alert_id)
    if group_id := context_of(request.GET).get("group"):
        alert.group = error_queries.group(actor_of(request).scope, group_id)
    return alert


@requires(Role.VIEWER)
def panel(request: HttpRequest, alert_id: int) -> HttpResponse:
    scope, alert = actor_of(request).scope, _as_opened(request, alert_id)
    held = sources.get().backlogs(scope, [alert.source])
    causes = details.causes(scope, [alert], alert.group_id, None if alert.resolved_at else held)
    context: dict[str, Any] = {"alert": alert, "backlog": held.get(alert.source), "causes": causes}
    context["cause_is_gone"] = alert.group_id not in {None, *(row.group.pk for row in causes)}
    if alert.group_id and request.headers.get("HX-Target") != "situation":  # the live part leaves this out
        context["remedies"] = sources.get().actions_on_group(scope, alert.group_id)
    return render(request, "alerts/panel.html", context)


@requires(Role.OPERATOR)
@require_POST
def acknowledge(request: HttpRequest, alert_id: int) -> HttpResponse:
    alert = _as_opened(request, alert_id)
    if alert.state == Alert.State.FIRING:
        incidents.acknowledge(actor_of(request), alert.incident_id)
    back = {"list": "/alerts/", "runbook": alert.runbook_path}
    return redirect(back.get(request.POST.get("from", ""), f"/incidents/{alert.incident_id}/"))


@requires(Role.VIEWER)
def open_runbook_button(request: HttpRequest, alert_id: int, button: str) -> HttpResponse:
    """Redirect a runbook button to the page for this alert's cause. Nothing is done until a preview is confirmed."""
    alert = _as_opened(request, alert_id)
    about: dict[str, object] = {"group": alert.group_id} if alert.group_id else {}
    query = urlencode(about | _sources_of(actor_of(request).scope, alert) | {"state": "unresolved"})
    # Without a cause, an action would take a whole source, so a person picks from the entries first.
    entries = alert.link if alert.link.startswith("/entries/") else f"/entries/?{query}"
    subjects = "/services/" if alert.service else "/sources/"
    repair = "&" + urlencode({"repair": request.GET["repair"]}) if "repair" in request.GET else ""
    targets = {
        "requeue": f"/actions/new/?action=requeue&{query}{repair}" if alert.group_id else entries,
        "skip": f"/actions/new/?action=skip&{query}" if alert.group_id else entries,
        "entries": entries,
        "group": f"/groups/{alert.group_id}/" if alert.group_id else "/groups/",
        "source": f"/sources/{alert.source}/" if alert.source else subjects,
    }
    if button not in targets:
        raise Http404
    return redirect(targets[button])


def _sources_of(scope: Scope, alert: Alert) -> dict[str, str]:
    """Return the filter for an alert's cause: its one source or, if its incident has it in several, their team."""
    names = set(queries.alerts(scope).filter(incident=alert.incident_id).values_list("source", flat=True))
    held = sources.get().backlogs(scope, names) if alert.group_id else {}
    names = {name for name, backlog in held.items() if alert.group_id in backlog.causes} or {alert.source}
    if len(names) > 1:
        return {"team": alert.team.name} if alert.team else {}
    return {"source": name} if (name := names.pop()) else {}


@login_or_token(Role.VIEWER)
def metrics_page(request: HttpRequest) -> HttpResponse:
    return HttpResponse(metrics.exposition(actor_of(request).scope), content_type=CONTENT_TYPE_LATEST)
