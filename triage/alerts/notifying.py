"""Deciding what channels must be told. It compares each alert with what they were last told about it."""

from datetime import timedelta
from functools import cache

from triage.alerts import notices, outbox, sources
from triage.alerts.ledger import REOPENS_WITHIN, Ledger
from triage.alerts.models import Alert, Step
from triage.alerts.transports.base import Reason

LONGEST_WATCH = timedelta(minutes=5)


def notify(ledger: Ledger) -> None:
    firing = []
    for alert in ledger.unresolved.values():
        _mute(ledger, alert)
        if (reason := _reason(ledger, alert)) and ledger.audience(alert):
            firing.append((alert, reason))
    ended = _ended(ledger)
    outbox.send(notices.write(firing), {alert.pk: ledger.audience(alert) for alert, _ in firing})
    outbox.follow_up(notices.write([(alert, Reason.RESOLVED) for alert in ended]))
    for alert, _ in firing:
        ledger.change(alert, paged=alert.episode, paged_at=ledger.now)
    for alert in ended:
        ledger.change(alert, paged=0)


def _mute(ledger: Ledger, alert: Alert) -> None:
    silence = ledger.silence_of(alert)
    if silence and silence.pk != alert.silence_id:
        ledger.note(alert, Step.Kind.SILENCED, silence.reason, silence.actor)
    ledger.change(alert, silence_id=silence.pk if silence else None)


def _reason(ledger: Ledger, alert: Alert) -> Reason | None:
    if alert.state != Alert.State.FIRING or alert.silence_id or alert.follows_id or alert.clear_since:
        return None
    if alert.paged != alert.episode:
        return Reason.AGAIN if alert.paged else Reason.FIRING
    rule = ledger.rules.get(alert.rule_id)
    return Reason.REPEAT if rule and alert.is_due(rule.repeat_seconds, ledger.now) else None


def _ended(ledger: Ledger) -> list[Alert]:
    """The all-clear waits while the alert may well come back: it has before, or a requeue can still bounce."""
    watched = cache(sources.get().watched)
    return [
        alert
        for alert in ledger.alerts.values()
        if alert.resolved_at
        and alert.paged
        and not (alert.reopened and ledger.now - alert.resolved_at < REOPENS_WITHIN)
        and not (
            alert.group_id and ledger.now - alert.resolved_at < LONGEST_WATCH and alert.source in watched()
        )
    ]
