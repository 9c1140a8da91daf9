"""What each channel is told. It compares the channel's part of an incident with what it was last sent."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from triage.alerts.models import Step
from triage.alerts.transitions.alerts import Holding
from triage.alerts.transitions.incidents import GATHER_FOR
from triage.alerts.transitions.state import (
    FIRING,
    RELATED_WITHIN,
    RESOLVED,
    Effects,
    Facts,
    IncidentState,
    Notify,
    Page,
    Record,
    Told,
    lead_of,
)
from triage.alerts.transports.base import Reason


def announce(facts: Facts, incident: IncidentState, holding: list[Holding], effects: Effects) -> None:
    """Page, update or remind each channel that one of the incident's unsilenced alerts notifies."""
    parts: defaultdict[int, list[Holding]] = defaultdict(list)
    for each in holding:
        for channel_id in () if each.alert.silence_id else facts.channels[each.finding.rule.pk]:
            parts[channel_id].append(each)
    for channel_id, part in parts.items():
        told = incident.memory.told.get(channel_id)
        if not told:
            if incident.state == FIRING or _is_newly_routed(facts, incident, part):
                _page(incident, channel_id, part, effects)
        elif incident.state == FIRING and any(each.alert.episode > told.episode for each in part):
            _page(incident, channel_id, part, effects)
        elif _has_update(facts, told, part):
            _send(incident, channel_id, Reason.UPDATE, replace(told, updated_at=facts.now), part, effects)
        elif incident.state == FIRING and _is_repeat_due(facts, incident, told, part):
            _send(incident, channel_id, Reason.REPEAT, replace(told, paged_at=facts.now), part, effects)


def announce_end(incident: IncidentState, effects: Effects) -> None:
    follow_up(incident, Reason.RESOLVED if incident.state == RESOLVED else Reason.CLOSED, effects)
    incident.memory.told = {}


def follow_up(incident: IncidentState, reason: Reason, effects: Effects) -> None:
    """Tell the channels that were paged, whatever the rules name now, once for each page that they have open."""
    for channel_id, told in incident.memory.told.items():
        for page in (each for each in told.pages if reason == Reason.RESOLVED or not each.replaced):
            secondary = page is not told.pages[-1]
            effects.notifications.append(
                Notify(incident, channel_id, reason, page, incident.alerts, secondary)
            )


def _is_newly_routed(facts: Facts, incident: IncidentState, part: Sequence[Holding]) -> bool:
    """Whether a rule that names this channel fired after the acknowledgement, which was not given for it."""
    since = incident.acknowledged_at or facts.now
    return any(each.finding.rule.pk in facts.routed and each.alert.fired_at > since for each in part)


def _has_update(facts: Facts, told: Told, part: Sequence[Holding]) -> bool:
    last = max(told.paged_at, told.updated_at or told.paged_at)
    if not any(each.alert.news_at and each.alert.news_at > last for each in part):
        return False
    return facts.now - last >= (RELATED_WITHIN if told.updated_at else GATHER_FOR)


def _is_repeat_due(facts: Facts, incident: IncidentState, told: Told, part: Sequence[Holding]) -> bool:
    lead = lead_of([each.alert for each in part], told.pages[-1].key)
    seconds = next(each.finding.rule.repeat_seconds for each in part if each.alert is lead)
    last = max(told.paged_at, incident.memory.paged_at or told.paged_at)
    return 0 < seconds <= (facts.now - last).total_seconds()


def _page(incident: IncidentState, channel_id: int, part: Sequence[Holding], effects: Effects) -> None:
    memory, alerts = incident.memory, [each.alert for each in part]
    latest = max(alert.episode for alert in alerts)
    lead = lead_of([alert for alert in alerts if alert.episode == latest], memory.lead)
    # A new episode has just written its own line.
    if not (effects.records and effects.records[-1][:2] == (incident, Step.Kind.PAGED)):
        effects.records.append(Record(incident, Step.Kind.PAGED, "A channel had not been told of it yet."))
    earlier = memory.told[channel_id].pages if channel_id in memory.told else ()
    page = Page(lead.key, lead.fired_at, memory.episode, lead.severity, lead.rule_name)
    kept = (replace(each, replaced=True) for each in earlier if not each.is_for(lead))
    told = Told((*kept, page), memory.episode, effects.now)
    _send(incident, channel_id, Reason.AGAIN if earlier else Reason.FIRING, told, part, effects)
    for each in (each for each in earlier if not each.replaced):
        effects.notifications.append(Notify(incident, channel_id, Reason.REPLACED, each, alerts))


def _send(
    incident: IncidentState,
    channel_id: int,
    reason: Reason,
    told: Told,
    part: Sequence[Holding],
    effects: Effects,
) -> None:
    incident.memory.told = incident.memory.told | {channel_id: told}
    alerts = [each.alert for each in part]
    effects.notifications.append(Notify(incident, channel_id, reason, told.pages[-1], alerts))
