"""The checks that keep a source off a live queue, and off a queue that another source reads."""

import time
from collections.abc import Collection, Sequence
from contextlib import closing, suppress

from django.db.models import QuerySet
from msgspec.structs import replace

from dlq.brokers.base import Broker, BrokerError
from dlq.brokers.survey import Survey
from dlq.brokers.watching import QueueStats
from dlq.sources import subscriptions
from dlq.sources.models import Source
from triage.access.scope import Scope
from triage.core.problems import Problem

# A broker counts a collector for a moment after it has closed its connection.
_CLOSING_SECONDS = 0.5


def survey(broker: Broker, *, first: bool) -> Survey:
    """Ask the broker, and add the identities that its settings show."""
    found = broker.survey(first)
    return replace(found, identities=found.identities | broker.identities())


def first_survey(broker: Broker) -> Survey:
    """Survey a queue that is being connected. Its risks include consumers who are not our collectors."""
    found = survey(broker, first=True)
    # By another address, an edited source's own collector is known only by the broker's name.
    anywhere = replace(found, identities=found.identities | found.likely_identities)
    if risks(broker.queue, replace(anywhere, risks=())):
        time.sleep(_CLOSING_SECONDS)
        if (consumers := broker.survey(first=False).consumers) is not None:
            anywhere = replace(anywhere, consumers=consumers)
    return replace(found, risks=tuple(risks(broker.queue, anywhere)))


def watch_survey(broker: Broker) -> Survey:
    """Survey and count a queue with only the permissions that watching needs."""
    with closing(broker.watcher()) as watcher:
        found = watcher.survey()
        return replace(found, identities=found.identities | broker.identities(), reading=watcher.read())


def reading(broker: Broker) -> QueueStats | None:
    """Count a queue that is about to be collected. Collecting does not need the count, so it may fail."""
    with suppress(BrokerError), closing(broker.watcher()) as watcher:
        return watcher.read()
    return None


def risks(queue: str, found: Survey) -> list[str]:
    """Return the survey's risks, and that of consumers who are not our own collectors."""
    others = (found.consumers or 0) - subscriptions.count(found.identities) if found.consumers else 0
    competing = f"{queue} has {'another consumer' if others == 1 else 'other consumers'}"
    return [f"{competing}, who would miss what we collect."] * (others > 0) + list(found.risks)


def refuse_risks(found: Sequence[str]) -> None:
    if found:
        advice = "If it really is a dead-letter queue that nobody else needs, confirm that (accept_risk)."
        raise Problem(" ".join([*found[:3], advice]), code="live_queue", field="queue")


def twins(source: Source, identities: Collection[str]) -> QuerySet[Source]:
    """Return the other sources that read a queue with one of these identities."""
    for other in Source.objects.filter(pushed=False, identities=[]):  # connected by release 0.1.0
        with suppress(BrokerError, Problem):
            Source.objects.filter(pk=other.pk).update(identities=sorted(other.broker.identities()))
    return Source.objects.exclude(pk=source.pk).filter(identities__overlap=list(identities)).order_by("pk")


def refuse_twins(source: Source, found: Survey, scope: Scope) -> None:
    if twin := twins(source, found.identities).first():
        raise already_collected(twin, scope.has_team(twin.team_id))
    for twin in twins(source, found.likely_identities):
        # Our collector would be among the consumers, so this is another broker of the same name.
        if not (found.consumers == 0 and subscriptions.is_read(_certain(twin, found))):
            raise already_collected(
                twin,
                scope.has_team(twin.team_id),
                " Its broker has the same cluster name. If this is another broker, connect it while "
                f"{twin.name} is being collected, or rename one of the clusters.",
            )


def already_collected(twin: Source, visible: bool, advice: str = "") -> Problem:
    reads = "watches" if twin.watched else "collects"
    detail = f"The source {twin.name} already {reads} this queue, as {twin.queue} at {twin.address}.{advice}"
    if not visible:
        detail = "A source that is not your team's already reads this queue."
    return Problem(detail, code="exists", status=409, field="queue")


def _certain(twin: Source, found: Survey) -> set[str]:
    return set(twin.identities) - found.likely_identities
