"""What the API takes as queries, and gives back."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from django.conf import settings
from ninja import Field, Schema
from pydantic import AwareDatetime

from triage.alerts import queries
from triage.alerts.models import Alert, Incident
from triage.alerts.services.rules import RuleSettings
from triage.core import validation
from triage.core.paging import PageQuery


class AlertOut(Schema):
    id: int
    team: str | None = Field(None, validation_alias="team.name")
    rule: str = Field(alias="rule_name")
    condition: str
    source: str | None
    service: str | None
    state: str
    severity: str
    summary: str
    group: int | None = Field(alias="group_id")
    labels: dict[str, str]
    silence: int | None = Field(alias="silence_id")
    incident: int = Field(alias="incident_id")
    follows: int | None = Field(description="The alert that pages for its incident, if it never has itself.")
    url: str
    runbook_url: str
    fired_at: datetime
    acknowledged_at: datetime | None
    acknowledged_by: str
    resolved_at: datetime | None
    ending: str = Field(description="The change to its rule that ended it, if one did.")

    @staticmethod
    def resolve_follows(alert: Alert) -> int | None:
        return None if alert.episode or alert.incident.lead_id == alert.pk else alert.incident.lead_id

    @staticmethod
    def resolve_source(alert: Alert) -> str | None:
        return alert.source or None

    @staticmethod
    def resolve_service(alert: Alert) -> str | None:
        return alert.service or None

    @staticmethod
    def resolve_url(alert: Alert) -> str:
        return settings.BASE_URL + alert.get_absolute_url()

    @staticmethod
    def resolve_runbook_url(alert: Alert) -> str:
        return settings.BASE_URL + alert.runbook_path_for_any_cause


class StepOut(Schema):
    kind: str
    actor: str
    text: str
    at: datetime


class AlertDetail(AlertOut):
    history: list[StepOut]

    @staticmethod
    def resolve_history(alert: Alert) -> Any:
        return queries.history_of(alert)


class IncidentOut(Schema):
    id: int
    team: str | None = Field(None, validation_alias="team.name")
    state: str
    title: str
    severity: str
    alerts: list[int] = Field(validation_alias="alert_ids")
    group: int | None = Field(alias="group_id")
    depth: int
    peak: int
    silenced: bool
    assignee: str
    url: str
    runbook_url: str
    opened_at: datetime
    acknowledged_at: datetime | None
    acknowledged_by: str
    ended_at: datetime | None
    ending: str = Field(description="Why it is `closed`, and not `resolved`.")

    @staticmethod
    def resolve_url(incident: Incident) -> str:
        return settings.BASE_URL + incident.get_absolute_url()

    @staticmethod
    def resolve_runbook_url(incident: Incident) -> str:
        return settings.BASE_URL + incident.runbook_path


class LineOut(Schema):
    at: datetime
    what: str
    actor: str
    text: str


class HandOverIn(validation.Settings):
    to: str
    note: str = ""


class IncidentNoteIn(validation.Settings):
    note: str


class IncidentMergeIn(validation.Settings):
    incident: int


class SplitIn(validation.Settings):
    alerts: list[int]


Moment = Annotated[
    AwareDatetime, Field(gt=datetime(1900, 1, 1, tzinfo=UTC), lt=datetime(3000, 1, 1, tzinfo=UTC))
]


class PeriodQuery(Schema):
    since: Moment | None = None
    until: Moment | None = None


class TimesOut(Schema):
    incidents: int
    median: float | None = Field(description="Seconds.")
    p90: float | None


class RecurringOut(Schema):
    group: int
    title: str
    incidents: int
    last_at: datetime


class ReportOut(Schema):
    since: datetime
    until: datetime
    incidents: int
    pages: int
    pages_by_hour: list[int] = Field(description="Of the day, in UTC.")
    to_acknowledge: TimesOut
    to_resolve: TimesOut
    recurring: list[RecurringOut]


class FilteredQuery(PageQuery):
    @property
    def filters(self) -> dict[str, Any]:
        return self.model_dump(exclude={"limit", "cursor"}, exclude_none=True)


class IncidentQuery(FilteredQuery):
    state: Literal["firing", "acknowledged", "resolved", "closed"] | None = None


class AlertQuery(FilteredQuery):
    incident: int | None = Field(None, ge=0, lt=2**63)
    state: Literal["firing", "acknowledged", "resolved"] | None = None
    source: str | None = None
    service: str | None = None
    condition: str | None = None


class RuleQuery(FilteredQuery):
    source: str | None = None
    service: str | None = None
    condition: str | None = None


class RuleOut(RuleSettings):
    id: int
    default: bool
    inherited: list[str] = Field(description="The fields in which an override follows the default rule.")


class ChannelOut(Schema):
    id: int
    team: str | None = Field(None, validation_alias="team.name")
    name: str
    kind: str
    address: str
    status: Literal["untested", "working", "failing"]
    problem: str
    breaker: str = Field(alias="breaker_state")
    delivered_at: datetime | None


class SavedChannel(ChannelOut):
    team: str | None
    signing_secret: str | None = Field(
        None, description="Made for a webhook that was given none. Shown once."
    )


class TestOut(Schema):
    delivered: bool
    problem: str


class SilenceOut(Schema):
    id: int
    team: str | None = Field(None, validation_alias="team.name")
    incident: int | None = Field(alias="incident_id")
    rule: str
    condition: str
    source: str
    service: str
    reason: str
    actor: str
    created_at: datetime
    until: datetime
