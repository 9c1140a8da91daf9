"""Reads of incidents, alerts, rules, silences and channels."""

from collections.abc import Collection
from datetime import datetime, timedelta

from django.db.models import Count, Prefetch, Q, QuerySet
from django.shortcuts import get_object_or_404
from django.utils import timezone

from triage.access.scope import EVERYTHING, Scope
from triage.alerts.models import (
    Alert,
    AlertQuerySet,
    Channel,
    Incident,
    IncidentQuerySet,
    Notification,
    Rule,
    Silence,
    Step,
)
from triage.core.queries import heartbeats
from triage.errors import queries as errors

STALLED_AFTER = timedelta(seconds=30)


def subjects(scope: Scope) -> dict[str, list[str]]:
    """Return the names that a rule or silence can have as its `source`, and as its `service`."""
    found = sorted(errors.owners(scope))
    return {"source": [name for name, _ in found if name], "service": [name for _, name in found if name]}


def scope_of_team(team_id: int | None) -> Scope:
    """Return what may be told to those who hear of a team's incidents or, for None, of what no team owns."""
    return Scope.for_teams([team_id]) if team_id else EVERYTHING


def owner_of(subject: tuple[str, str]) -> int | None:
    """Return the team id of a (source, service)."""
    return errors.owners(EVERYTHING).get(subject) if any(subject) else None


def _within(scope: Scope) -> Q:
    """Match the rules or silences of the scope's teams, and the installation's that can apply to what they own."""
    if scope.is_everything:
        return Q()
    named = Q(*((f"{field}__in", ["", *names]) for field, names in subjects(scope).items()))
    return scope.of_teams() | (Q(team=None) & named)


def alerts(scope: Scope) -> AlertQuerySet:
    return Alert.objects.filter(scope.of_teams())


def shown_alerts(scope: Scope) -> AlertQuerySet:
    """Return the alerts with their runbooks, silences and groups."""
    return errors.with_own_groups(
        scope, alerts(scope).select_related("runbook", "silence").defer("runbook__body")
    )


def incidents(scope: Scope) -> IncidentQuerySet:
    """Return the incidents of the scope's teams, without those that were merged into others."""
    return Incident.objects.filter(scope.of_teams(), merged_into=None)


def shown_incidents(scope: Scope) -> IncidentQuerySet:
    """Return the incidents with their teams, runbooks and groups."""
    found = incidents(scope).select_related("team", "lead__runbook").defer("memory", "lead__runbook__body")
    return errors.with_own_groups(scope, found)


def with_same_cause(scope: Scope, incident: Incident) -> IncidentQuerySet:
    """Return the other teams' incidents that have this one's group, and were open with it."""
    during = incidents(scope).filter(Q(ended_at=None) | Q(ended_at__gte=incident.opened_at))
    during = during.filter(opened_at__lte=incident.ended_at) if incident.ended_at else during
    found = during.filter(group=incident.group_id, group__isnull=False).exclude(team=incident.team_id)
    return found.select_related("team").defer("memory").order_by("pk")


def incidents_during(scope: Scope, start: datetime, end: datetime) -> IncidentQuerySet:
    """Return the incidents that were open at some time in a period."""
    return incidents(scope).filter(Q(ended_at=None) | Q(ended_at__gte=start), opened_at__lte=end)


def incident(scope: Scope, incident_id: int) -> Incident:
    """Return an incident, or raise a 404. A merged one's id leads to the one that remains."""
    merged_into = Incident.objects.filter(pk=incident_id).values_list("merged_into", flat=True).first()
    return get_object_or_404(shown_incidents(scope), pk=merged_into or incident_id)


def steps(scope: Scope) -> QuerySet[Step]:
    """Return the history of the scope's incidents, oldest first."""
    return Step.objects.filter(scope.of_teams("incident__team_id")).order_by("pk")


def history_of(alert: Alert) -> QuerySet[Step]:
    """Return an alert's own steps, and the acknowledgements of its incident while it lasted."""
    own = Step.objects.filter(alert=alert).values("pk")
    answers = Q(
        incident=alert.incident_id, alert=None, kind=Step.Kind.ACKNOWLEDGED, pk__gt=own.order_by("pk")[:1]
    )
    if alert.resolved_at:
        answers &= Q(pk__lt=own.order_by("-pk")[:1])
    return Step.objects.filter(Q(alert=alert) | answers).order_by("pk")


def acknowledgements(of: Collection[Alert]) -> dict[int, Step]:
    """Return the latest acknowledgement of each alert's incident, by alert id. Its `text` is the note."""
    found = Step.objects.filter(incident__in={alert.incident_id for alert in of}, kind=Step.Kind.ACKNOWLEDGED)
    latest = {step.incident_id: step for step in found.order_by("pk")}
    return {alert.pk: latest[alert.incident_id] for alert in of if alert.incident_id in latest}


def rules(scope: Scope) -> QuerySet[Rule]:
    found = Rule.objects.filter(_within(scope))
    named = Prefetch("channels", channels_for(scope).defer("credentials"))
    return found.select_related("team", "runbook").defer("runbook__body").prefetch_related(named)


def silences(scope: Scope) -> QuerySet[Silence]:
    found = Silence.objects.filter(_within(scope)).select_related("team")
    if scope.is_everything:
        return found
    applies = Q(rule="") | Q(rule__in=rules(scope).values("name")) | Q(pk__in=alerts(scope).values("silence"))
    return found.filter(scope.of_teams() | (Q(incident=None) & applies))


def active_silences(scope: Scope) -> QuerySet[Silence]:
    """Return the silences that have not ended, the first to end first."""
    return silences(scope).filter(until__gt=timezone.now()).order_by("until")


def silences_of(incident: Incident, applied: Collection[int | None]) -> QuerySet[Silence]:
    """Return the silences that were started on an incident, or `applied` to its alerts, and have not ended."""
    return active_silences(EVERYTHING).filter(Q(incident=incident) | Q(pk__in=applied))


def channels(scope: Scope) -> QuerySet[Channel]:
    return Channel.objects.filter(scope.of_teams()).select_related("team").order_by("name")


def channels_for(scope: Scope) -> QuerySet[Channel]:
    """Return the channels that may hear of the scope's incidents: its own, and the default ones."""
    found = Channel.objects.order_by("name")
    return found if scope.is_everything else found.filter(scope.of_teams() | Q(team=None))


def notifications(scope: Scope) -> QuerySet[Notification]:
    """Return notifications without their text, newest first."""
    found = Notification.objects.select_related("channel").defer("notice").order_by("-pk")
    if scope.is_everything:
        return found
    return found.filter(
        scope.of_teams("incident__team_id") | (Q(incident=None) & scope.of_teams("channel__team_id"))
    )


def waiting_notifications() -> dict[int, int]:
    """Count the notifications that wait, by channel id."""
    pending = Notification.objects.filter(state=Notification.State.PENDING)
    return dict(pending.values_list("channel").annotate(Count("pk")))


def last_checked() -> datetime | None:
    """Return when every rule was last evaluated."""
    return heartbeats().get("alerts")
