"""Logging in to RabbitMQ, with plain words for each way in which that fails."""

import socket
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import parse_qs, unquote

from pika import frame, spec

from dlq.brokers import network
from dlq.brokers.base import CONNECT_SECONDS, BrokerError
from dlq.brokers.rabbitmq.connection import ACCESS_REFUSED, NOT_FOUND, AmqpConnection, Closed, ConnectionLost

EXAMPLE_URL = "amqp://user:password@rabbitmq:5672/vhost"
_NOT_ALLOWED = 530
_CAPABILITIES = ("authentication_failure_close", "basic.nack", "connection.blocked", "consumer_cancel_notify")
_CLIENT = {
    "product": "DLQ Triage",
    "connection_name": "DLQ Triage",
    "capabilities": dict.fromkeys(_CAPABILITIES, True),
}


class Missing(BrokerError):
    """There is no such queue."""


class Endpoint:
    def __init__(self, url: str, options: Mapping[str, str]) -> None:
        parts = network.parse(url, EXAMPLE_URL)
        self._tls = network.tls_for(parts, options)
        self._address = (parts.hostname or "", parts.port or (5671 if self._tls else 5672))
        self._by_certificate = parts.username is None and bool(options.get("client_certificate"))
        self.place = "{}:{}".format(*self._address)
        self.spelling = network.spelling(*self._address)
        self.user = unquote(parts.username or "guest")
        self.password = unquote("guest" if parts.password is None else parts.password)
        self.vhost = unquote(parts.path[1:]) or "/"
        heartbeat = parse_qs(parts.query).get("heartbeat", ["60"])[-1]
        if not (heartbeat.isdecimal() and len(heartbeat) < 5):
            raise BrokerError("The heartbeat in the URL must be a number of seconds below 10,000.")
        self._heartbeat = int(heartbeat)
        if len(self.vhost.encode()) > 255:
            raise BrokerError("The name of a virtual host may have at most 255 bytes.")

    def addresses(self) -> set[str]:
        return set() if self._tls else network.resolved(*self._address)

    def identities(self, queue: str, brokers: Iterable[str]) -> frozenset[str]:
        return frozenset(f"amqp {broker} {self.vhost!r} {queue}" for broker in brokers)

    def open(self, deadline: float | None = None) -> AmqpConnection:
        try:
            connected = socket.create_connection(self._address, CONNECT_SECONDS)
            connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._tls:
                connected = self._tls.wrap_socket(connected, server_hostname=self._address[0])
        except OSError as error:
            raise network.unreachable(error, self.place) from error
        wire = AmqpConnection(connected)
        wire.deadline = deadline
        try:
            self._log_in(wire)
        except BrokerError as error:
            wire.drop()
            raise self._explain(error) from error
        return wire

    def _log_in(self, wire: AmqpConnection) -> None:
        wire.write(frame.ProtocolHeader().marshal())
        start = wire.reply()
        server = getattr(start, "server_properties", {})
        wire.cluster_name, wire.version = str(server.get("cluster_name", "")), str(server.get("version", ""))
        login = ("EXTERNAL", "") if self._by_certificate else ("PLAIN", f"\0{self.user}\0{self.password}")
        tune = wire.call(spec.Connection.StartOk(_CLIENT, *login), 0)
        wire.frame_max = tune.frame_max or wire.frame_max
        wire.heartbeat = self._heartbeat
        wire.send(spec.Connection.TuneOk(1, wire.frame_max, wire.heartbeat), 0)
        wire.call(spec.Connection.Open(self.vhost), 0)

    def _explain(self, error: BrokerError) -> BrokerError:
        if isinstance(error, ConnectionLost):
            if "CERTIFICATE" in str(error.__cause__) or "UNKNOWN_CA" in str(error.__cause__):
                return network.unreachable(error.__cause__ or error, self.place)
            return BrokerError(
                f"{self.place} did not complete an AMQP login. RabbitMQ usually takes amqp:// on port 5672 "
                "and amqps:// on 5671, where it may want a client certificate; 15672 is its management page."
            )
        if isinstance(error, Closed) and error.code == ACCESS_REFUSED:
            return BrokerError("RabbitMQ refused the user name or password. Correct them in the URL.")
        if isinstance(error, Closed) and error.code == _NOT_ALLOWED and "not found" in error.text:
            return BrokerError(
                f"RabbitMQ has no virtual host “{self.vhost}”. Correct the URL's path, which names it."
            )
        if isinstance(error, Closed) and error.code == _NOT_ALLOWED and "refused" in error.text:
            return BrokerError(
                f"The user “{self.user}” has no access to the virtual host “{self.vhost}”. Grant it with "
                "rabbitmqctl set_permissions."
            )
        return error


def look(wire: AmqpConnection, queue: str) -> Any:
    """Return the queue's `message_count` and `consumer_count`. It creates nothing."""
    if not 0 < len(queue.encode(errors="replace")) <= 255:
        raise Missing("The name of a RabbitMQ queue has between 1 and 255 bytes.", "queue")
    try:
        return wire.call(spec.Queue.Declare(queue=queue, passive=True))
    except Closed as error:
        if error.code == NOT_FOUND and "no queue" in error.text:
            raise Missing(
                f"RabbitMQ has no queue “{queue}” in this virtual host. Check the name and the URL's path.",
                "queue",
            ) from error
        raise permitted(error) from error


def permitted(error: Closed, advice: str = "") -> BrokerError:
    """Report a refusal of access in the broker's words, which name the permission, the resource and the user."""
    if error.code != ACCESS_REFUSED:
        return error
    return BrokerError(f"A permission is missing: {error.text.removeprefix('ACCESS_REFUSED - ')}.{advice}")
