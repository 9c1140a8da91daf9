"""Publishing with `mandatory` and pipelined confirms, so that each message has an outcome of its own."""

import time
from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from pika import spec

from dlq.brokers.base import SEND_SECONDS, BrokerError, Outgoing, Result, Sender
from dlq.brokers.rabbitmq import properties, routes
from dlq.brokers.rabbitmq.connection import (
    ACCESS_REFUSED,
    NOT_FOUND,
    PRECONDITION_FAILED,
    AmqpConnection,
    Closed,
    ConnectionLost,
)
from dlq.brokers.rabbitmq.endpoint import Endpoint, Missing, look, permitted
from dlq.wire import amqp
from dlq.wire.message import ATTEMPT_HEADER, Header

_LEFT_OUT = {"BCC", ATTEMPT_HEADER}
# CC holds further routing keys. Our own exchange ignores them, and a second failure may need them to reach
# its dead-letter queue. Any other exchange would send copies by them.
_LEFT_OUT_ELSEWHERE = {"CC", *_LEFT_OUT}
_PERSISTENT = 2
_SMALL_BODY = 4096
_RUN_BYTES = 4 * 2**20
# No run starts with less time than this for its confirms.
_CONFIRM_SECONDS = 4
_PROBE_SECONDS = 2

_SENT = Result("sent")
# A nack does not say why. A queue that fails has every unconfirmed message nacked, delivered or not, and
# one full queue gets a message nacked that other queues took.
_NACKED = Result(
    "unknown",
    "RabbitMQ rejected the message (a nack). Either a queue is full, or it failed and may still have "
    "delivered the message.",
)
_FULL = Result("refused", "RabbitMQ did not accept it: the queue is full.")
_RETURNED = Result(
    "refused",
    "RabbitMQ could not route it to any queue. Check that the queue and its binding exist.",
    harmless=True,
)
_LATE = Result("refused", "Not sent: RabbitMQ was too slow with the messages before it.", harmless=True)


class Publication(Struct, gc=False):
    place: int  # in the batch
    queue: str
    exchange: str
    address: bytes
    mark: bytes  # the encoded attempt header, by which a returned message is known
    properties: bytes
    body: bytes
    returned: bool = False


class QueueSender(Sender):
    def __init__(self, endpoint: Endpoint, route: str) -> None:
        self._endpoint = endpoint
        self._route = route
        self._wire: AmqpConnection | None = None
        self._published = 0
        self._proven: dict[str, int] = {}  # per exchange, a body size that the broker is known to take
        self._before: dict[str, Any] = {}  # each queue as it was before this batch

    def send(self, batch: Sequence[Outgoing]) -> list[Result]:
        results = [_LATE] * len(batch)
        deadline = time.monotonic() + SEND_SECONDS - 1
        try:
            wire = self._connect(deadline)
            publications = self._encode(wire, batch, results)
            waiting = publications.copy()
            while waiting and deadline - time.monotonic() > _CONFIRM_SECONDS:
                run = self._next_run(waiting)
                self._publish(wire, run, results)
                del waiting[: len(run)]
                if nacked := {each.queue for each in run if results[each.place] is _NACKED}:
                    for queue in nacked:
                        self._refuse_if_full(wire, queue, publications, results)
                    raise BrokerError("RabbitMQ rejected an earlier message of the same batch.")
        except BrokerError as error:
            self._drop()
            unsent = Result("refused", f"Not sent. {error}")
            return [unsent if result is _LATE else result for result in results]
        return results

    def close(self) -> None:
        if self._wire:
            self._wire.close()
        self._wire = None

    def _drop(self) -> None:
        if self._wire:
            self._wire.drop()
        self._wire = None

    def _connect(self, deadline: float) -> AmqpConnection:
        """Connect, or replace a connection that died while idle, before anything is published."""
        if self._wire:
            self._wire.deadline = time.monotonic() + _PROBE_SECONDS
            try:
                self._wire.call(spec.Basic.Qos())
            except BrokerError:
                self._drop()
        if not self._wire:
            self._wire = self._endpoint.open(deadline)
            self._proven.clear()
        self._wire.deadline = deadline
        return self._wire

    def _encode(
        self, wire: AmqpConnection, batch: Sequence[Outgoing], results: list[Result]
    ) -> list[Publication]:
        prepared: dict[tuple[str, str | None], str | Result] = {}
        self._before.clear()
        publications = []
        for place, outgoing in enumerate(batch):
            exchange, routing_key = routes.address(
                self._route, outgoing.destination, outgoing.message, outgoing.info
            )
            way = (outgoing.destination, exchange)
            if way not in prepared:
                prepared[way] = self._prepare(wire, *way)
            if isinstance(name := prepared[way], Result):
                results[place] = name
                continue
            try:
                publications.append(self._publication(wire, place, name, routing_key, outgoing))
            except ValueError as error:
                results[place] = Result("refused", str(error), harmless=True)
        return publications

    def _prepare(self, wire: AmqpConnection, queue: str, exchange: str | None) -> str | Result:
        try:
            self._before[queue] = look(wire, queue)
            return routes.prepare(wire, queue, exchange)
        except ConnectionLost:
            raise
        except BrokerError as error:
            return Result("refused", str(error), harmless=isinstance(error, Missing))

    def _publication(
        self, wire: AmqpConnection, place: int, exchange: str, key: str, item: Outgoing
    ) -> Publication:
        message = item.message
        # It might expire again, and RabbitMQ refuses a user id that is not the connection's.
        kept = {"delivery_mode": _PERSISTENT, **message.properties, "expiration": None}
        if kept.get("user_id") != self._endpoint.user:
            kept["user_id"] = None
        mark = amqp.join([Header(ATTEMPT_HEADER, item.attempt.encode(), "amqp:S")])
        keeps_copies = exchange.startswith(amqp.REQUEUE_EXCHANGE) and routes.copies(message)
        left_out = _LEFT_OUT if keeps_copies else _LEFT_OUT_ELSEWHERE
        table = mark + amqp.join([header for header in message.headers if header.name not in left_out])
        encoded = properties.build(table, kept)
        if not wire.fits(encoded):
            raise ValueError(f"Its headers are too large for RabbitMQ's frames of {wire.frame_max:,} bytes.")
        address = properties.short("exchange", exchange) + properties.short("routing key", key)
        return Publication(place, item.destination, exchange, address, mark, encoded, message.body or b"")

    def _next_run(self, waiting: list[Publication]) -> list[Publication]:
        """Return what can be in flight together.

        A forbidden exchange or an oversized body closes the channel, which leaves everything unconfirmed
        in doubt. So the first message to an exchange, and each that is the largest yet, goes alone.
        """
        size = 0
        for count, each in enumerate(waiting):
            if len(each.body) > self._proven.get(each.exchange, -1) or size > _RUN_BYTES:
                return waiting[: count or 1]
            size += len(each.body)
        return waiting[:]

    def _publish(self, wire: AmqpConnection, run: list[Publication], results: list[Result]) -> None:
        if not wire.confirming:
            wire.call(spec.Confirm.Select())
            wire.confirming, self._published = True, 0
        pending = dict(enumerate(run, self._published + 1))
        self._published += len(run)
        frames = [part for each in run for part in wire.publication(each.address, each.properties, each.body)]
        try:
            wire.write(b"".join(frames), SEND_SECONDS)
            while pending:
                if not wire.read_once(0.25) and time.monotonic() > (wire.deadline or 0):
                    raise ConnectionLost("RabbitMQ did not confirm it in time.")
                self._settle(wire, pending, results)
        except BrokerError as error:
            self._settle(wire, pending, results)
            result = _failure(error, wire, alone=len(run) == 1)
            for each in pending.values():
                results[each.place] = result
            if result.outcome == "unknown":
                raise

    def _settle(self, wire: AmqpConnection, pending: dict[int, Publication], results: list[Result]) -> None:
        # A message is returned before it is confirmed, and the return carries no number.
        while wire.contents:
            returned = wire.contents.popleft()[1]
            for publication in pending.values():
                publication.returned |= publication.mark in returned
        while wire.methods:
            answer = wire.methods.popleft()
            last = answer.delivery_tag
            for number in range(next(iter(pending), last) if answer.multiple else last, last + 1):
                if each := pending.pop(number, None):
                    taken = _SENT if isinstance(answer, spec.Basic.Ack) else _NACKED
                    results[each.place] = _RETURNED if each.returned else taken
                    proven = self._proven.get(each.exchange, _SMALL_BODY)
                    self._proven[each.exchange] = max(proven, len(each.body))

    def _refuse_if_full(
        self, wire: AmqpConnection, queue: str, batch: list[Publication], results: list[Result]
    ) -> None:
        """Turn unknown outcomes into refusals where a queue that nobody reads has grown by just what it confirmed."""
        ours = [each for each in batch if each.queue == queue]
        before, after = self._before[queue], look(wire, queue)
        grown = before.message_count + sum(results[each.place] is _SENT for each in ours)
        if before.consumer_count or after.consumer_count or after.message_count != grown:
            return
        for each in ours:
            if results[each.place] is _NACKED and routes.reaches_one_queue(each.exchange):
                results[each.place] = _FULL


def _failure(error: BrokerError, wire: AmqpConnection, alone: bool) -> Result:
    if alone and isinstance(error, Closed) and error.code in (ACCESS_REFUSED, NOT_FOUND, PRECONDITION_FAILED):
        return Result("refused", str(permitted(error, routes.ADVICE)), harmless=error.code != ACCESS_REFUSED)
    alarm = f" It has stopped taking messages: {wire.blocked}." if wire.blocked else ""
    return Result("unknown", f"{error}{alarm}")
