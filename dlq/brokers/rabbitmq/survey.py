"""Checks of whether a RabbitMQ queue is a work queue or a retry queue, and so unsafe to collect."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

from pika import spec

from dlq.brokers.base import BrokerError
from dlq.brokers.rabbitmq.arguments import declared_arguments
from dlq.brokers.rabbitmq.connection import AmqpConnection, Closed
from dlq.brokers.rabbitmq.endpoint import Endpoint, look
from dlq.brokers.rabbitmq.management import UNSEEN, Management, setting
from dlq.brokers.risks import named_for_dead_letters
from dlq.brokers.survey import Survey


def survey(endpoint: Endpoint, management: Management | None, queue: str, first: bool) -> Survey:
    with closing(endpoint.open()) as wire:
        consumers = look(wire, queue).consumer_count
        settings, blind_spots = _managed_settings(management, queue)
        if first and not settings:  # Reading the arguments writes to the broker's log, so it is done once.
            settings = {"arguments": declared_arguments(wire, queue)}
        risks = [*_retry_queue(queue, settings), *_stream(queue, settings)]
        if first and not named_for_dead_letters(queue):
            risks = risks or list(_work_queue(wire, queue, settings))
    clusters = [f"cluster {wire.cluster_name}"] if wire.cluster_name else []
    return Survey(
        identities=endpoint.identities(queue, endpoint.addresses()),
        likely_identities=endpoint.identities(queue, clusters),
        consumers=consumers,
        risks=tuple(risks),
        blind_spots=blind_spots,
    )


def _managed_settings(management: Management | None, queue: str) -> tuple[dict[str, Any], str]:
    """Return what the management API says of the queue, or the blind spots that its failure leaves."""
    try:
        return (management.totals(queue) | management.queue(queue) if management else {}), ""
    except BrokerError as error:
        return {}, f"{error} {UNSEEN} Check the connection's management URL."


def _stream(queue: str, settings: dict[str, Any]) -> Iterator[str]:
    if settings.get("type") == "stream":
        yield (
            f"{queue} is a stream, so collecting would miss what arrives while the collector is "
            "disconnected. Watch it instead."
        )


def _retry_queue(queue: str, settings: dict[str, Any]) -> Iterator[str]:
    milliseconds = setting(settings, "message-ttl")
    if milliseconds is not None and setting(settings, "dead-letter-exchange") is not None:
        yield (
            f"{queue} is a delay or retry queue: after {milliseconds} ms it passes each message on, "
            "and a collected message would never get there."
        )


def _work_queue(wire: AmqpConnection, queue: str, settings: dict[str, Any]) -> Iterator[str]:
    """Return signs that remain while the consumers are down. Looking at a message would use up a delivery."""
    if setting(settings, "dead-letter-exchange") is not None:
        yield f"{queue} has a dead-letter exchange of its own, as work queues and retry queues do."
    elif _is_exchange(wire, queue):
        yield f"{queue} has an exchange of the same name, as the work queues of Celery and MassTransit do."


def _is_exchange(wire: AmqpConnection, name: str) -> bool:
    try:
        wire.call(spec.Exchange.Declare(exchange=name, passive=True))
    except Closed:
        return False
    return True
