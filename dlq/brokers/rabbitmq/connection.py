"""One AMQP connection with one channel, on a blocking socket.

pika encodes and decodes the methods. Its connections are not used, because they decode every message's
headers, which changes some and drops the connection on others.
"""

import socket
import struct
import time
from collections import deque
from contextlib import suppress
from typing import Any

from pika import frame, spec

from dlq.brokers.base import CONNECT_SECONDS, BrokerError

CHANNEL = 1
FRAME_OVERHEAD = 8
NOT_FOUND, ACCESS_REFUSED, PRECONDITION_FAILED = 404, 403, 406

_FRAME = struct.Struct(">BHI")
_CONTENT_HEADER = struct.Struct(">HHQ")
_METHOD, _HEADER, _BODY, _HEARTBEAT = 1, 2, 3, 8
_END = b"\xce"
_WITH_CONTENT = {spec.Basic.Deliver.INDEX.to_bytes(4), spec.Basic.Return.INDEX.to_bytes(4)}
_PUBLISH = spec.Basic.Publish.INDEX.to_bytes(4) + b"\0\0"
_MANDATORY = b"\1"
_CHUNK = 2**18


class ConnectionLost(BrokerError):
    """The connection is gone. `__cause__` is the socket's error, if there was one."""


class Closed(BrokerError):
    """The broker closed the channel or the connection, and said why."""

    def __init__(self, code: int, text: str) -> None:
        super().__init__(f"RabbitMQ answered: {text}")
        self.code = code
        self.text = text


class AmqpConnection:
    def __init__(self, connected: socket.socket) -> None:
        self.frame_max = 2**17
        self.heartbeat = 0
        self.cluster_name = self.version = ""
        self.blocked = ""  # why the broker has stopped reading, during a memory or disk alarm
        self.confirming = False  # whether the present channel is in confirm mode
        self.deadline: float | None = None  # cuts every wait short, on the monotonic clock
        self.methods: deque[Any] = deque()
        self.contents: deque[tuple[bytes, bytes, bytes]] = deque()  # method, properties, body
        self.content_bytes = 0
        self._socket = connected
        self._channel_open = False
        self._unread = b""
        self._method = self._properties = b""
        self._body: list[bytes] = []
        self._awaited = 0
        self._read_at = self._written_at = time.monotonic()

    def call(self, method: Any, channel: int = CHANNEL) -> Any:
        """Send a method and return its answer. A channel that the broker closed is opened again first."""
        if channel and not self._channel_open:
            self.methods.clear()
            self.send(spec.Channel.Open())
            self.reply()
            self._channel_open = True
        self.send(method, channel)
        return self.reply()

    def reply(self) -> Any:
        give_up = time.monotonic() + self._allowed(CONNECT_SECONDS)
        while not self.methods:
            if (left := give_up - time.monotonic()) <= 0:
                raise ConnectionLost("RabbitMQ did not answer in time.") from TimeoutError()
            self.read_once(left)
        return self.methods.popleft()

    def send(self, method: Any, channel: int = CHANNEL) -> None:
        self.write(frame.Method(channel, method).marshal())

    def write(self, data: bytes, seconds: float = CONNECT_SECONDS) -> None:
        rest = memoryview(data)
        try:
            while rest:
                if (allowed := self._allowed(seconds)) <= 0:
                    raise TimeoutError
                self._socket.settimeout(allowed)
                rest = rest[self._socket.send(rest[:_CHUNK]) :]
        except OSError as error:
            raise ConnectionLost("The connection to RabbitMQ was lost.") from error
        self._written_at = time.monotonic()

    def publication(self, address: bytes, properties: bytes, body: bytes) -> list[bytes]:
        """Return the frames of one mandatory publish. `address` is the encoded exchange and routing key."""
        frames = [
            _frame(_METHOD, _PUBLISH + address + _MANDATORY),
            _frame(_HEADER, _CONTENT_HEADER.pack(spec.Basic.INDEX, 0, len(body)) + properties),
        ]
        step = self.frame_max - FRAME_OVERHEAD
        for start in range(0, len(body), step):
            frames.append(_frame(_BODY, body[start : start + step]))
        return frames

    def fits(self, properties: bytes) -> bool:
        return len(properties) + _CONTENT_HEADER.size + FRAME_OVERHEAD <= self.frame_max

    def read_once(self, seconds: float) -> bool:
        """Read once, into `methods` and `contents`. False if nothing came within `seconds`."""
        self.send_heartbeat_if_due()
        try:
            self._socket.settimeout(max(min(seconds, self.heartbeat / 2 or seconds), 0.001))
            data = self._socket.recv(_CHUNK)
        except TimeoutError:
            if self.heartbeat and time.monotonic() - self._read_at > 2 * self.heartbeat:
                raise ConnectionLost("RabbitMQ has stopped answering.") from None
            return False
        except OSError as error:
            raise ConnectionLost("The connection to RabbitMQ was lost.") from error
        if not data:
            raise ConnectionLost("RabbitMQ closed the connection.")
        self._read_at = time.monotonic()
        self._take_frames(self._unread + data)
        return True

    def send_heartbeat_if_due(self) -> None:
        if self.heartbeat and time.monotonic() - self._written_at > self.heartbeat / 4:
            self.write(frame.Heartbeat().marshal())

    def close(self) -> None:
        # Waiting for the answer makes sure that the broker has read the last acknowledgement.
        self.deadline = time.monotonic() + 1
        with suppress(BrokerError):
            self.send(spec.Connection.Close(200, "Goodbye", 0, 0), 0)
            while not isinstance(self.reply(), spec.Connection.CloseOk):
                self.contents.clear()
        self.drop()

    def drop(self) -> None:
        self._socket.close()

    def _allowed(self, seconds: float) -> float:
        return seconds if self.deadline is None else min(seconds, self.deadline - time.monotonic())

    def _take_frames(self, data: bytes) -> None:
        at, size = 0, len(data)
        try:
            while size - at >= _FRAME.size:
                kind, _, length = _FRAME.unpack_from(data, at)
                # Headers come in one frame, however large another protocol's publisher made them.
                too_long = length > self.frame_max * 8 and kind != _HEADER
                if too_long or kind not in (_METHOD, _HEADER, _BODY, _HEARTBEAT):
                    raise ConnectionLost("The server does not speak AMQP 0-9-1. Check the port.")
                start = at + _FRAME.size
                if start + length >= size:
                    break
                at = start + length + 1
                self._take(kind, data[start : at - 1])
        finally:
            self._unread = data[at:]

    def _take(self, kind: int, payload: bytes) -> None:
        if kind == _BODY:
            self._body.append(payload)
            self._awaited -= len(payload)
        elif kind == _HEADER:
            self._awaited = _CONTENT_HEADER.unpack_from(payload)[2]
            self._properties = payload[_CONTENT_HEADER.size :]
        else:
            if payload[:4] in _WITH_CONTENT:
                self._method = payload
            elif kind == _METHOD:
                self._take_method(payload)
            return
        if not self._awaited:
            body = b"".join(self._body)
            self._body.clear()
            self.contents.append((self._method, self._properties, body))
            self.content_bytes += len(body) + len(self._properties)

    def _take_method(self, payload: bytes) -> None:
        try:
            method = spec.methods[int.from_bytes(payload[:4])]().decode(payload, 4)
        except (LookupError, struct.error) as error:
            raise ConnectionLost("The server does not speak AMQP 0-9-1. Check the port.") from error
        match method:
            case spec.Channel.Close():
                self._channel_open = self.confirming = False
                self.send(spec.Channel.CloseOk())
                raise Closed(method.reply_code, str(method.reply_text))
            case spec.Connection.Close():
                with suppress(ConnectionLost):
                    self.send(spec.Connection.CloseOk(), 0)
                self.drop()
                raise Closed(method.reply_code, str(method.reply_text))
            case spec.Basic.Cancel():
                raise ConnectionLost(
                    "RabbitMQ stopped delivering: the queue was deleted, or its node is down."
                )
            case spec.Connection.Blocked() | spec.Connection.Unblocked():
                self.blocked = str(getattr(method, "reason", ""))
            case _:
                self.methods.append(method)


def _frame(kind: int, payload: bytes) -> bytes:
    return _FRAME.pack(kind, CHANNEL, len(payload)) + payload + _END
