"""Requeueing to Artemis: to one queue by its full name, with many sends awaiting their answers at once."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec

from dlq.brokers.artemis.link import Connection, Endpoint, put
from dlq.brokers.artemis.management import Management, Queue, Reconnecting
from dlq.brokers.artemis.receiver import JMS_ATTEMPT
from dlq.brokers.base import SEND_SECONDS, BrokerError, Outgoing, Result, Sender
from dlq.wire import amqp1
from dlq.wire.message import Header, Message

_DUPLICATE_ID = "_AMQ_DUPL_ID"
_ROUTING_TYPE = "x-opt-routing-type"
_LEFT_OUT = (_ROUTING_TYPE, "_AMQ_ROUTING_TYPE")
_LEAST_SECONDS = 5  # No send starts with less time left for its answer.
_NO_CREDIT = Result("refused", "Artemis stopped accepting messages. The address or the disk may be full.")
_UNSETTLED = Result("unknown", "Artemis did not confirm the message in time.")


class PipelinedSender(Sender):
    def __init__(self, endpoint: Endpoint) -> None:
        self._kept = Reconnecting(endpoint)

    def mark(self, batch: Sequence[Outgoing]) -> str:
        return msgspec.json.encode(sorted({each.destination for each in batch})).decode()

    def send(self, batch: Sequence[Outgoing]) -> list[Result]:
        deadline = time.monotonic() + SEND_SECONDS - 1
        results: list[Result | None] = [None] * len(batch)
        sent: dict[int, Any] = {}
        rest = _NO_CREDIT
        try:
            management = self._kept.get(deadline)
            self._transfer(management, batch, results, sent, deadline - _LEAST_SECONDS)
        except BrokerError as error:
            rest = Result("refused", str(error))
        with suppress(BrokerError):
            if sent:
                management.connection.wait(
                    lambda: all(each.settled for each in reversed(sent.values())), SEND_SECONDS
                )
        for place, delivery in sent.items():
            results[place] = _outcome(delivery)
        if None in results or _UNSETTLED in results:
            self.close()
        return [result or rest for result in results]

    def close(self) -> None:
        self._kept.close()

    def _transfer(
        self,
        management: Management,
        batch: Sequence[Outgoing],
        results: list[Result | None],
        sent: dict[int, Any],
        until: float,
    ) -> None:
        """Hand messages to the engine only when they may leave at once, so that the others are surely not sent."""
        routes = {name: self._route(management, name) for name in {each.destination for each in batch}}
        for place, each in enumerate(batch):
            if isinstance(route := routes[each.destination], Result):
                results[place] = route
                continue
            queue, link = route
            try:
                data = amqp1.write(_as_sent(each, queue))
            except ValueError as error:
                results[place] = Result("refused", str(error), harmless=True)
                continue
            if not _may_send(management.connection, link, until):
                return
            sent[place] = put(link, data)

    def _route(self, management: Management, destination: str) -> tuple[Queue, Any] | Result:
        """Look the queue up for each batch: Artemis accepts and drops what no queue takes."""
        try:
            queue = management.queue(destination)
            if problem := why_dropped(queue):
                raise BrokerError(problem, "queue")
            return queue, management.connection.sender(queue.full_name, capability_of(queue))
        except BrokerError as error:
            if error.field != "queue":
                raise
            return Result("refused", str(error), harmless=True)


def capability_of(queue: Queue) -> str:
    return "queue" if queue.routing_type == "ANYCAST" else "topic"


def why_dropped(queue: Queue) -> str:
    if not queue.enabled:
        return f"{queue.name} is disabled, so Artemis would drop the message."
    if queue.purge_on_no_consumers and not queue.consumer_count:
        return f"{queue.name} drops messages while it has no consumer, and it has none."
    return ""


def _may_send(connection: Connection, link: Any, until: float) -> bool:
    left = until - time.monotonic()
    return left > 0 and (link.credit > 0 or connection.wait(lambda: link.credit > 0, left))


def _outcome(delivery: Any) -> Result:
    state, condition = delivery.remote_state, delivery.remote.condition
    delivery.settle()
    if state == delivery.ACCEPTED:
        return Result("sent")
    if state in (delivery.REJECTED, delivery.RELEASED, delivery.MODIFIED):
        return Result(
            "refused", f"Artemis refused the message: {condition.description if condition else state}"
        )
    return _UNSETTLED


def _as_sent(outgoing: Outgoing, queue: Queue) -> Message:
    message, attempt = outgoing.message, outgoing.attempt.encode()
    # Artemis accepts and drops a message whose duplicate id it has seen.
    headers = [
        Header(each.name, attempt, "text") if each.name == _DUPLICATE_ID else each
        for each in message.headers
        if each.name not in _LEFT_OUT
    ]
    # A queue takes only messages of its own routing type.
    headers.append(amqp1.annotation(_ROUTING_TYPE, "byte", int(queue.routing_type == "ANYCAST")))
    headers.append(Header(JMS_ATTEMPT, attempt, "text"))
    changed = {"to": queue.address, "_to_type": None, "absolute_expiry_time": None, "durable": "true"}
    return Message(message.body, message.key, headers, message.properties | changed)
