"""Watching an SQS queue by its counts. SQS has no way to read a message but to receive it."""

from contextlib import closing

from dlq.brokers.base import BrokerError, Delivery
from dlq.brokers.sqs import survey
from dlq.brokers.sqs.client import Client, count
from dlq.brokers.sqs.monitor import redrive_policy
from dlq.brokers.sqs.receiver import SQSReceiver
from dlq.brokers.survey import Survey
from dlq.brokers.watching import Price, QueueStats, Watcher

# Should we die while we hold a sample, it is back after this long.
_HIDDEN_SECONDS = 15


class QueueWatcher(Watcher):
    read_seconds = 5  # AWS bills each

    def __init__(self, client: Client, queue: str) -> None:
        self._client, self._queue = client, queue
        self._url = client.queue_url(queue)

    def read(self) -> QueueStats:
        attributes = self._client.attributes(self._url)
        return QueueStats(sum(count(attributes, which) for which in ("", "NotVisible", "Delayed")))

    def survey(self) -> Survey:
        return survey.survey(self._client, self._queue, first=False)

    def price(self) -> Price:
        if redrive_policy(self._client.attributes(self._url)):
            words = (
                "Each sample counts as a receive, and this queue's redrive policy moves a message to "
                "another queue after too many."
            )
            return Price(words, refused=True)
        return Price(
            "The messages are hidden from any consumer for a few seconds, and their receive count rises."
        )

    def sample(self, limit: int) -> list[Delivery]:
        if (price := self.price()).refused:
            raise BrokerError(price.words, "queue")
        # Closing the receiver makes the messages visible again.
        with closing(SQSReceiver(self._client, self._queue, _HIDDEN_SECONDS)) as receiver:
            return receiver.fetch(limit, 1)

    def close(self) -> None:
        """The client holds nothing open."""
