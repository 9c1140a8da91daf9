"""Reading a cluster's topics. Kafka has no dead-letter routes, so groups and the newest records must tell."""

import time
from collections import Counter
from contextlib import closing, suppress

from confluent_kafka import Consumer

from dlq.brokers.base import CONNECT_SECONDS, BrokerError
from dlq.brokers.kafka import records
from dlq.brokers.kafka.cluster import Cluster, Place, places
from dlq.brokers.risks import named_for_dead_letters
from dlq.brokers.topology import QueueFacts, Topology, failures_in
from dlq.wire.message import Message

_UNROUTED = "No dead-letter topic was found for it. Its consumers may skip what fails, or stop at it."
# A transaction's marker can follow the newest record.
_LAST_OFFSETS = 2


def read(cluster: Cluster) -> Topology:
    topics, missing = cluster.topics(), []
    ends = cluster.ends(places(topics), committed=False)
    starts = cluster.starts(at for at, end in ends.items() if end)
    depths: Counter[str] = Counter()
    for place, start in starts.items():
        depths[place[0]] += max(ends[place] - start, 0)
    if (consumers := _consumers(cluster)) is None:
        missing.append("Consumers could not be counted. That needs Describe on their groups.")
    # Records of a topic that is plainly live are not read.
    doubtful = {
        topic for topic in depths if named_for_dead_letters(topic) or not (consumers and consumers[topic])
    }
    tails = {
        at[0]: (at, max(start, ends[at] - _LAST_OFFSETS))
        for at, start in starts.items()
        if at[0] in doubtful and start < ends[at]
    }
    newest = _first_records(cluster, dict(tails.values()))
    if unread := len(tails) - len(newest):
        missing.append(
            f"No record could be read from {unread:,} of the topics, so they are judged by their names."
        )
    queues = [
        QueueFacts(
            topic,
            depths[topic],
            None if consumers is None else consumers[topic],
            failures_of=failures_in(topic, newest.get(topic)),
            if_unrouted=_UNROUTED if consumers and consumers[topic] else "",
        )
        for topic in topics
    ]
    return Topology(queues, " ".join(missing))


def _consumers(cluster: Cluster) -> Counter[str] | None:
    with suppress(BrokerError):
        if cluster.has_controller and (groups := cluster.groups()) is not None:
            return Counter(
                topic
                for members in cluster.assignments(groups).values()
                for held in members
                for topic in held
            )
    return None


def _first_records(cluster: Cluster, offsets: dict[Place, int]) -> dict[str, Message]:
    """Return a record of each topic, from these offsets on. It joins no group and commits nothing."""
    found: dict[str, Message] = {}
    if not offsets:
        return found
    waiting, give_up = {topic for topic, _ in offsets}, time.monotonic() + CONNECT_SECONDS
    own = {"group.id": cluster.settings.group, "isolation.level": "read_uncommitted", "fetch.wait.max.ms": 20}
    with (
        closing(cluster.clients.make(Consumer, {**records.CONSUMER, **own})) as consumer,
        cluster.clients.explained(),
    ):
        records.assign(consumer, offsets)
        while waiting and time.monotonic() < give_up:
            for record in consumer.consume(1000, 0.05):
                topic = str(record.topic())
                if topic in waiting and not record.error():
                    found[topic] = records.delivery(record, {topic: ""}).message
                waiting.discard(topic)
    return found
