"""Watching Kafka topics. No consumer group is joined or committed to, so none is made and none need be allowed."""

import time
from contextlib import closing
from datetime import UTC, datetime

from confluent_kafka import Consumer, KafkaError

from dlq.brokers.base import CONNECT_SECONDS, BrokerError, Delivery
from dlq.brokers.kafka import records, survey
from dlq.brokers.kafka.cluster import Cluster, Place, places
from dlq.brokers.kafka.settings import Settings
from dlq.brokers.survey import Survey
from dlq.brokers.watching import SAMPLE_BYTES, QueueStats, Watcher


class TopicWatcher(Watcher):
    read_seconds = 2

    def __init__(self, settings: Settings) -> None:
        self._cluster = Cluster(settings)

    def read(self) -> QueueStats:
        """Count offsets, of which transaction markers and compacted records also use one each."""
        ranges = self._ranges()
        times = self._cluster.first_times(at for at, (start, end) in ranges.items() if start < end)
        oldest = min((each for each in times if 0 < each <= time.time() * 1000), default=None)
        return QueueStats(
            sum(max(0, end - start) for start, end in ranges.values()),
            datetime.fromtimestamp(oldest / 1000, UTC) if oldest else None,
            sum(end for _, end in ranges.values()),
        )

    def survey(self) -> Survey:
        topics = self._cluster.dead_letter_topics()
        if not topics:
            raise BrokerError(
                f"No topic matches {self._cluster.settings.queue}. Check the name, and that this user may describe it.",
                "queue",
            )
        return Survey(survey.names_of(self._cluster, self._cluster.topic_ids(topics)))

    def sample(self, limit: int) -> list[Delivery]:
        """Read the newest records of each partition."""
        ranges = {at: (start, end) for at, (start, end) in self._ranges().items() if start < end}
        if not ranges:
            return []
        share = -(-limit // len(ranges))
        # The client needs a group's name even to read by offset.
        own = {"group.id": self._cluster.settings.group, "isolation.level": "read_committed"}
        clients = self._cluster.clients
        with closing(clients.make(Consumer, {**records.CONSUMER, **own})) as consumer, clients.explained():
            records.assign(consumer, {at: max(start, end - share) for at, (start, end) in ranges.items()})
            return self._read(consumer, set(ranges), limit)

    def close(self) -> None:
        """The administrative client has nothing to close."""

    def _ranges(self) -> dict[Place, tuple[int, int]]:
        wanted = places(self._cluster.dead_letter_topics())
        starts, ends = self._cluster.starts(wanted), self._cluster.ends(wanted)
        return {at: (starts[at], ends[at]) for at in wanted}

    def _read(self, consumer: Consumer, unfinished: set[Place], limit: int) -> list[Delivery]:
        found: list[Delivery] = []
        size, give_up = 0, time.monotonic() + 2 * CONNECT_SECONDS
        while unfinished and len(found) < limit and size < SAMPLE_BYTES and time.monotonic() < give_up:
            if (record := consumer.poll(0.1)) is None:
                continue
            topic = record.topic() or ""
            if (error := record.error()) is None:
                found.append(records.delivery(record, {topic: ""}))
                size += len(record)
            elif error.code() == KafkaError._PARTITION_EOF:
                unfinished.discard((topic, record.partition() or 0))
            elif error.code() != KafkaError.GROUP_AUTHORIZATION_FAILED:
                raise self._cluster.clients.explain(error, topic)
        return found
