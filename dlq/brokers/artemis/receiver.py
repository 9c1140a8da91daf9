"""Reading from Artemis: browsing, and collecting with acknowledgements once stored."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from dlq.brokers.artemis.link import Endpoint, has_message, take
from dlq.brokers.artemis.management import Management, Queue
from dlq.brokers.base import BATCH_BYTES, CONNECT_SECONDS, BrokerError, Delivery, Receiver
from dlq.brokers.watching import SAMPLE_BYTES
from dlq.conventions.amqp1 import ORIGINAL_ID, ORIGINAL_QUEUE
from dlq.conventions.base import first_text
from dlq.wire import amqp1
from dlq.wire.message import ATTEMPT_HEADER

# The attempt header as it is sent. JMS allows no hyphen in a name, and its clients hide or refuse one.
JMS_ATTEMPT = "triage_attempt"
_GAP_SECONDS = 0.02  # A fetch ends when no message has come for so long.
_FIRST_CREDIT = 10


class CreditReceiver(Receiver):
    def __init__(self, endpoint: Endpoint, queue: str) -> None:
        self._management = Management(endpoint)
        self._connection = self._management.connection
        try:
            self._queue = self._management.queue(queue)
            self._link = self._connection.receiver(self._queue.full_name)
        except BrokerError:
            self.close()
            raise
        self._held = self._withheld = 0
        self._mean_size = BATCH_BYTES // _FIRST_CREDIT

    def fetch(self, limit: int, seconds: float) -> list[Delivery]:
        found: list[Delivery] = []
        size = 0
        while len(found) < limit and size < BATCH_BYTES:
            if not has_message(self._link):
                # Credit is for messages, so it is their size so far that keeps the engine's buffer small.
                self._top_up(min(2 * limit, max(BATCH_BYTES // self._mean_size, 1)))
                if not self._connection.wait(
                    lambda: has_message(self._link), _GAP_SECONDS if found else max(seconds, _GAP_SECONDS)
                ):
                    break
            receipt, data = take(self._link)
            found.append(delivery(data, receipt))
            size += len(data)
            self._mean_size = size // len(found) + 1
        self._held += len(found)
        if not found:
            self._connection.check(self._link, self._queue.name)
        return found

    def acknowledge(self, deliveries: Sequence[Delivery]) -> None:
        for each in deliveries:
            each.receipt.update(each.receipt.ACCEPTED)
            each.receipt.settle()
        self._held -= len(deliveries)
        self._connection.flush()

    def hold(self, seconds: float) -> None:
        self._connection.wait(lambda: False, seconds)

    def backlog(self) -> int:
        self._queue = self._management.queue(self._queue.name)
        held_by_others = max(self._queue.delivering_count - self._held - self._link.queued, 0)
        self._withheld = held_by_others + self._queue.scheduled_count
        return max(self._queue.message_count - self._held, 0)

    def overtaken(self) -> int:
        return self._withheld

    def consumers(self) -> int | None:
        return self._queue.consumer_count

    def close(self) -> None:
        self._management.close()

    def _top_up(self, credit: int) -> None:
        if self._link.credit <= credit // 2:
            self._link.flow(credit - self._link.credit)


def browse(management: Management, queue: Queue, limit: int, selector: str = "") -> list[Delivery]:
    """Return copies of a queue's first messages. Those that a consumer holds are not among them."""
    # Only a count tells when to stop: Artemis may end a drain before it has sent a large message.
    ready = queue.message_count - queue.delivering_count - queue.scheduled_count
    if selector:
        ready = min(ready, management.call("countMessages", selector, resource=f"queue.{queue.name}"))
    if (limit := min(limit, ready)) <= 0:
        return []
    connection = management.connection
    link = connection.receiver(queue.full_name, browse=True, selector=selector)
    found: list[Delivery] = []
    size = 0
    while len(found) < limit and size < SAMPLE_BYTES:
        link.flow(min(limit - len(found), _FIRST_CREDIT) - link.credit)
        if not connection.wait(lambda: has_message(link), CONNECT_SECONDS):
            break  # A consumer has taken the rest.
        data = take(link)[1]
        found.append(delivery(data))
        size += len(data)
    link.close()
    link.session.close()
    connection.flush()
    link.session.free()
    return found


def delivery(data: bytes, receipt: Any = None) -> Delivery:
    message = amqp1.read(data)
    headers = {each.name: each for each in message.headers}
    if JMS_ATTEMPT in headers:
        message.headers = [
            replace(each, name=ATTEMPT_HEADER) if each.name == JMS_ATTEMPT else each
            for each in message.headers
        ]
    # AMQP does not show a message's own id, but one message can die in one queue only once.
    if original := first_text(headers, ORIGINAL_ID):
        return Delivery(message, f"{first_text(headers, ORIGINAL_QUEUE)} {original}", receipt=receipt)
    # Artemis does not mark what a closed connection has left unacknowledged, so any such message may be a repeat.
    return Delivery(message, redelivered=True, receipt=receipt)
