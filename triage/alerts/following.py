"""One page for one incident: a new alert goes behind an older one that has paged for all of its causes."""

from collections import defaultdict
from collections.abc import Iterator

from triage.alerts.causes import SAME_INCIDENT
from triage.alerts.conditions import CONDITIONS, Overlap
from triage.alerts.ledger import AFRESH, Ledger
from triage.alerts.models import Alert, Step


def follow(ledger: Ledger, begun: list[Alert]) -> None:
    leaders = _Leaders(ledger)
    for alert in (each for each in begun if _follows(each) and ledger.causes.of(each)):
        if leader := next((each for each in leaders.open_to(alert) if _leads(ledger, each, alert)), None):
            ledger.change(alert, follows_id=leader.pk)
            if leader.state == Alert.State.ACKNOWLEDGED:
                by = leader.acknowledged_by
                ledger.change(alert, state=leader.state, acknowledged_at=ledger.now, acknowledged_by=by)
                ledger.note(alert, Step.Kind.ACKNOWLEDGED, f"With alert {leader.pk}.", by)


def release(ledger: Ledger) -> None:
    """Those that outlast their leaders page for themselves, unless they were acknowledged."""
    for alert in ledger.unresolved.values():
        leader = ledger.alerts.get(alert.follows_id or 0)
        if alert.follows_id and not alert.clear_since and (not leader or leader.resolved_at):
            ledger.change(alert, follows_id=None)
            # A service's all-clear must not be the last word while dead letters wait.
            if leader and alert.source and not leader.source:
                ledger.change(alert, **AFRESH)


class _Leaders:
    """Two sources never speak for each other, nor two services: each needs its own work."""

    def __init__(self, ledger: Ledger) -> None:
        self.firing: defaultdict[tuple[str, str], list[Alert]] = defaultdict(list)
        self.of_sources: list[Alert] = []
        self.of_services: list[Alert] = []
        for alert in (each for each in ledger.unresolved.values() if not ledger.silence_of(each)):
            if alert.state == Alert.State.FIRING:
                self.firing[alert.source, alert.service].append(alert)
            if alert.clear_since or ledger.now - (alert.acknowledged_at or ledger.now) > SAME_INCIDENT:
                continue
            if alert.source:
                self.of_sources.append(alert)
            # A service's first sight of an error gives no hint that messages are dying.
            elif alert.paged and _follows(alert):
                self.of_services.append(alert)

    def open_to(self, alert: Alert) -> Iterator[Alert]:
        """A source and a service see one incident minutes apart, so an answer to either stands for a while."""
        yield from self.firing[alert.source, alert.service]
        yield from self.of_services if alert.source else self.of_sources


def _follows(alert: Alert) -> bool:
    return alert.condition in CONDITIONS and CONDITIONS[alert.condition].overlap is Overlap.FOLLOWS


def _leads(ledger: Ledger, leader: Alert, alert: Alert) -> bool:
    return (
        leader.pk < alert.pk
        and not leader.follows_id
        and ledger.causes.of(alert).keys() <= ledger.causes.of(leader).keys()
        and ledger.speaks_for(leader, alert)
    )
