"""Asking Artemis about its queues, through its management address.

AMQP alone cannot ask whether a queue exists: by default, attaching to one creates it.
"""

import math
import time
from collections.abc import Iterator
from itertools import count
from typing import Any, TypeVar

import msgspec
import proton
from msgspec import Struct, field

from dlq.brokers.artemis.link import Connection, Endpoint, NotAllowed, has_message, put, take
from dlq.brokers.base import BrokerError

T = TypeVar("T")
ADDRESS = "activemq.management"
# The operations that we call on the broker itself. On a queue, we call only countMessages.
OPERATIONS = ("listQueues", "getAddressSettingsAsJSON", "getNodeID")
_NO_PERMISSION = ("AMQ229032", "AMQ229213")
_PAGE = 1_000
_IDLE_SECONDS = 20  # Artemis closes a connection that sends no heartbeat, by default after a minute.


class Queue(Struct, frozen=True, rename="camel"):
    name: str
    address: str
    routing_type: str
    message_count: int  # with those that are delivered and not acknowledged, and those that are scheduled
    delivering_count: int
    scheduled_count: int
    consumer_count: int
    messages_added: int
    messages_acked: int
    filter: str | None = ""
    ring_size: int = -1
    last_value_key: str | None = ""
    purge_on_no_consumers: bool = False
    enabled: bool = True
    paused: bool = False
    temporary: bool = False
    internal: bool = field(default=False, name="internalQueue")

    @property
    def full_name(self) -> str:
        """Only this reaches one queue, and not every queue of its address."""
        return f"{self.address}::{self.name}"


class Settings(Struct, frozen=True, rename="camel"):
    """The settings that hold for an address."""

    dead_letter_address: str = ""
    expiry_address: str = ""
    max_delivery_attempts: int = 10
    auto_create_dead_letter_resources: bool = False
    dead_letter_queue_prefix: str = "DLQ."
    dead_letter_queue_suffix: str = ""
    address_full_message_policy: str = "PAGE"
    page_full_message_policy: str | None = None
    disk_full_message_policy: str | None = None
    max_size_bytes: int = -1
    max_size_messages: int = -1

    def sends_failures(self, origin: Queue, to: Queue) -> bool:
        if self.auto_create_dead_letter_resources and to.name == self.own_dead_letter_queue(origin):
            return True
        return to.address == self.dead_letter_address and not to.filter and to.name != origin.name

    def own_dead_letter_queue(self, origin: Queue) -> str:
        return self.dead_letter_queue_prefix + origin.address + self.dead_letter_queue_suffix


class _Page(Struct):
    data: list[Queue]
    count: int


class Management:
    """A connection, with the links on which it asks. Other links may be added to it."""

    def __init__(self, endpoint: Endpoint, deadline: float = math.inf) -> None:
        self.connection = Connection(endpoint, deadline)
        try:
            self._requests = self.connection.sender(ADDRESS)
            self._answers = self.connection.receiver(None)
        except BrokerError as error:
            self.close()
            raise _without_management(str(error)) if isinstance(error, NotAllowed) else error from None

    def queue(self, name: str) -> Queue:
        """Find a queue by its name, which is unique in a broker, or as address::name."""
        address, _, short = name.rpartition("::")
        wanted = {"field": "name", "operation": "EQUALS", "value": short}
        for queue in self._page(wanted, 1).data if short else ():
            if queue.name == short and address in ("", queue.address):
                return queue
        raise BrokerError(f"There is no queue named {name} at {self.connection.place}.", "queue")

    def queues(self) -> Iterator[Queue]:
        for number in count(1):
            page = self._page({"field": "", "operation": "", "value": "", "sortField": "name"}, number)
            yield from (each for each in page.data if not (each.temporary or each.internal))
            if number * _PAGE >= page.count:
                return

    def settings(self, address: str) -> Settings:
        answer = str(self.call("getAddressSettingsAsJSON", address))
        # Older releases have another name for the dead-letter address.
        return self._decode(answer.replace('"DLA":', '"deadLetterAddress":'), Settings)

    def node_id(self) -> str:
        return str(self.call("getNodeID"))

    def call(self, operation: str, *arguments: object, resource: str = "broker") -> Any:
        request = proton.Message(
            body=msgspec.json.encode(arguments).decode(),
            reply_to=self._answers.remote_source.address,
            properties={"_AMQ_ResourceName": resource, "_AMQ_OperationName": operation},
        )
        self._answers.flow(1 - self._answers.credit)
        sent = put(self._requests, request.encode())
        self.connection.expect(lambda: has_message(self._answers) or sent.remote_state == sent.REJECTED)
        if sent.remote_state == sent.REJECTED:
            raise _without_management(sent.remote.condition.description)
        sent.settle()
        delivery, data = take(self._answers)
        delivery.update(delivery.ACCEPTED)
        delivery.settle()
        answer: Any = proton.Message()
        answer.decode(data)
        if not (answer.properties or {}).get("_AMQ_OperationSucceeded"):
            if any(code in str(answer.body) for code in _NO_PERMISSION):
                raise NotAllowed(
                    f"The login needs the “view” permission for the management operation {operation}. "
                    f"{str(answer.body)[:300]}"
                )
            raise BrokerError(f"Artemis could not carry out {operation}: {str(answer.body)[:300]}")
        return self._decode(answer.body, list)[0] if answer.body else None

    def close(self) -> None:
        self.connection.close()

    def _page(self, wanted: dict[str, str], number: int) -> _Page:
        answer = self.call("listQueues", msgspec.json.encode(wanted).decode(), number, _PAGE)
        return self._decode(answer, _Page)

    def _decode(self, text: Any, kind: type[T]) -> T:
        try:
            # Artemis writes the numbers and booleans of a list as strings.
            return msgspec.json.decode(text, type=kind, strict=False)
        except (ValueError, TypeError) as error:
            raise BrokerError(f"{self.connection.place} does not answer as Artemis does: {error}") from None


class Reconnecting:
    """Keeps a connection between uses, and makes a new one after it has been closed or idle."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._management: Management | None = None
        self._used_at = 0.0

    def get(self, deadline: float = math.inf) -> Management:
        if time.monotonic() > self._used_at + _IDLE_SECONDS:
            self.close()
        self._management = self._management or Management(self._endpoint, deadline)
        self._management.connection.deadline, self._used_at = deadline, time.monotonic()
        return self._management

    def close(self) -> None:
        if self._management:
            self._management.close()
        self._management = None


def _without_management(words: str) -> NotAllowed:
    return NotAllowed(
        f"The login needs the “manage” permission on {ADDRESS}, and permission to create a temporary queue. {words}"
    )
