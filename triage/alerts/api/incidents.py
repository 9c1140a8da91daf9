"""The API of incidents and alerts."""

from datetime import timedelta
from typing import Any

from django.contrib.postgres.expressions import ArraySubquery
from django.db.models import OuterRef, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.utils import timezone
from ninja import Query, Router, Status

from triage.access.bearer import INGEST, OPERATOR, VIEWER
from triage.access.roles import actor_of
from triage.alerts import queries
from triage.alerts.api import schemas
from triage.alerts.models import Alert, Incident
from triage.alerts.reports import details, period, postmortem
from triage.alerts.services import external, incidents
from triage.core.paging import Listing, newest_first

router = Router(tags=["alerts"])


def _incidents(request: HttpRequest) -> QuerySet[Incident]:
    scope = actor_of(request).scope
    alerts = queries.alerts(scope).filter(incident=OuterRef("pk")).order_by("pk").values("pk")
    found: QuerySet[Incident] = queries.shown_incidents(scope).annotate(alert_ids=ArraySubquery(alerts))
    return found


def _incident(request: HttpRequest, incident_id: int) -> Incident:
    return _incidents(request).get(pk=queries.incident(actor_of(request).scope, incident_id).pk)


@router.get("incidents", response=Listing[schemas.IncidentOut], auth=VIEWER)
def list_incidents(request: HttpRequest, query: Query[schemas.IncidentQuery]) -> Any:
    return newest_first(_incidents(request).filter(**query.filters), query.limit, query.cursor)


@router.get("incidents/report", response=schemas.ReportOut, auth=VIEWER)
def report(request: HttpRequest, query: Query[schemas.PeriodQuery]) -> Any:
    """The last 30 days, unless `since` or `until` is given."""
    until = query.until or timezone.now()
    return period.report(actor_of(request).scope, query.since or until - timedelta(days=30), until)


@router.get("incidents/{incident_id}", response=schemas.IncidentOut, auth=VIEWER)
def get_incident(request: HttpRequest, incident_id: int) -> Any:
    return _incident(request, incident_id)


@router.get("incidents/{incident_id}/timeline", response=list[schemas.LineOut], auth=VIEWER)
def get_timeline(request: HttpRequest, incident_id: int) -> Any:
    scope = actor_of(request).scope
    incident = queries.incident(scope, incident_id)
    alerts = list(queries.alerts(scope).filter(incident=incident))
    causes = details.causes(scope, alerts, incident.group_id, None)
    return details.timeline(scope, incident, details.actions(scope, incident, alerts), causes)


@router.get("incidents/{incident_id}/postmortem", auth=VIEWER)
def get_postmortem(request: HttpRequest, incident_id: int) -> HttpResponse:
    """A draft, in Markdown."""
    scope = actor_of(request).scope
    text = postmortem.draft(scope, queries.incident(scope, incident_id))
    return HttpResponse(text, content_type="text/markdown; charset=utf-8")


@router.post("incidents/{incident_id}/acknowledge", response=schemas.IncidentOut, auth=OPERATOR)
def acknowledge_incident(request: HttpRequest, incident_id: int, note: str = "") -> Any:
    """Stops its repeats. One that is not firing is left as it is."""
    incidents.acknowledge(actor_of(request), incident_id, note)
    return _incident(request, incident_id)


@router.post("incidents/{incident_id}/hand-over", response=schemas.IncidentOut, auth=OPERATOR)
def hand_over(request: HttpRequest, incident_id: int, body: schemas.HandOverIn) -> Any:
    incidents.hand_over(actor_of(request), incident_id, body.to, body.note)
    return _incident(request, incident_id)


@router.post("incidents/{incident_id}/notes", response={201: schemas.IncidentOut}, auth=OPERATOR)
def add_incident_note(request: HttpRequest, incident_id: int, body: schemas.IncidentNoteIn) -> Any:
    incidents.add_note(actor_of(request), incident_id, body.note)
    return Status(201, _incident(request, incident_id))


@router.post("incidents/{incident_id}/merge", response=schemas.IncidentOut, auth=OPERATOR)
def merge_incident(request: HttpRequest, incident_id: int, body: schemas.IncidentMergeIn) -> Any:
    """Moves the incident in the body into this one."""
    incidents.merge(actor_of(request), incident_id, body.incident)
    return _incident(request, incident_id)


@router.post("incidents/{incident_id}/split", response={201: schemas.IncidentOut}, auth=OPERATOR)
def split_incident(request: HttpRequest, incident_id: int, body: schemas.SplitIn) -> Any:
    """Moves these alerts to a new incident, and answers with that."""
    return Status(201, _incident(request, incidents.split(actor_of(request), incident_id, body.alerts)))


def _alerts(request: HttpRequest) -> QuerySet[Alert]:
    found = queries.alerts(actor_of(request).scope).select_related("runbook").defer("runbook__body")
    return found.select_related("team", "incident").defer("incident__memory")


@router.get("alerts", response=Listing[schemas.AlertOut], auth=VIEWER)
def list_alerts(request: HttpRequest, query: Query[schemas.AlertQuery]) -> Any:
    return newest_first(_alerts(request).filter(**query.filters), query.limit, query.cursor)


@router.get("alerts/{alert_id}", response=schemas.AlertDetail, auth=VIEWER)
def get_alert(request: HttpRequest, alert_id: int) -> Any:
    return get_object_or_404(_alerts(request), pk=alert_id)


@router.post("alerts/{alert_id}/acknowledge", response=schemas.AlertOut, auth=OPERATOR)
def acknowledge_alert(request: HttpRequest, alert_id: int, note: str = "") -> Any:
    """Acknowledges its incident. An alert that is not firing is left as it is."""
    alert = get_object_or_404(_alerts(request), pk=alert_id)
    if alert.state == Alert.State.FIRING:
        incidents.acknowledge(actor_of(request), alert.incident_id, note)
    return _alerts(request).get(pk=alert_id)


@router.post("alertmanager", response=dict[str, int], auth=INGEST)
def receive_alerts(request: HttpRequest, webhook: external.Webhook) -> Any:
    """Alertmanager's webhook."""
    return {"received": external.receive(actor_of(request), webhook)}
