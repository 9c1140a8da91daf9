"""A blocking AMQP 1.0 connection: Qpid Proton's protocol engine over a socket of our own.

Proton's own blocking client decodes each message, waits for each send in turn, and has TLS only if OpenSSL's
headers were there when it was compiled. The engine does no I/O, so it can never reconnect or send again.
"""

import math
import socket
import ssl
import time
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

import proton

from dlq.brokers import network
from dlq.brokers.base import CONNECT_SECONDS, BrokerError

EXAMPLE_URL = "amqp1://user:password@artemis:5672"
ANSWER_SECONDS = 2 * CONNECT_SECONDS
_FRAME_BYTES = 2**17
_PAUSE_SECONDS = 1  # the longest wait between two chances to send a heartbeat


class NotAllowed(BrokerError):
    """The login lacks a permission."""


class Endpoint:
    def __init__(self, url: str, options: Mapping[str, str]) -> None:
        parts = network.parse(url, EXAMPLE_URL)
        if parts.path.strip("/") or parts.query:
            raise BrokerError(f"The URL should look like {EXAMPLE_URL}, with nothing after the port.")
        self.tls = network.tls_for(parts, options)
        self.host, self.port = parts.hostname or "", parts.port or (5671 if self.tls else 5672)
        self.user, self.password = unquote(parts.username or ""), unquote(parts.password or "")
        self.place = network.spelling(self.host, self.port)

    def open(self) -> socket.socket:
        try:
            plain = socket.create_connection((self.host, self.port), CONNECT_SECONDS)
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return self.tls.wrap_socket(plain, server_hostname=self.host) if self.tls else plain
        except OSError as error:
            raise network.unreachable(error, self.place) from None


class Connection:
    """Used by one thread. Methods raise only `BrokerError`."""

    def __init__(self, endpoint: Endpoint, deadline: float = math.inf) -> None:
        self.place = endpoint.place
        self.deadline = deadline  # No wait goes on past this `time.monotonic()`.
        self._senders: dict[str, Any] = {}
        self._socket = endpoint.open()
        self._connection, self._transport = proton.Connection(), proton.Transport()
        self._connection.container, self._connection.hostname = f"dlq-triage-{uuid.uuid4()}", endpoint.host
        self._transport.max_frame_size = _FRAME_BYTES
        sasl = self._transport.sasl()
        sasl.allow_insecure_mechs = True  # TLS is in the socket, where the engine cannot see it.
        if endpoint.user:
            self._connection.user, self._connection.password = endpoint.user, endpoint.password
        sasl.allowed_mechs("PLAIN" if endpoint.user else "EXTERNAL ANONYMOUS")
        self._transport.bind(self._connection)
        self._connection.open()
        self._session = self._connection.session()
        self._session.open()
        try:
            self.expect(lambda: self._session.state & proton.Endpoint.REMOTE_ACTIVE)
        except BrokerError:
            self._socket.close()
            raise

    def receiver(self, address: str | None, browse: bool = False, selector: str = "") -> Any:
        """Attach to a queue, or to a temporary one. With a session of its own, it holds up no other link."""
        session = self._connection.session()
        session.open()
        link: Any = session.receiver(str(uuid.uuid4()))
        link.source.address, link.source.dynamic = address, not address
        if browse:
            link.source.distribution_mode = proton.Terminus.DIST_MODE_COPY
        if selector:
            name = proton.symbol("apache.org:selector-filter:string")
            link.source.filter.put_object({proton.symbol("selector"): proton.Described(name, selector)})
        return self._attach(link, address or "a temporary queue")

    def sender(self, address: str, capability: str = "") -> Any:
        """Return the link to an address, which is attached if there is none yet or the broker has closed it."""
        link = self._senders.get(address)
        if link is None or link.state & proton.Endpoint.REMOTE_CLOSED:
            link = self._session.sender(str(uuid.uuid4()))
            link.target.address = address
            if capability:
                link.target.capabilities.put_symbol(capability)
            self._senders[address] = self._attach(link, address)
        return link

    def wait(self, done: Callable[[], object], seconds: float) -> bool:
        """Talk to the broker until `done` holds or the time is up, and say whether it holds."""
        deadline = min(time.monotonic() + seconds, self.deadline)
        self.flush()
        while not done():
            self._read(min(deadline - time.monotonic(), _PAUSE_SECONDS))
            self.flush()
            if time.monotonic() >= deadline:
                return bool(done())
        return True

    def expect(self, done: Callable[[], object], seconds: float = ANSWER_SECONDS) -> None:
        if not self.wait(done, seconds):
            raise BrokerError(
                f"{self.place} did not answer in time. Check that this port speaks AMQP, and whether it needs TLS."
            )

    def flush(self) -> None:
        self._transport.tick(time.monotonic())
        deadline = min(time.monotonic() + ANSWER_SECONDS, self.deadline)
        try:
            while (size := self._transport.pending()) > 0:
                self._socket.settimeout(max(deadline - time.monotonic(), 0.001))
                self._transport.pop(self._socket.send(self._transport.peek(size) or b""))
        except OSError as error:
            raise network.unreachable(error, self.place) from None

    def check(self, link: Any, name: str) -> None:
        """Raise if the broker has closed this link."""
        if link.state & proton.Endpoint.REMOTE_CLOSED:
            condition = link.remote_condition
            words = (condition and condition.description) or "It gave no reason."
            denied = condition and condition.name == "amqp:unauthorized-access"
            raise (NotAllowed if denied else BrokerError)(f"Artemis refused {name}: {words}", "queue")

    def close(self) -> None:
        """Wait for the broker's answer, by which it has carried out all acknowledgements. It never raises."""
        with suppress(BrokerError):
            self.deadline = time.monotonic() + 1
            self._connection.close()
            self.wait(lambda: self._connection.state & proton.Endpoint.REMOTE_CLOSED, 1)
        self._socket.close()

    def _attach(self, link: Any, name: str) -> Any:
        link.open()
        terminus = link.remote_target if link.is_sender else link.remote_source
        # A refusal is an attach without a terminus, and then a detach.
        self.expect(lambda: link.state & proton.Endpoint.REMOTE_CLOSED or terminus.address)
        self.check(link, name)
        return link

    def _read(self, seconds: float) -> None:
        self._raise_if_ended()
        try:
            self._socket.settimeout(max(seconds, 0))
            data = self._socket.recv(self._transport.capacity())
        except (TimeoutError, BlockingIOError, ssl.SSLWantReadError):
            return
        except OSError as error:
            raise network.unreachable(error, self.place) from None
        if not data:
            raise BrokerError(
                f"{self.place} closed the connection. Check that this port speaks AMQP 1.0, and whether it needs TLS."
            )
        with suppress(proton.TransportException):  # The transport's condition says more.
            self._transport.push(data)

    def _raise_if_ended(self) -> None:
        condition = self._connection.remote_condition or self._transport.condition
        if condition and condition.name == "amqp:unauthorized-access":
            raise BrokerError(f"{self.place} refused the user name or the password. Correct them in the URL.")
        if (
            condition
            or self._transport.capacity() <= 0
            or self._connection.state & proton.Endpoint.REMOTE_CLOSED
        ):
            words = f": {condition.description or condition.name}" if condition else "."
            raise BrokerError(f"The AMQP 1.0 connection to {self.place} has ended{words}")


def has_message(link: Any) -> bool:
    return link.queued > 1 or (link.queued == 1 and not link.current.partial)


def take(link: Any) -> tuple[Any, bytes]:
    """Return the delivery that `has_message` has found, and its bytes."""
    delivery = link.current
    data = link.recv(delivery.pending) or b""
    link.advance()
    return delivery, bytes(data)


def put(link: Any, data: bytes) -> Any:
    """Queue a message on a link, and return its delivery."""
    delivery = link.delivery(uuid.uuid4().hex)
    link.stream(data)
    link.advance()
    return delivery
