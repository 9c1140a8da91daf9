from datetime import datetime
from typing import Any, Literal

from django.conf import settings
from django.http import HttpRequest
from django.shortcuts import get_object_or_404
from django.utils import timezone
from ninja import Body, Field, Query, Router, Schema, Status

from triage.access.bearer import ADMIN, INGEST, OPERATOR, VIEWER
from triage.access.roles import actor_of
from triage.alerts import channels, external, history, rules, silences
from triage.alerts.channels import ChannelSettings
from triage.alerts.models import Alert, Channel, Rule, Silence
from triage.alerts.rules import RuleSettings
from triage.alerts.silences import SilenceSettings
from triage.paging import PageQuery, newest_first

router = Router(tags=["alerts"])


class AlertOut(Schema):
    id: int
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
    follows: int | None = Field(alias="follows_id")
    url: str
    runbook_url: str
    fired_at: datetime
    acknowledged_at: datetime | None
    acknowledged_by: str
    resolved_at: datetime | None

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
        return settings.BASE_URL + alert.runbook_path


class StepOut(Schema):
    kind: str
    actor: str
    text: str
    at: datetime


class AlertDetail(AlertOut):
    history: list[StepOut]

    @staticmethod
    def resolve_history(alert: Alert) -> Any:
        return alert.history.order_by("pk")


class AlertQuery(PageQuery):
    state: Literal["firing", "acknowledged", "resolved"] | None = None
    source: str | None = None
    service: str | None = None
    condition: str | None = None


class RuleQuery(PageQuery):
    source: str | None = None
    service: str | None = None
    condition: str | None = None


class RuleOut(RuleSettings):
    id: int


class ChannelOut(Schema):
    id: int
    name: str
    kind: str
    address: str
    problem: str
    breaker: str = Field(alias="breaker_state")
    delivered_at: datetime | None


class SavedChannel(ChannelOut):
    signing_secret: str | None = Field(
        None, description="Made for a webhook that was given none. Shown once."
    )


class TestOut(Schema):
    delivered: bool
    problem: str


class SilenceOut(Schema):
    id: int
    rule: str
    condition: str
    source: str
    service: str
    reason: str
    actor: str
    created_at: datetime
    until: datetime


class Listing(Schema):
    next: str | None


class AlertList(Listing):
    items: list[AlertOut]


class RuleList(Listing):
    items: list[RuleOut]


class ChannelList(Listing):
    items: list[ChannelOut]


class SilenceList(Listing):
    items: list[SilenceOut]


def _filters(query: PageQuery) -> dict[str, Any]:
    return query.model_dump(exclude={"limit", "cursor"}, exclude_none=True)


@router.get("alerts", response=AlertList, auth=VIEWER)
def list_alerts(request: HttpRequest, query: Query[AlertQuery]) -> Any:
    return newest_first(Alert.objects.for_showing().filter(**_filters(query)), query.limit, query.cursor)


@router.post("alertmanager", response=dict[str, int], auth=INGEST)
def receive_alerts(request: HttpRequest, webhook: external.Webhook) -> Any:
    """Alertmanager's webhook."""
    return {"received": external.receive(actor_of(request), webhook)}


@router.get("alerts/{alert_id}", response=AlertDetail, auth=VIEWER)
def get_alert(request: HttpRequest, alert_id: int) -> Any:
    return get_object_or_404(Alert.objects.for_showing(), pk=alert_id)


@router.post("alerts/{alert_id}/acknowledge", response=AlertOut, auth=OPERATOR)
def acknowledge_alert(request: HttpRequest, alert_id: int, note: str = "") -> Any:
    """Stops its repeats. An alert that is not firing is left as it is."""
    return history.acknowledge(actor_of(request), alert_id, note)


def _rule(rule: Rule) -> dict[str, Any]:
    return {"id": rule.pk, **rules.settings_of(rule)}


@router.get("rules", response=RuleList, auth=VIEWER)
def list_rules(request: HttpRequest, query: Query[RuleQuery]) -> Any:
    page = newest_first(rules.for_showing().filter(**_filters(query)), query.limit, query.cursor)
    return {"items": [_rule(rule) for rule in page.items], "next": page.next}


@router.post("rules", response={201: RuleOut}, auth=ADMIN)
def create_rule(request: HttpRequest, wanted: RuleSettings) -> Any:
    return Status(201, _rule(rules.save(actor_of(request), wanted)))


@router.patch("rules/{rule_id}", response=RuleOut, auth=ADMIN)
def change_rule(request: HttpRequest, rule_id: int, changes: Body[dict[str, Any]]) -> Any:
    """Takes any of the fields of `POST rules`."""
    rule = get_object_or_404(Rule, pk=rule_id)
    return _rule(rules.save(actor_of(request), rules.parse(rules.settings_of(rule) | changes), rule))


@router.delete("rules/{rule_id}", response={204: None}, auth=ADMIN)
def delete_rule(request: HttpRequest, rule_id: int) -> Any:
    rules.delete(actor_of(request), get_object_or_404(Rule, pk=rule_id))
    return Status(204, None)


def _saved(saved: channels.Saved) -> dict[str, Any]:
    channel = saved.channel
    return vars(channel) | {
        "breaker_state": channel.breaker_state,
        "signing_secret": saved.new_secret or None,
    }


@router.get("channels", response=ChannelList, auth=VIEWER)
def list_channels(request: HttpRequest, query: Query[PageQuery]) -> Any:
    return newest_first(Channel.objects.defer("credentials"), query.limit, query.cursor)


@router.post("channels", response={201: SavedChannel}, auth=ADMIN)
def create_channel(request: HttpRequest, wanted: ChannelSettings) -> Any:
    return Status(201, _saved(channels.save(actor_of(request), wanted)))


@router.patch("channels/{channel_id}", response=SavedChannel, auth=ADMIN)
def change_channel(request: HttpRequest, channel_id: int, changes: Body[dict[str, Any]]) -> Any:
    """Takes any of the fields of `POST channels`."""
    channel = get_object_or_404(Channel, pk=channel_id)
    return _saved(
        channels.save(actor_of(request), channels.parse(channels.settings_of(channel, changes)), channel)
    )


@router.delete("channels/{channel_id}", response={204: None}, auth=ADMIN)
def delete_channel(request: HttpRequest, channel_id: int) -> Any:
    """Refused while a rule names it."""
    channels.delete(actor_of(request), get_object_or_404(Channel, pk=channel_id))
    return Status(204, None)


@router.post("channels/{channel_id}/test", response=TestOut, auth=OPERATOR)
def send_test(request: HttpRequest, channel_id: int) -> Any:
    sent = channels.send_test(actor_of(request), get_object_or_404(Channel, pk=channel_id))
    return {"delivered": not sent.problem, "problem": sent.problem}


@router.get("silences", response=SilenceList, auth=VIEWER)
def list_silences(request: HttpRequest, query: Query[PageQuery]) -> Any:
    """Those that have not ended."""
    return newest_first(Silence.objects.filter(until__gt=timezone.now()), query.limit, query.cursor)


@router.post("silences", response={201: SilenceOut}, auth=OPERATOR)
def start_silence(request: HttpRequest, wanted: SilenceSettings) -> Any:
    return Status(201, silences.start(actor_of(request), wanted))


@router.delete("silences/{silence_id}", response={204: None}, auth=OPERATOR)
def end_silence(request: HttpRequest, silence_id: int) -> Any:
    silences.end(actor_of(request), get_object_or_404(Silence, pk=silence_id))
    return Status(204, None)
