"""The ways back to a queue."""

import hashlib

from pika import spec

from dlq.amqp import REQUEUE_EXCHANGE
from dlq.brokers.base import Option, Outgoing
from dlq.brokers.rabbitmq.endpoint import permitted
from dlq.brokers.rabbitmq.wire import Closed, Wire

OWN, DEFAULT, ORIGINAL = "own-exchange", "default-exchange", "original-exchange"
ROUTE = Option(
    "route",
    "Requeue route",
    f"{OWN} reaches only the queue that failed, with the original routing key. The others need fewer "
    f"permissions, but {DEFAULT} changes the routing key and {ORIGINAL} reaches every bound queue.",
    choices=(OWN, DEFAULT, ORIGINAL),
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


def address(route: str, outgoing: Outgoing) -> tuple[str | None, str]:
    """The exchange, where None is our own, and the routing key."""
    queue, reading = outgoing.destination, outgoing.reading
    routing_key = queue if reading.routing_key is None else reading.routing_key
    at_origin = queue == reading.origin
    # A Celery worker publishes its retries to the exchange that the task came from.
    direct_task = at_origin and reading.exchange == "" and outgoing.message.header("argsrepr")
    if route == OWN and not direct_task:
        return None, routing_key
    if route == ORIGINAL and at_origin and reading.exchange:
        return reading.exchange, routing_key
    return "", queue


def reaches_one_queue(exchange: str) -> bool:
    return not exchange or exchange.startswith(REQUEUE_EXCHANGE)


def prepare(wire: Wire, queue: str, exchange: str | None) -> str:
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
