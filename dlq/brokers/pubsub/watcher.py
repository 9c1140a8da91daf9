"""Watching a subscription by Cloud Monitoring's counts. Pub/Sub has no way to read a message but to pull it."""

from collections.abc import Callable
from contextlib import closing
from datetime import timedelta

from dlq.brokers.base import BrokerError, Delivery
from dlq.brokers.pubsub import metrics
from dlq.brokers.pubsub.client import Client
from dlq.brokers.pubsub.receiver import PubSubReceiver
from dlq.brokers.survey import Survey
from dlq.brokers.watching import Price, QueueStats, Watcher

_SAMPLE_SECONDS = 3


class PubSubWatcher(Watcher):
    read_seconds = 30  # Google bills each, and has a new count only once a minute

    def __init__(self, client: Client, path: str, survey: Callable[[], Survey]) -> None:
        self._client, self._path, self._survey = client, path, survey

    def read(self) -> QueueStats:
        settings = self._client.settings
        if not (depth := metrics.latest(settings, metrics.UNACKNOWLEDGED, self._path)):
            self._client.subscription(self._path)
            raise BrokerError(
                "Cloud Monitoring has no count for this subscription yet. That takes a few minutes."
            )
        age = metrics.latest(settings, metrics.OLDEST_AGE, self._path) if depth.value else None
        return QueueStats(depth.value, age.at - timedelta(seconds=age.value) if age else None)

    def survey(self) -> Survey:
        return self._survey()

    def price(self) -> Price:
        if self._client.subscription(self._path).dead_letter_policy.dead_letter_topic:
            words = "Each sample counts as a delivery, and this subscription dead-letters a message after too many."
            return Price(words, refused=True)
        return Price("The messages are held back from any subscriber for a moment, and then delivered again.")

    def sample(self, limit: int) -> list[Delivery]:
        if (price := self.price()).refused:
            raise BrokerError(price.words, "queue")
        subscription = self._client.subscription(self._path)
        # Closing the receiver gives the messages back.
        with closing(PubSubReceiver(Client(self._client.settings), subscription)) as receiver:
            return receiver.fetch(limit, _SAMPLE_SECONDS)

    def close(self) -> None:
        self._client.close()
