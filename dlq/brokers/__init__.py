"""The adapters, by URL scheme. Each is imported on first use, because broker clients are large."""

from collections.abc import Mapping
from pkgutil import resolve_name

from dlq.brokers.base import Broker, BrokerError

ADAPTERS = {
    "amqp": "dlq.brokers.rabbitmq:RabbitMQ",
    "amqps": "dlq.brokers.rabbitmq:RabbitMQ",
    "kafka": "dlq.brokers.kafka:Kafka",
    "sqs": "dlq.brokers.sqs:SQS",
    "redis": "dlq.brokers.redis:Redis",
    "rediss": "dlq.brokers.redis:Redis",
    "http": "dlq.brokers.http:HTTP",
    "https": "dlq.brokers.http:HTTP",
}


def adapter(scheme: str) -> type[Broker]:
    if scheme not in ADAPTERS:
        schemes = ", ".join(f"{known}://" for known in ADAPTERS)
        raise BrokerError(f"The URL must start with one of {schemes}.")
    found: type[Broker] = resolve_name(ADAPTERS[scheme])
    return found


def scheme_of(url: str) -> str:
    return url.partition("://")[0].lower()


def connect(url: str, queue: str, options: Mapping[str, str]) -> Broker:
    return adapter(scheme_of(url))(url, queue, options)
