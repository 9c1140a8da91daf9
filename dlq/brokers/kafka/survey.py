"""Checks of which topics a source reads, who else uses them, and what retention has deleted or soon will."""

import time
from collections.abc import Iterator
from contextlib import closing, suppress

from dlq.brokers.base import BrokerError
from dlq.brokers.kafka.cluster import Cluster, Place, Topics, places
from dlq.brokers.kafka.settings import GROUP_PREFIX
from dlq.brokers.network import spelling
from dlq.brokers.risks import named_for_dead_letters
from dlq.brokers.survey import Gap, Survey

_NO_ID = ("", "AAAAAAAAAAAAAAAAAAAAAA")
# The share of a topic's retention time after which an unread record is warned of.
_WARNING_AGE = 0.75
_TOPICS_ASKED = 5  # of a pattern's, for their readers


def identities(addresses: str, topics: list[str]) -> frozenset[str]:
    parts = (address.rpartition(":") for address in addresses.split(",") if address)
    brokers = [spelling(host.strip(), int(port)) for host, _, port in parts]
    return frozenset(f"kafka {broker} {topic}" for broker in brokers for topic in topics)


def names_of(cluster: Cluster, ids: dict[str, str]) -> frozenset[str]:
    """Return the identities of topics, given each one's id."""
    found = identities(f"{cluster.settings.addresses},{cluster.advertised}", list(ids))
    return found | {f"kafka topic {id_}" for id_ in ids.values() if id_ not in _NO_ID}


def gap(place: Place, offset: int, start: int) -> Gap:
    return Gap(f"{place[0]}, partition {place[1]}", str(offset), start - offset)


def survey(cluster: Cluster, first: bool) -> Survey:
    """Survey the topics.

    A topic's id names it on every listener. A cluster's id is often copied from one to the next.
    """
    topics = cluster.dead_letter_topics()
    ids = cluster.topic_ids(topics)
    with closing(cluster.member_of(cluster.settings.group)) as consumer:
        offsets = cluster.own_offsets(consumer, places(topics), ids)
        # Each commit of ours names its topic's id, so this finds only those of others.
        foreign = first and cluster.own_offsets(consumer, places(topics), dict.fromkeys(topics, ""))
    starts = cluster.starts(offsets)
    return Survey(
        identities=names_of(cluster, ids),
        risks=tuple(_other_readers(cluster, topics, first, bool(foreign))),
        gaps=tuple(gap(at, offset, starts[at]) for at, offset in offsets.items() if offset < starts[at]),
        loss_warning=_expiring(cluster, {at: max(offset, starts[at]) for at, offset in offsets.items()}),
    )


def _other_readers(cluster: Cluster, topics: Topics, first: bool, foreign_offsets: bool) -> Iterator[str]:
    """Yield the signs of other readers. They lose nothing by us, unless our commits move a shared group's offsets."""
    own = cluster.settings.group
    if not cluster.has_controller:
        return
    with suppress(BrokerError):  # The permission to describe groups is optional.
        if not own.startswith(GROUP_PREFIX) and (foreign_offsets or cluster.group_size(own)):
            yield (
                f"An application uses the consumer group {own}, and would miss the records that are "
                "collected. Choose another group."
            )
        doubtful = [topic for topic in topics if first and not named_for_dead_letters(topic)]
        groups = (cluster.groups() or []) if doubtful else []
        for topic in doubtful[:_TOPICS_ASKED]:
            if readers := [group for group, count in cluster.members(groups, topic).items() if count]:
                yield (
                    f"The group {readers[0]} is reading {topic}, whose name does not suggest dead letters. "
                    "It may be a work topic."
                )


def _expiring(cluster: Cluster, offsets: dict[Place, int]) -> str:
    ends = cluster.ends(offsets)
    behind = [at for at, offset in offsets.items() if offset < ends[at]]
    for topic in sorted({topic for topic, _ in behind}):
        if (milliseconds := cluster.retention_milliseconds(topic)) is None:
            continue
        since = max(0, int(time.time() * 1000 - _WARNING_AGE * milliseconds))
        recent = cluster.first_since((at for at in behind if at[0] == topic), since)
        old = sum(max(0, (ends[at] if first < 0 else first) - offsets[at]) for at, first in recent.items())
        if old:
            return f"{topic} has unread records, {old:,} of which have used up three quarters of their retention time."
    return ""
