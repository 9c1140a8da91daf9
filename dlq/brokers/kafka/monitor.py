"""Watching Kafka topics during a requeue, by the offsets that their consumer groups commit."""

import time
from collections.abc import Collection
from typing import Any

from confluent_kafka import Consumer

from dlq.brokers.base import BrokerError
from dlq.brokers.kafka.cluster import Cluster
from dlq.brokers.kafka.compaction import LatestRecords
from dlq.brokers.kafka.settings import Settings
from dlq.brokers.monitor import Destination, Evidence, Latest, Monitor, Progress, Sends, keep_waiting

_GROUPS_NAMED = 10
_MOST_IDLE_GROUPS = 100  # each costs a connection
_MOST_FOLLOWED = 16
_READERS_KEPT_SECONDS = 3


class TopicMonitor(Monitor):
    def __init__(self, settings: Settings) -> None:
        self._cluster = Cluster(settings)
        self._partitions: dict[str, int] = {}
        self._readers: dict[str, tuple[float, dict[str, int] | None]] = {}
        self._groups: dict[str, Consumer] = {}
        self._latest: dict[str, LatestRecords] = {}

    def inspect(self, destination: str) -> Destination:
        try:
            self._partitions[destination] = self._cluster.partitions(destination)
        except BrokerError as error:
            if error.field != "queue":
                raise
            return Destination(problem=str(error))
        readers, warnings = self._readers_of(destination), []
        if readers and len(readers) > 1:
            names = ", ".join(sorted(readers)[:_GROUPS_NAMED]) + ", …" * (len(readers) > _GROUPS_NAMED)
            warnings.append(
                f"All {len(readers)} consumer groups of {destination} will get these messages again, "
                f"including those that handled them: {names}."
            )
        compacted = self._cluster.compacted(destination)
        if compacted is None and self._cluster.has_controller:
            warnings.append(
                f"If {destination} is compacted, a requeued message replaces any newer one with its key. "
                "Grant DescribeConfigs so that this can be checked."
            )
        return Destination(
            consumers=None if readers is None else sum(readers.values()),
            warnings=tuple(warnings),
            compacted=bool(compacted),
        )

    def progress(self, destination: str, sends: Sends) -> Progress:
        positions = sends.take_positions()
        named, groups = self._groups_to_follow(destination, sends.consumers)
        if groups is None or (offsets := self._committed(destination, groups)) is None:
            sends.positions = []
            return Progress(Evidence.NONE)
        unread = {name: [each for each in positions if not _passed(each, offsets[name])] for name in offsets}
        counted, lagging = keep_waiting(sends, unread, named) if unread else ([], "")
        partitions = {int(position.partition(":")[0]) for position in sends.positions}
        return Progress(
            Evidence.COMMITTED,
            waiting=len(sends.positions),
            finished=not sends.positions,
            handled=min((sum(offsets[name].values()) for name in counted), default=None),
            cursor=str(
                min((sum(offsets[name].get(at, 0) for at in partitions) for name in counted), default=0)
            ),
            lagging_group=lagging,
        )

    def latest(self, destination: str, keys: Collection[bytes]) -> dict[bytes, Latest] | None:
        if destination not in self._latest or not self._latest[destination].covers(keys):
            if destination in self._latest:
                self._latest.pop(destination).close()
            self._latest[destination] = LatestRecords(self._cluster, destination, keys)
        return self._latest[destination].read()

    def close(self) -> None:
        for consumer in self._groups.values():
            consumer.close()
        for reader in self._latest.values():
            reader.close()
        self._groups, self._latest = {}, {}

    def _groups_to_follow(self, topic: str, named: list[str]) -> tuple[list[str], list[str] | None]:
        """Return the groups known to have failed, and all to follow: None if we cannot list them."""
        readers = self._readers_of(topic)
        running = [name for name, members in (readers or {}).items() if members]
        if not named:
            return [], None if readers is None else list(readers)[:_MOST_FOLLOWED]
        if running and not set(running) & set(named):  # The consumer may have come back under another name.
            return [], [*named, *running[:_MOST_FOLLOWED]]
        return named, named

    def _committed(self, topic: str, groups: list[str]) -> dict[str, dict[int, int]] | None:
        """Return each group's offsets, or None if we may not see them."""
        partitions = range(self._partitions[topic])
        try:
            return {name: self._cluster.committed_by(self._group(name), topic, partitions) for name in groups}
        except BrokerError as error:
            self.close()
            if error.field == "url":
                raise
            return None

    def _group(self, name: str) -> Any:
        if name not in self._groups:
            self._groups[name] = self._cluster.member_of(name)
        return self._groups[name]

    def _readers_of(self, topic: str) -> dict[str, int] | None:
        asked_at, readers = self._readers.get(topic, (None, None))
        if asked_at is None or time.monotonic() - asked_at > _READERS_KEPT_SECONDS * (
            10 if readers != {} else 1
        ):
            readers = _readers(self._cluster, topic, self._partitions[topic])
            self._readers[topic] = (time.monotonic(), readers)
        return readers


def _passed(position: str, committed: dict[int, int]) -> bool:
    partition, _, offset = position.partition(":")
    return committed.get(int(partition), 0) > int(offset)


def _readers(cluster: Cluster, topic: str, partitions: int) -> dict[str, int] | None:
    """The groups that read the topic, with their running consumers, the busiest first. None if unknown."""
    try:
        groups = cluster.groups()
        if groups is None:
            return None
        members = cluster.members(groups, topic)
        idle = [group for group in groups if not members[group]][:_MOST_IDLE_GROUPS]
        offsets = cluster.committed(idle, topic, range(partitions))
    except BrokerError:
        return None
    readers = [group for group in groups if members[group] or offsets.get(group)]
    return {group: members[group] for group in sorted(readers, key=lambda group: -members[group])}
