"""Keeping one team's messages out of another team's queues."""

from collections.abc import Collection

from dlq import brokers
from dlq.actions.models import Kind, Selection
from dlq.brokers.base import BrokerError
from dlq.entries import queries as entry_queries
from dlq.sources import queries as source_queries
from dlq.sources.models import Source
from triage.access.roles import Actor, Role
from triage.access.scope import EVERYTHING
from triage.core.problems import Problem


def check_selection(actor: Actor, selection: Selection) -> None:
    """Refuse a selection that its `to`, or a source's `requeue_to`, would send to another team's queue."""
    if actor.has(Role.OPERATOR) or not Kind(selection.kind).reaches_consumers:
        return
    for source in source_queries.sources(EVERYTHING).filter(id__in=selection.source_ids, pushed=False):
        if name := selection.to or selection.sources[str(source.pk)]["requeue_to"]:
            check_destinations(actor, source, [name], "to")


def check_destinations(actor: Actor, source: Source, names: Collection[str], field: str) -> None:
    """Refuse queues that a source outside the actor's teams collects from or sends to, and this one does not.

    One broker can have many addresses, so every source of the same kind of broker counts.
    """
    if actor.has(Role.OPERATOR):
        return
    try:
        plain = source.broker.plain_name
    except BrokerError as error:
        raise Problem(str(error), field=field) from error
    wanted = set(map(plain, names))
    wanted -= set(map(plain, {source.named_after, *entry_queries.recent_origins([source.pk])}))
    known = brokers.installed().get(source.scheme)
    others = list(
        source_queries.sources(EVERYTHING)
        .filter(scheme__in=known.schemes if known else [source.scheme])
        .exclude(id__in=actor.scope_as(Role.OPERATOR).source_ids or ())
    )
    theirs = {name for other in others for name in (other.queue, other.named_after, other.requeue_to) if name}
    theirs |= entry_queries.recent_origins([other.pk for other in others])
    if taken := sorted(wanted & set(map(plain, theirs))):
        raise Problem(
            f"{field}: {taken[0]} is not your team's queue. Ask someone who is an operator for both to send these.",
            code="other_teams_queue",
            status=403,
            field=field,
        )
