"""Reading a virtual host's queues, and where the arguments and policies of each send its dead letters."""

import time
from contextlib import closing, suppress
from typing import Any

from dlq.brokers.base import CONNECT_SECONDS, BrokerError
from dlq.brokers.rabbitmq.bindings import ANY_KEY, Bindings, literal
from dlq.brokers.rabbitmq.connection import ConnectionLost
from dlq.brokers.rabbitmq.endpoint import Endpoint, look
from dlq.brokers.rabbitmq.management import Management, setting
from dlq.brokers.topology import QueueFacts, Topology
from dlq.wire.amqp import REQUEUE_EXCHANGE

_SETTINGS = "name,type,exclusive,auto_delete,arguments,effective_policy_definition"
_NSERVICEBUS_EXCHANGES = {"nsb.delay-delivery", "nsb.v2.delay-delivery"}
_NSERVICEBUS_ERRORS = "error"
_DROPPED = "It has no dead-letter exchange, so RabbitMQ drops what its consumers reject."
_FRAMEWORKS = {
    "fanout": " If MassTransit or Symfony consumes it, the framework may move failures to a queue of its own.",
    "direct": " If Celery consumes it, tasks that fail are dropped too, unless they are captured.",
}


def read(endpoint: Endpoint, management: Management) -> Topology:
    # With statistics, a queue's policy is missing for its first seconds, and for good where they are off.
    queues = management.list_all("queues", _SETTINGS, disable_stats="true")
    bindings = management.all_bindings()
    counts = {each["name"]: each for each in management.list_all("queues", "name,messages,consumers")}
    names = {queue["name"] for queue in queues}
    found = [_facts(queue, counts.get(queue["name"], {}), bindings, names) for queue in queues]
    _count(endpoint, [queue for queue in found if queue.consumers is None and not queue.in_use])
    return Topology(found, counts_collectors=True)


def _count(endpoint: Endpoint, queues: list[QueueFacts]) -> None:
    """Count over AMQP, for as long as a person would wait, the queues that have no statistics."""
    if not queues:
        return
    with suppress(BrokerError), closing(endpoint.open(time.monotonic() + CONNECT_SECONDS)) as wire:
        for queue in queues:
            try:
                answer = look(wire, queue.name)
            except ConnectionLost:
                raise
            except BrokerError:
                continue
            queue.depth, queue.consumers = answer.message_count, answer.consumer_count


def _facts(queue: dict[str, Any], counts: dict[str, Any], bindings: Bindings, names: set[str]) -> QueueFacts:
    name = queue["name"]
    facts = QueueFacts(name, counts.get("messages"), counts.get("consumers"))
    if queue.get("type") == "stream":
        facts.in_use = "It is a stream, which cannot be collected."
    elif queue.get("exclusive") or queue.get("auto_delete"):
        facts.in_use = "It is temporary: RabbitMQ deletes it when its consumer leaves."
    elif (exchange := setting(queue, "dead-letter-exchange")) is not None:
        _follow(facts, queue, str(exchange), bindings)
    elif _is_nservicebus(name, bindings) and _NSERVICEBUS_ERRORS in names:
        facts.dead_letters_to = (_NSERVICEBUS_ERRORS,)
    else:
        own_exchange = bindings.kind(name) if name in bindings.sources(("queue", name)) else ""
        facts.if_unrouted = _DROPPED + _FRAMEWORKS.get(own_exchange, "")
        facts.routed_by_broker = not own_exchange
    return facts


def _is_nservicebus(queue: str, bindings: Bindings) -> bool:
    """Say whether it is an endpoint of NServiceBus, which binds each to its exchange for delayed messages."""
    sources = bindings.sources(("queue", queue)) | bindings.sources(("exchange", queue))
    return bool(sources & _NSERVICEBUS_EXCHANGES)


def _follow(facts: QueueFacts, queue: dict[str, Any], exchange: str, bindings: Bindings) -> None:
    """Fill in where the queue's dead letters go."""
    if (milliseconds := setting(queue, "message-ttl")) is not None:
        facts.delay = f"It holds each message for {milliseconds} ms, and then passes it on."
    if exchange not in bindings.exchanges:
        facts.broken_route = (
            f"Its dead-letter exchange {exchange} does not exist, so RabbitMQ drops its dead letters."
        )
        return
    by_name = bindings.queues(exchange, literal(facts.name))
    if (fixed := setting(queue, "dead-letter-routing-key")) is not None:
        targets = bindings.queues(exchange, literal(str(fixed)))
    elif keys := bindings.keys_into(facts.name, ignored=(REQUEUE_EXCHANGE,)):
        # A dead letter keeps the key that it came with. If that can be any, the name is the best guess.
        reached = [(key == ANY_KEY and by_name) or bindings.queues(exchange, key) for key in keys]
        targets = frozenset().union(*reached) or by_name
        if targets and not all(reached):
            facts.broken_route = (
                f"Some routing keys that lead to it match no binding of its dead-letter exchange {exchange}, "
                "so RabbitMQ drops those dead letters."
            )
    else:
        targets = by_name
    facts.dead_letters_to = tuple(sorted(targets - {facts.name}))
    if not facts.dead_letters_to:
        facts.broken_route = (
            f"Its dead-letter exchange {exchange or '(the default one)'} leads to no other queue "
            "with its routing keys, so no queue keeps its dead letters."
        )
