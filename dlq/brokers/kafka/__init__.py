"""Apache Kafka, and brokers that speak its protocol."""

from collections.abc import Mapping, Sequence

from dlq.brokers.base import Broker, BrokerError, Receiver, Sender
from dlq.brokers.kafka import sender, survey, topology
from dlq.brokers.kafka.clients import ElectionError
from dlq.brokers.kafka.cluster import Cluster, places
from dlq.brokers.kafka.monitor import TopicMonitor
from dlq.brokers.kafka.permissions import KafkaPermissions
from dlq.brokers.kafka.receiver import KafkaReceiver
from dlq.brokers.kafka.settings import OPTIONS, Settings
from dlq.brokers.kafka.watcher import TopicWatcher
from dlq.brokers.monitor import Monitor
from dlq.brokers.permissions import Permissions
from dlq.brokers.survey import Survey
from dlq.brokers.topology import Topology
from dlq.brokers.watching import Watcher

# Each survey makes new clients, and each client asks for a token of its own.
_TOKEN_SURVEY_SECONDS = 300


class Kafka(Broker):
    label = "Kafka"
    example_url = "kafka://user:password@host:9092"
    queue_label = "Dead-letter topic, or a pattern such as *.dlq"
    collecting_note = (
        "Collecting removes nothing: records stay in the topic until its retention deletes them. "
        "DLQ Triage records its position in a consumer group of its own."
    )
    known_options = OPTIONS
    survey_seconds = 20

    def __init__(self, url: str, queue: str, options: Mapping[str, str]) -> None:
        super().__init__(url, queue, options)
        # Without a topic the cluster can still be asked for its likely ones.
        self.settings = Settings(url, queue or "*", options)
        if self.settings.oidc or self.settings.msk:
            self.survey_seconds = _TOKEN_SURVEY_SECONDS

    @property
    def borrows_identity(self) -> bool:
        return bool(self.settings.msk and not self.settings.msk.login.key_id)

    def check(self) -> None:
        self._require_topic()
        cluster = Cluster(self.settings)
        topics = cluster.dead_letter_topics()
        if not topics:
            raise BrokerError(
                f"No topic matches {self.queue}. Check the name, and that this user may describe it.", "queue"
            )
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

    def identities(self) -> frozenset[str]:
        return survey.identities(self.settings.addresses, [self.queue])

    def survey(self, first: bool) -> Survey:
        return survey.survey(Cluster(self.settings), first)

    def receiver(self) -> Receiver:
        self._require_topic()
        return KafkaReceiver(self.settings)

    def watcher(self) -> Watcher:
        self._require_topic()
        return TopicWatcher(self.settings)

    def sender(self) -> Sender:
        return sender.KafkaSender(self.settings)

    def topology(self) -> Topology:
        return topology.read(Cluster(self.settings))

    def permissions(self) -> Permissions:
        return KafkaPermissions(self.settings)

    def monitor(self) -> Monitor:
        return TopicMonitor(self.settings)

    def is_own_queue(self, destination: str) -> bool:
        matches = self.settings.matches
        return bool(matches(destination)) if matches else destination == self.queue

    def find(self, mark: str, attempts: Sequence[str]) -> dict[str, str]:
        return sender.find(Cluster(self.settings), mark, attempts)

    def _require_topic(self) -> None:
        if not self.queue:
            raise BrokerError("Name the dead-letter topic.", "queue")
