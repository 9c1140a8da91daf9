"""Watching a RabbitMQ queue. Only a stream can be read without taking its messages for a moment."""

import time
from contextlib import closing, suppress
from datetime import UTC, datetime
from typing import Any

from pika import spec

from dlq.brokers.base import CONNECT_SECONDS, BrokerError, Delivery
from dlq.brokers.rabbitmq.connection import AmqpConnection, Closed
from dlq.brokers.rabbitmq.endpoint import Endpoint, look, permitted
from dlq.brokers.rabbitmq.management import Management, setting
from dlq.brokers.rabbitmq.receiver import delivery
from dlq.brokers.rabbitmq.survey import survey
from dlq.brokers.survey import Survey
from dlq.brokers.watching import SAMPLE_BYTES, Price, QueueStats, Watcher
from triage.core.clock import clamp

_QUIET_SECONDS = 0.5
_ASK_AGE_SECONDS = 30
_HELD = "The messages are held for a moment, hidden from any consumer, and put back marked as redelivered."


class QueueWatcher(Watcher):
    def __init__(self, endpoint: Endpoint, management: Management | None, queue: str) -> None:
        self._endpoint, self._management, self._queue = endpoint, management, queue
        self._oldest_at: datetime | None = None
        self._ask_age_at = 0.0
        self._wire = endpoint.open()

    def read(self) -> QueueStats:
        depth = look(self._wire, self._queue).message_count
        if not depth:
            self._oldest_at = None
        elif time.monotonic() >= self._ask_age_at:
            self._oldest_at, self._ask_age_at = self._head_time(), time.monotonic() + _ASK_AGE_SECONDS
        return QueueStats(depth, self._oldest_at)

    def survey(self) -> Survey:
        found = survey(self._endpoint, self._management, self._queue, first=False)
        return Survey(
            found.identities, found.likely_identities, found.consumers, blind_spots=found.blind_spots
        )

    def price(self) -> Price:
        return _price(self._settings())

    def sample(self, limit: int) -> list[Delivery]:
        settings = self._settings()
        if (price := _price(settings)).refused:
            raise BrokerError(price.words, "queue")
        depth = look(self._wire, self._queue).message_count
        # An offset before a stream's first message stands for the first.
        arguments = {"x-stream-offset": max(0, depth - limit)} if price.free else {"x-priority": -100}
        # Closing a connection of its own puts back whatever was delivered, since nothing is acknowledged.
        with closing(self._endpoint.open()) as wire:
            try:
                wire.call(spec.Basic.Qos(prefetch_count=limit))
                wire.call(spec.Basic.Consume(queue=self._queue, arguments=arguments))
            except Closed as error:
                raise permitted(error) from None
            _read(wire, limit)
            return [delivery(*content) for content in list(wire.contents)[:limit]]

    def close(self) -> None:
        self._wire.close()

    def _settings(self) -> dict[str, Any]:
        """Return the queue's type, arguments and policy. The policy comes with statistics, which are seconds old."""
        if self._management is None:
            return {}
        return self._management.queue(self._queue) | self._management.totals(self._queue)

    def _head_time(self) -> datetime | None:
        """Return the `timestamp` property of the first message, which a classic queue reports if it has one."""
        with suppress(BrokerError, ValueError, OverflowError, OSError, TypeError):
            if self._management and (
                seconds := self._management.queue(self._queue).get("head_message_timestamp")
            ):
                return clamp(datetime.fromtimestamp(seconds, UTC), datetime.now(UTC))
        return None


def _read(wire: AmqpConnection, limit: int) -> None:
    give_up = time.monotonic() + CONNECT_SECONDS
    while len(wire.contents) < limit and wire.content_bytes < SAMPLE_BYTES and time.monotonic() < give_up:
        if not wire.read_once(_QUIET_SECONDS):
            return


def _price(queue: dict[str, Any]) -> Price:
    if queue.get("type") == "stream":
        return Price()
    if danger := _danger(queue):
        return Price(danger, refused=True)
    quorum = " Their delivery count rises, and they may lose their place in the order."
    return Price(_HELD + quorum * (queue["type"] == "quorum"))


def _danger(queue: dict[str, Any]) -> str:
    """Say how putting a message back could lose one."""
    if not queue:
        return (
            "A delivery or length limit could drop a sampled message. Set the connection's management URL, "
            "so that the limits can be read."
        )
    if "effective_policy_definition" not in queue or queue.get("type") not in ("classic", "quorum"):
        return "RabbitMQ has not reported this queue's policy yet, so its limits are not known. Try again shortly."
    if queue.get("auto_delete"):
        return "This queue is deleted, with its messages, when its last consumer leaves."
    if queue["type"] == "quorum" and not _has_no_delivery_limit(queue):
        return (
            "Each sample counts as a delivery, and a quorum queue drops or dead-letters a message at its delivery "
            "limit, which is 20 by default. A delivery-limit of -1 would allow it."
        )
    is_capped = any(setting(queue, name) is not None for name in ("max-length", "max-length-bytes"))
    if is_capped and setting(queue, "overflow") not in ("reject-publish", "reject-publish-dlx"):
        return "This queue has a length limit, so putting messages back could push others out."
    return ""


def _has_no_delivery_limit(queue: dict[str, Any]) -> bool:
    policy, arguments = queue["effective_policy_definition"] or {}, queue.get("arguments") or {}
    limits = {policy.get("delivery-limit"), arguments.get("x-delivery-limit")} - {None}
    return bool(limits) and all(isinstance(limit, int) and limit < 0 for limit in limits)
