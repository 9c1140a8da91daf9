"""Reading from Service Bus: peeking, and collecting under locks that are completed once stored."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from azure.servicebus import ServiceBusReceivedMessage, ServiceBusReceiver
from azure.servicebus.exceptions import MessageLockLostError

from dlq.brokers.base import BATCH_BYTES, BrokerError, Delivery, Receiver
from dlq.brokers.locks import Locks
from dlq.brokers.servicebus import raw
from dlq.brokers.servicebus.client import CALL_SECONDS, Client, close, within
from dlq.brokers.servicebus.entities import Entities
from dlq.brokers.servicebus.names import Path
from dlq.conventions.amqp1 import PARENT
from dlq.conventions.values import moment, text
from dlq.wire import amqp1
from dlq.wire.message import Header

PEEK_SIZE = 100
# Service Bus charges ten times as much for a count as for a peek, against the namespace's limit on requests.
COUNT_SECONDS = 10
_SHORTEST_LOCK, _LONGEST_LOCK = 5, 300
_SEQUENCE, _ENQUEUED, _LOCKED_UNTIL = "x-opt-sequence-number", "x-opt-enqueued-time", "x-opt-locked-until"
# These describe a message's stay in one queue, and some differ each time that it is read.
_OF_THE_STAY = {
    *(_SEQUENCE, _ENQUEUED, _LOCKED_UNTIL, "x-opt-lock-token", "x-opt-message-state"),
    *("x-opt-enqueue-sequence-number", "x-opt-offset", "x-opt-partition-id"),
}


class LockingReceiver(Receiver):
    # Each lock is renewed and completed by a request of its own.
    fetch_size = 100

    def __init__(self, client: Client, path: Path) -> None:
        self._client, self._path = client, path
        self._link = client.receiver(path, self.fetch_size)
        self._entities = Entities(client)
        self._locks = Locks(_SHORTEST_LOCK, self._renew)
        self._counted, self._count_at = 0, 0.0
        # Identities: of those that we hold, and of the others that the last `backlog` peeked at.
        self._held: set[str | None] = set()
        self._peeked: set[str | None] = set()
        self._peeked_all = True

    def fetch(self, limit: int, seconds: float) -> list[Delivery]:
        started = time.monotonic()
        found: dict[object, Delivery] = {}  # by identity, as only a message's newest lock completes it
        size = 0
        with self._client.explaining(str(self._path)):
            # Asked for more than there are, the SDK would wait for the rest.
            wait = max(seconds, 0.05)
            while len(found) < limit and size < BATCH_BYTES and (one := self._link.receive_messages(1, wait)):
                each = delivery(self._path, one[0])
                found[each.identity or one[0]], size = each, size + len(raw.bytes_of(one[0]))
                if locked_until := one[0].locked_until_utc:
                    left = (locked_until - datetime.now(UTC)).total_seconds()
                    self._locks.seconds = min(max(left, _SHORTEST_LOCK), _LONGEST_LOCK)
                wait = 0.05
        self._locks.add((each.receipt for each in found.values()), started)
        self._counted -= len(found)
        self._held.update(each.identity for each in found.values())
        self._peeked -= self._held
        return list(found.values())

    def acknowledge(self, deliveries: Sequence[Delivery]) -> None:
        with self._client.explaining(str(self._path)):
            for each in deliveries:
                self._locks.renew_if_due()
                # A message whose lock has run out is delivered again, and known by its sequence number.
                with suppress(MessageLockLostError):
                    self._link.complete_message(each.receipt)
                self._locks.held.discard(each.receipt)
                self._held.discard(each.identity)

    def hold(self, seconds: float) -> None:
        with self._client.explaining(str(self._path)):
            self._locks.hold(seconds)

    def backlog(self) -> int:
        """Say 0 only if a peek shows nothing that we do not hold. Without the Manage right, any more counts as 1."""
        held = len(self._locks.held)
        first = [each.identity for each in peek(self._client, self._link, self._path, PEEK_SIZE, sys.maxsize)]
        self._peeked, self._peeked_all = set(first) - self._held, len(first) < PEEK_SIZE
        if self._peeked_all and not self._peeked:
            return 0
        if time.monotonic() >= self._count_at:
            self._count_at = time.monotonic() + COUNT_SECONDS
            with suppress(BrokerError):
                entity = self._entities.get(self._path)
                self._counted = (entity.dead if self._path.dead_letters else entity.active) - held
        return max(self._counted, 1)

    def overtaken(self) -> int:
        """Go by the peek: the count may be old, and includes messages that another collector has locked."""
        return len(self._peeked) + (not self._peeked_all)

    def close(self) -> None:
        self._entities.close()
        with suppress(TimeoutError):
            within(CALL_SECONDS, self._give_back)

    def _give_back(self) -> None:
        with suppress(Exception):
            while self._locks.held:
                with suppress(MessageLockLostError):
                    self._link.abandon_message(self._locks.held.pop())
        close(self._link)

    def _renew(self, held: list[ServiceBusReceivedMessage]) -> None:
        for each in held:
            with suppress(MessageLockLostError):
                self._link.renew_message_lock(each)


def peek(client: Client, link: ServiceBusReceiver, path: Path, most: int, size: int) -> Iterator[Delivery]:
    """Yield a queue's first messages, until there are `most` or they have this size. A page may come short."""
    start = 1
    while most > 0 and size > 0:
        with client.explaining(str(path)):
            page = [
                delivery(path, each)
                for each in link.peek_messages(min(most, PEEK_SIZE), sequence_number=start)
            ]
        yield from page
        if not page or not page[-1].identity:
            return
        start = int(page[-1].message.properties["sequence_number"]) + 1
        most, size = most - len(page), size - sum(len(each.message.body or b"") for each in page)


def delivery(path: Path, received: Any) -> Delivery:
    message = amqp1.read(raw.bytes_of(received))
    stay = {each.name: text(each) for each in message.headers if _is_of_the_stay(each)}
    message.headers = [each for each in message.headers if not _is_of_the_stay(each)]
    if path.dead_letters:
        message.properties[PARENT] = path.entity
    if _SEQUENCE not in stay:
        return Delivery(message, redelivered=True, receipt=received)
    message.properties["sequence_number"] = stay[_SEQUENCE]
    # A queue that is deleted and made again counts from 1 again.
    identity = f"{stay[_SEQUENCE]}@{stay.get(_ENQUEUED)}"
    return Delivery(message, identity, arrived_at=moment(stay.get(_ENQUEUED, "")), receipt=received)


def _is_of_the_stay(header: Header) -> bool:
    return header.name in _OF_THE_STAY and header.type.startswith(amqp1.ANNOTATION)
