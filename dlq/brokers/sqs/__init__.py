"""Amazon SQS, standard and FIFO."""

from collections.abc import Mapping

from dlq.brokers import aws
from dlq.brokers.base import Broker, BrokerError, Receiver, Sender
from dlq.brokers.monitor import Monitor
from dlq.brokers.permissions import Permissions
from dlq.brokers.sqs import survey, topology
from dlq.brokers.sqs.client import BATCH, PARALLEL_CALLS, Client, is_fifo
from dlq.brokers.sqs.monitor import QueueMonitor, queue_name
from dlq.brokers.sqs.permissions import SQSPermissions
from dlq.brokers.sqs.receiver import SQSReceiver
from dlq.brokers.sqs.sender import SQSSender
from dlq.brokers.sqs.watcher import QueueWatcher
from dlq.brokers.survey import Survey
from dlq.brokers.topology import Topology
from dlq.brokers.watching import Watcher
from dlq.wire.options import Option

VISIBILITY_SECONDS = 30
LONGEST_VISIBILITY = 3600
DEDUPLICATION_SECONDS = 300


class SQS(Broker):
    label = "Amazon SQS"
    example_url = "sqs://eu-west-1"
    collecting_note = (
        "Collecting deletes messages from the queue once they are stored here. This database then holds "
        "the only copy, and a CloudWatch alarm on the queue's depth goes quiet."
    )
    known_options = (
        *aws.OPTIONS,
        Option(
            "endpoint_url",
            "Endpoint",
            "For a VPC endpoint or an emulator. Default: AWS_ENDPOINT_URL, or AWS.",
            locates=True,
        ),
        Option(
            "visibility_seconds",
            "Visibility time-out",
            "If a collector crashes, its messages are delivered again after this many seconds. Default: "
            f"{VISIBILITY_SECONDS}.",
            per_source=True,
        ),
    )
    batch_size = BATCH * PARALLEL_CALLS

    def __init__(self, url: str, queue: str, options: Mapping[str, str]) -> None:
        super().__init__(url, queue, options)
        self.client = Client(url, queue, options)
        seconds = options.get("visibility_seconds", "").strip() or str(VISIBILITY_SECONDS)
        if not (seconds.isdecimal() and len(seconds) < 5 and 2 <= int(seconds) <= LONGEST_VISIBILITY):
            raise BrokerError(
                f"Give a number of seconds from 2 to {LONGEST_VISIBILITY}.", "visibility_seconds"
            )
        self.visibility = int(seconds)

    @property
    def borrows_identity(self) -> bool:
        return not self.client.key_id

    def check(self) -> None:
        self._attributes(self.queue)

    def identities(self) -> frozenset[str]:
        return survey.identities(self.client, self.queue)

    def survey(self, first: bool) -> Survey:
        return survey.survey(self.client, self.queue, first)

    def receiver(self) -> Receiver:
        return SQSReceiver(self.client, self.queue, self.visibility)

    def watcher(self) -> Watcher:
        return QueueWatcher(self.client, self.queue)

    def sender(self) -> Sender:
        return SQSSender(self.client)

    def topology(self) -> Topology:
        return topology.read(self.client)

    def permissions(self) -> Permissions:
        return SQSPermissions(self.client, self.queue)

    def monitor(self) -> Monitor:
        return QueueMonitor(self.client, self.queue)

    def plain_name(self, name: str) -> str:
        return queue_name(name)

    def deduplicates(self, destination: str, idempotent: bool) -> float:
        return DEDUPLICATION_SECONDS if is_fifo(destination) else 0

    def _attributes(self, queue: str) -> dict[str, str]:
        return self.client.attributes(self.client.queue_url(queue))
