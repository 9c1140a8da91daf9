"""Questions about topics and consumer groups, and our own commits. Every call has a time-out."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import Any

from confluent_kafka import (
    Consumer,
    ConsumerGroupTopicPartitions,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    ClusterMetadata,
    ConfigResource,
    OffsetSpec,
)

from dlq.brokers.base import CONNECT_SECONDS, BrokerError
from dlq.brokers.kafka.clients import MISSING, Clients
from dlq.brokers.kafka.settings import GROUP_PREFIX, TOPIC_NAME, Settings

Place = tuple[str, int]  # a topic and one of its partitions
Topics = Mapping[str, int]  # each topic's number of partitions
_GROUPS_AT_ONCE = 16
_NOT_ALLOWED = (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.GROUP_AUTHORIZATION_FAILED)
_EARLIEST, _LATEST = OffsetSpec.earliest(), OffsetSpec.latest()  # type: ignore[no-untyped-call]


def places(topics: Topics) -> list[Place]:
    return [(topic, partition) for topic, count in topics.items() for partition in range(count)]


class Cluster:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.clients = Clients(settings)
        self.admin = self.clients.make(AdminClient, {})
        self.has_controller = False  # without one, administrative requests only time out
        self.advertised = ""

    def topics(self) -> dict[str, int]:
        """Return each topic's number of partitions, but for Kafka's own topics."""
        found = self._metadata(None).topics
        return {name: len(topic.partitions) for name, topic in found.items() if not name.startswith("__")}

    def partitions(self, topic: str) -> int:
        if not TOPIC_NAME.fullmatch(topic):
            raise BrokerError(
                f"{topic} is not a valid topic name. Use letters, digits, dots, dashes and underscores.",
                "queue",
            )
        found = self._metadata(topic).topics[topic]
        if found.error:
            raise self.clients.explain(found.error, topic)
        return len(found.partitions)

    def dead_letter_topics(self) -> dict[str, int]:
        queue, matches = self.settings.queue, self.settings.matches
        if matches is None:
            return {queue: self.partitions(queue)}
        return {name: count for name, count in self.topics().items() if matches(name)}

    def topic_ids(self, topics: Topics) -> dict[str, str]:
        """Return the topics' ids. One that is deleted and made again has another, from Kafka 2.8 on."""
        if not (topics and self.has_controller):
            return dict.fromkeys(topics, "")
        asked = self.admin.describe_topics(TopicCollection(list(topics)), request_timeout=CONNECT_SECONDS)
        return {topic: str(self._answer(described).topic_id) for topic, described in asked.items()}

    def starts(self, wanted: Iterable[Place]) -> dict[Place, int]:
        return self._offsets(wanted, _EARLIEST, IsolationLevel.READ_UNCOMMITTED)

    def ends(self, wanted: Iterable[Place], *, committed: bool = True) -> dict[Place, int]:
        """Return each partition's end. With `committed`, that is where its oldest open transaction starts."""
        level = IsolationLevel.READ_COMMITTED if committed else IsolationLevel.READ_UNCOMMITTED
        return self._offsets(wanted, _LATEST, level)

    def first_since(self, wanted: Iterable[Place], milliseconds: int) -> dict[Place, int]:
        """Return the offset of each partition's first record from that time on, or -1 if it has none."""
        since = OffsetSpec.for_timestamp(milliseconds)
        return self._offsets(wanted, since, IsolationLevel.READ_UNCOMMITTED)

    def first_times(self, wanted: Iterable[Place]) -> list[int]:
        """Return the timestamp of each partition's first record, in milliseconds, or -1 if it has none."""
        found = self._list_offsets(wanted, OffsetSpec.for_timestamp(0), IsolationLevel.READ_UNCOMMITTED)
        return [answer.timestamp for answer in found.values()]

    def compacted(self, topic: str) -> bool | None:
        """Say whether a topic is compacted, or None when we may not ask."""
        policy = self._configuration(topic).get("cleanup.policy")
        return "compact" in policy if policy else None

    def retention_milliseconds(self, topic: str) -> int | None:
        """Return how long a topic keeps records: None if for good, or if we may not ask."""
        found = self._configuration(topic)
        milliseconds = int(found.get("retention.ms") or -1)
        return milliseconds if milliseconds >= 0 and "delete" in found.get("cleanup.policy", "") else None

    def groups(self) -> list[str] | None:
        """Return the applications' consumer groups, or None when the cluster shows us none."""
        listed = self._answer(self.admin.list_consumer_groups(request_timeout=CONNECT_SECONDS))
        if listed.errors:
            return None
        names = (group.group_id for group in listed.valid)
        return [name for name in names if name != self.settings.group and not name.startswith(GROUP_PREFIX)]

    def committed(
        self, groups: Iterable[str], topic: str, partitions: Iterable[int]
    ) -> dict[str, dict[int, int]]:
        """Return each group's committed offsets, of those partitions that have one."""
        wanted, names = list(partitions), list(groups)

        def ask(group: str) -> dict[int, int]:
            with closing(self.member_of(group)) as consumer:
                return self.committed_by(consumer, topic, wanted)

        with ThreadPoolExecutor(_GROUPS_AT_ONCE) as threads:
            return dict(zip(names, threads.map(ask, names), strict=True))

    def member_of(self, group: str) -> Consumer:
        """Return a consumer through which to ask for a group's offsets. It never joins the group.

        The administrative client's call for this crashes the process when a coordinator has just moved, as
        it does whenever a broker restarts.
        """
        return self.clients.make(Consumer, {"group.id": group, "enable.auto.commit": False})

    def committed_by(self, consumer: Consumer, topic: str, partitions: Sequence[int]) -> dict[int, int]:
        def ask() -> dict[int, int]:
            try:
                found = consumer.committed([TopicPartition(topic, at) for at in partitions], CONNECT_SECONDS)
            except KafkaException:
                # A missing permission only times out here; the reason waits in the consumer's queue.
                if (event := consumer.poll(0)) is not None and (error := event.error()):
                    raise KafkaException(error) from None
                raise
            return {at.partition: at.offset for at in found if at.offset >= 0}

        return self.clients.retry_during_election(ask)

    def own_offsets(
        self, consumer: Consumer, wanted: list[Place], ids: Mapping[str, str]
    ) -> dict[Place, int]:
        """Return our committed offsets, less those whose topic id shows an earlier topic of the same name.

        A commit that names none was made by a person, with Kafka's tools.
        """
        asked = [TopicPartition(*place) for place in wanted]
        found = (
            self.clients.retry_during_election(lambda: consumer.committed(asked, CONNECT_SECONDS))
            if asked
            else []
        )
        return {
            (at.topic, at.partition): at.offset
            for at in found
            if at.offset >= 0 and (not at.metadata or at.metadata == ids[at.topic])
        }

    def commit(self, offsets: list[TopicPartition]) -> None:
        """Commit offsets as an admin: a consumer's commit has no time-out, and with Kafka down its `close` hangs."""
        request = [ConsumerGroupTopicPartitions(self.settings.group, offsets)]
        (answer,) = self._answers(
            lambda: self.admin.alter_consumer_group_offsets(request, request_timeout=CONNECT_SECONDS)
        ).values()
        for at in answer.topic_partitions:
            if at.error and at.error.code() not in MISSING:
                raise self.clients.explain(at.error, at.topic)

    def members(self, groups: list[str], topic: str) -> dict[str, int]:
        """Return how many running consumers of each group hold a partition of the topic."""
        return {
            group: sum(topic in held for held in members)
            for group, members in self.assignments(groups).items()
        }

    def assignments(self, groups: list[str]) -> dict[str, list[set[str]]]:
        """Return, for each running consumer of each group, the topics of which it holds a partition."""
        asked = self.admin.describe_consumer_groups(groups, request_timeout=CONNECT_SECONDS) if groups else {}
        return {
            group: [
                {at.topic for at in member.assignment.topic_partitions}
                for member in self._answer(found).members
                if member.assignment
            ]
            for group, found in asked.items()
        }

    def allowed_operations(self, kind: str, name: str) -> set[str] | None:
        """Return what we may do with a "topic" or a "group". None if it is missing, or the cluster does not say."""
        how: dict[str, Any] = {"include_authorized_operations": True, "request_timeout": CONNECT_SECONDS}

        def ask() -> set[str] | None:
            topic = kind == "topic"
            asked = (
                self.admin.describe_topics(TopicCollection([name]), **how)
                if topic
                else self.admin.describe_consumer_groups([name], **how)
            )
            try:
                operations = asked[name].result(CONNECT_SECONDS + 1).authorized_operations
            except KafkaException as failure:
                if failure.args[0].code() in _NOT_ALLOWED:
                    return set()
                if failure.args[0].code() in MISSING:
                    return None
                raise
            return None if operations is None else {operation.name for operation in operations}

        return self.clients.retry_during_election(ask) if self.has_controller else None

    def group_size(self, group: str) -> int:
        """Return how many consumers have joined the group. Ours never do."""
        asked = self.admin.describe_consumer_groups([group], request_timeout=CONNECT_SECONDS)
        return len(self._answer(asked[group]).members)

    def _configuration(self, topic: str) -> dict[str, str]:
        """Return a topic's configuration, empty when we may not ask."""
        if not self.has_controller:
            return {}
        resource = ConfigResource(ConfigResource.Type.TOPIC, topic)
        try:
            asked = self.admin.describe_configs([resource], request_timeout=CONNECT_SECONDS)
            return {name: entry.value for name, entry in self._answer(asked[resource]).items()}
        except BrokerError as error:
            if error.field == "url":  # No answer is not an answer that the topic is an ordinary one.
                raise
            return {}

    def _metadata(self, topic: str | None) -> ClusterMetadata:
        """Fetch metadata in lengthening tries, so that a refused connection is told long before the time-out."""
        if self.advertised:  # what went wrong since an earlier answer may be long over
            self.admin.poll(0)
            self.clients.heard.clear()
        deadline, patience = time.monotonic() + CONNECT_SECONDS, 0.3
        while True:
            try:
                found: ClusterMetadata = self.admin.list_topics(topic, timeout=patience)
                break
            except KafkaException as failure:
                self.admin.poll(0)
                patience = min(patience * 3, deadline - time.monotonic())
                if patience < 0.1 or self.clients.all_down():
                    raise self.clients.explain(failure.args[0], topic or "") from None
        self.has_controller = found.controller_id in found.brokers
        self.advertised = ", ".join(f"{broker.host}:{broker.port}" for broker in found.brokers.values())
        return found

    def _offsets(self, wanted: Iterable[Place], spec: OffsetSpec, level: IsolationLevel) -> dict[Place, int]:
        return {at: answer.offset for at, answer in self._list_offsets(wanted, spec, level).items()}

    def _list_offsets(
        self, wanted: Iterable[Place], spec: OffsetSpec, level: IsolationLevel
    ) -> dict[Place, Any]:
        request = {TopicPartition(*place): spec for place in wanted}
        if not request:
            return {}
        found = self._answers(
            lambda: self.admin.list_offsets(request, isolation_level=level, request_timeout=CONNECT_SECONDS)
        )
        return {(at.topic, at.partition): answer for at, answer in found.items()}

    def _answers(self, ask: Callable[[], Mapping[Any, Future[Any]]]) -> dict[Any, Any]:
        return self.clients.retry_during_election(
            lambda: {key: self._answer(each) for key, each in ask().items()}
        )

    def _answer(self, future: Future[Any]) -> Any:
        with self.clients.explained():
            try:
                return future.result(CONNECT_SECONDS + 1)
            finally:
                self.admin.poll(0)  # hear why, if it failed
