"""Apache Kafka, and brokers that speak its protocol."""

from collections.abc import Mapping, Sequence

from dlq.brokers.base import Broker, BrokerError, Destination, Receiver, Sender
from dlq.brokers.kafka import sender
from dlq.brokers.kafka.cluster import Cluster, places
from dlq.brokers.kafka.problems import ElectionError
from dlq.brokers.kafka.receiver import KafkaReceiver
from dlq.brokers.kafka.settings import OPTIONS, Settings
from dlq.conventions.homemade import DEAD_LETTER_NAME

_GROUPS_NAMED = 10
_MOST_IDLE_GROUPS = 100  # each costs a connection


class Kafka(Broker):
    label = "Kafka"
    example_url = "kafka://user:password@host:9092"
    queue_label = "Dead-letter topic, or a pattern such as *.dlq"
    collecting_note = (
        "Collecting removes nothing: records stay in the topic until its retention deletes them. "
        "A consumer group of our own records how far we have read."
    )
    known_options = OPTIONS

    def __init__(self, url: str, queue: str, options: Mapping[str, str]) -> None:
        super().__init__(url, queue, options)
        # Without a topic the cluster can still be asked for its likely ones.
        self.settings = Settings(url, queue or "*", options)

    def check(self) -> None:
        self._require_topic()
        cluster = Cluster(self.settings)
        topics = cluster.dead_letter_topics()
        if not topics:
            raise BrokerError(f"No topic matches {self.queue}.", "queue")
        try:
            cluster.ends(places(topics))
        except BrokerError as error:
            if error.field != "url" or isinstance(error, ElectionError):
                raise
            raise BrokerError(
                f"Kafka answered, but sends its clients on to {cluster.advertised}, which cannot be reached "
                "from here. Check the brokers' advertised.listeners."
            ) from None
        cluster.committed([self.settings.group], next(iter(topics)), [0])

    def receiver(self) -> Receiver:
        self._require_topic()
        return KafkaReceiver(self.settings)

    def sender(self) -> Sender:
        return sender.KafkaSender(self.settings)

    def discover(self) -> list[str]:
        return [name for name in Cluster(self.settings).names() if DEAD_LETTER_NAME.search(name)]

    def inspect(self, destination: str) -> Destination:
        cluster = Cluster(self.settings)
        try:
            partitions = cluster.partitions(destination)
        except BrokerError as error:
            if error.field != "queue":
                raise
            return Destination(problem=str(error))
        warnings = []
        if cluster.compacted(destination):
            warnings.append(
                f"{destination} is compacted: an old message replaces newer state under its key, "
                "and one with a null body deletes the key."
            )
        readers = _readers(cluster, destination, partitions)
        if readers and len(readers) > 1:
            names = ", ".join(sorted(readers)[:_GROUPS_NAMED]) + (
                ", …" if len(readers) > _GROUPS_NAMED else ""
            )
            warnings.append(
                f"All {len(readers)} consumer groups of {destination} will see these messages, "
                f"those that did not fail too: {names}."
            )
        return Destination(
            consumers=None if readers is None else sum(readers.values()), warnings=tuple(warnings)
        )

    def consumed(self, destination: str, positions: Sequence[str], consumers: Sequence[str]) -> bool | None:
        last: dict[int, int] = {}
        for partition, offset in (map(int, position.split(":")) for position in positions if position):
            last[partition] = max(offset, last.get(partition, 0))
        if not last:
            return None
        cluster = Cluster(self.settings)
        named = {consumer for consumer in consumers if consumer}
        try:
            groups = named or cluster.groups()
            if groups is None:
                return None
            offsets = cluster.committed(groups, destination, last)
        except BrokerError as error:
            if error.field == "url":
                raise
            return None
        passed = (all(done.get(at, 0) > offset for at, offset in last.items()) for done in offsets.values())
        return all(passed) if named else any(passed)

    def find(self, mark: str, attempts: Sequence[str]) -> dict[str, str]:
        return sender.find(Cluster(self.settings), mark, attempts)

    def _require_topic(self) -> None:
        if not self.queue:
            raise BrokerError("Name the dead-letter topic.", "queue")


def _readers(cluster: Cluster, topic: str, partitions: int) -> dict[str, int] | None:
    """The groups that read the topic, with their running consumers. None if the cluster will not say."""
    try:
        groups = cluster.groups()
        if groups is None:
            return None
        members = cluster.members(groups, topic)
        idle = [group for group in groups if not members[group]][:_MOST_IDLE_GROUPS]
        offsets = cluster.committed(idle, topic, range(partitions))
    except BrokerError:
        return None
    return {group: members[group] for group in groups if members[group] or offsets.get(group)}
