"""Making Kafka clients, retrying during elections, and saying what their errors mean."""

import re
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any, TypeVar

from confluent_kafka import KafkaError, KafkaException

from dlq.brokers.base import CONNECT_SECONDS, BrokerError
from dlq.brokers.kafka.settings import Settings

Client = TypeVar("Client")
T = TypeVar("T")
MISSING = (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_TOPIC, KafkaError.TOPIC_EXCEPTION)
_UNREACHABLE = (KafkaError._TRANSPORT, KafkaError._TIMED_OUT, KafkaError._ALL_BROKERS_DOWN)
_MOVED = (
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.OFFSET_NOT_AVAILABLE,
    KafkaError.NOT_COORDINATOR,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
)
_NO_TOKEN = "Failed to acquire SASL OAUTHBEARER token"
# What librdkafka says of a failed connection, what that means, and the setting to correct.
_CONNECTION = (
    (
        f"{_NO_TOKEN}: OAuth callback",
        "The AWS credentials could not be renewed.",
        "url",
    ),
    (
        _NO_TOKEN,
        "The OAuth provider gave no usable token. Check the token URL, the client's id and secret, and the scope.",
        "oauth_token_url",
    ),
    (
        "invalid_token|insufficient_scope|Access denied",
        "Kafka refused the token. Check that it trusts the token's issuer and audience, or on MSK that IAM allows "
        "kafka-cluster:Connect.",
        "url",
    ),
    (
        "Unsupported SASL mechanism",
        "The broker does not offer this SASL mechanism. Choose another.",
        "sasl_mechanism",
    ),
    (
        "not valid (in|given) (the )?current SASL state",
        "This port does not use SASL. Remove the user and password from the URL.",
        "url",
    ),
    (
        "SASL auth|Authentication failed",
        "Kafka refused the login. Check the user, the password and the SASL mechanism.",
        "url",
    ),
    (
        "certificate verify failed",
        "The broker's certificate is not trusted, or is not for this host name. Give its CA certificate.",
        "ca_certificate",
    ),
    (
        "alert (bad certificate|certificate|unknown ca)",
        "The broker requires a client certificate. Give one that it trusts.",
        "client_certificate",
    ),
    (
        "SSL handshake|state SSL_HANDSHAKE",
        "The TLS handshake failed. If this port has no TLS, set TLS to off.",
        "tls",
    ),
    ("Failed to resolve", "The host name in {addresses} could not be found. Check its spelling.", "url"),
    (
        "Connection refused",
        "Nothing is listening at {addresses}. Check the host and port, and that Kafka is up.",
        "url",
    ),
    (
        "setup timed out|No route|unreachable",
        "{addresses} cannot be reached from this server. Check the network and any firewall.",
        "url",
    ),
    (
        "Disconnected|Invalid response size|brokers are down",
        "{addresses} closed the connection. It may need TLS, or a user and password, or not be Kafka.",
        "url",
    ),
)
_UNREADABLE = (
    ("ssl.ca.pem", "The CA certificate cannot be read.", "ca_certificate"),
    ("ssl.certificate.pem", "The client certificate cannot be read.", "client_certificate"),
    ("ssl.key|Private key", "The client key cannot be read, or is not the certificate's.", "client_key"),
)


class ElectionError(BrokerError):
    """A partition or a group is between two brokers, which normally lasts a moment."""


class Clients:
    """Makes clients and remembers their connection errors, as a failed call itself only says "timed out"."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.heard: deque[KafkaError] = deque(maxlen=20)

    def make(self, kind: Callable[[dict[str, Any]], Client], extra: Mapping[str, Any]) -> Client:
        if self.settings.msk:
            self.settings.msk.token()  # The client would wait ten seconds for one, and not say why it failed.
        try:
            return kind({**self.settings.client, **extra, "error_cb": self.heard.append})
        except KafkaException as failure:
            said = failure.args[0].str()
            for pattern, words, field in _UNREADABLE:
                if re.search(pattern, said):
                    raise BrokerError(words, field) from None
            raise BrokerError(f"The Kafka client could not start: {said}") from None

    def all_down(self) -> bool:
        """Say whether waiting is of no use: no broker can be reached, or there is no token to log in with."""
        return any(
            error.code() == KafkaError._ALL_BROKERS_DOWN or _NO_TOKEN in error.str()
            for error in list(self.heard)
        )

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except KafkaException as failure:
            raise self.explain(failure.args[0]) from None
        except (TimeoutError, CancelledError):
            raise self.unreachable() from None

    def retry_during_election(self, ask: Callable[[], T]) -> T:
        """Repeat a request during an election, or while a new cluster picks a coordinator: the client does not."""
        deadline = time.monotonic() + CONNECT_SECONDS
        while True:
            try:
                with self.explained():
                    return ask()
            except ElectionError:
                if time.monotonic() > deadline:
                    raise
            time.sleep(0.1)

    def explain(self, error: KafkaError, topic: str = "") -> BrokerError:
        topic = topic or self.settings.queue
        if error.code() in MISSING:
            return BrokerError(f"There is no topic named {topic}.", "queue")
        if error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
            return BrokerError(f"This user has no permission for the topic {topic}.", "queue")
        if error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED:
            return BrokerError(f"This user needs Read on the consumer group {self.settings.group}.", "group")
        if error.code() in (KafkaError.UNKNOWN_MEMBER_ID, KafkaError.ILLEGAL_GENERATION):
            return BrokerError(
                f"Another application uses the consumer group {self.settings.group}. Give this source another.",
                "group",
            )
        if error.code() in _MOVED:
            return ElectionError(
                f"A partition has no leader at present ({error.str()}). Check the cluster's health."
            )
        if error.code() in _UNREACHABLE:
            return self.unreachable()
        return BrokerError(f"Kafka answered: {error.str()}.")

    def unreachable(self) -> BrokerError:
        said = "\n".join(error.str() for error in list(self.heard))
        for pattern, words, field in _CONNECTION:
            if re.search(pattern, said):
                return BrokerError(words.format(addresses=self.settings.addresses), field)
        return BrokerError(f"Kafka at {self.settings.addresses} did not answer in time.")
