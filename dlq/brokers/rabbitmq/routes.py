"""Choosing the exchange and routing key by which a message is sent to a queue."""

import hashlib
from functools import lru_cache
from typing import Any

from pika import spec

from dlq.brokers.rabbitmq.connection import AmqpConnection, Closed
from dlq.brokers.rabbitmq.endpoint import permitted
from dlq.wire import amqp
from dlq.wire.amqp import REQUEUE_EXCHANGE
from dlq.wire.message import FailureInfo, Message
from dlq.wire.options import Option

OWN, DEFAULT, ORIGINAL = "own-exchange", "default-exchange", "original-exchange"
ROUTE = Option(
    "route",
    "Requeue route",
    f"{OWN} reaches only the queue that failed, with the original routing key. The others need fewer "
    f"permissions, but {DEFAULT} changes the routing key and {ORIGINAL} reaches every bound queue.",
    choices=(OWN, DEFAULT, ORIGINAL),
    per_source=True,
)
WARNINGS = {
    DEFAULT: "The routing key becomes the queue's name. Unless the queue sets a dead-letter routing key, "
    "a message that fails again may match no binding and be dropped by RabbitMQ.",
    ORIGINAL: "Every queue bound to the original exchange with this routing key gets a copy, "
    "including those that have already processed the message.",
}
ADVICE = " Grant it, or choose another requeue route in the source's settings."


def own_exchange(queue: str) -> str:
    name = REQUEUE_EXCHANGE + queue
    return name if len(name.encode()) <= 255 else REQUEUE_EXCHANGE + hashlib.sha256(name.encode()).hexdigest()


def address(route: str, queue: str, message: Message, info: FailureInfo) -> tuple[str | None, str]:
    """Return the exchange, where None is our own, and the routing key."""
    routing_key = queue if info.routing_key is None else info.routing_key
    at_origin = queue == info.origin
    # A Celery worker publishes its retries to the exchange that the task came from.
    direct_task = at_origin and info.exchange == "" and message.header("argsrepr")
    if route == OWN and not direct_task:
        return None, routing_key
    if route == ORIGINAL and at_origin and info.exchange:
        return info.exchange, routing_key
    return "", queue


def copies(message: Message) -> list[str]:
    """Return the further routing keys in its CC header."""
    header = message.header("CC")
    keys = amqp.decode(header) if header and header.type == "amqp:A" else []
    return [key for key in keys if isinstance(key, str)] if isinstance(keys, list) else []


def matches(binding: dict[str, Any], routing_key: str) -> bool:
    """Say whether a binding takes this key. False for the kinds of exchange that go by something else."""
    if binding["type"] == "topic":
        return _topic_matches(tuple(binding["routing_key"].split(".")), tuple(routing_key.split(".")))
    return bool(
        binding["type"] == "fanout" or (binding["type"], binding["routing_key"]) == ("direct", routing_key)
    )


@lru_cache(maxsize=4096)
def _topic_matches(pattern: tuple[str, ...], words: tuple[str, ...]) -> bool:
    if not pattern:
        return not words
    if pattern[0] == "#":
        return any(_topic_matches(pattern[1:], words[start:]) for start in range(len(words) + 1))
    return bool(words) and pattern[0] in ("*", words[0]) and _topic_matches(pattern[1:], words[1:])


def reaches_one_queue(exchange: str) -> bool:
    return not exchange or exchange.startswith(REQUEUE_EXCHANGE)


def prepare(wire: AmqpConnection, queue: str, exchange: str | None) -> str:
    """Make sure that the exchange leads to the queue. Returns the exchange's name."""
    if exchange is not None:
        return exchange
    own = own_exchange(queue)
    try:
        # Deleting the queue removes the binding, and with it the exchange.
        wire.call(spec.Exchange.Declare(exchange=own, type="fanout", durable=True, auto_delete=True))
        wire.call(spec.Queue.Bind(queue=queue, exchange=own))
    except Closed as error:
        raise permitted(error, ADVICE) from error
    return own
