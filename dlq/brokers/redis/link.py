"""One Redis connection, below redis-py's client: that retries commands, and reads fields into a dict."""

import math
import os
import re
import socket
import ssl
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import parse_qs, unquote

import redis

from dlq.brokers import network
from dlq.brokers.base import CONNECT_SECONDS, BrokerError

EXAMPLE_URL = "redis://:password@redis:6379/0"
Command = Sequence[str | bytes | int]


class Rejected(BrokerError):
    """Redis answered with an error, so the command changed nothing."""


class NotAllowed(Rejected):
    """The user's ACL forbids the command or its key."""


class _SecureConnection(redis.Connection):
    """redis-py's own takes a client key only as a file."""

    tls: ssl.SSLContext

    def _connect(self) -> socket.socket:
        plain = super()._connect()  # type: ignore[no-untyped-call]
        return self.tls.wrap_socket(plain, server_hostname=self.host)


class Endpoint:
    default_port = 6379

    def __init__(self, url: str, options: Mapping[str, str]) -> None:
        parts = network.parse(url, EXAMPLE_URL, needs_host=False)
        self.tls = network.tls_for(parts, options)
        self.host, self.port = parts.hostname, parts.port or self.default_port
        self._path = unquote(parts.path)
        in_path = self._path[1:] if self.host else ""
        database = parse_qs(parts.query).get("db", [in_path or "0"])[-1]
        is_socket = len(self._path) > 1 and not self.tls
        if not (database.isdecimal() and len(database) < 9 and (self.host or is_socket)):
            raise BrokerError(f"The URL should look like {EXAMPLE_URL} or redis:///path/to/socket?db=0.")
        self.place = f"{self.host}:{self.port}" if self.host else self._path
        self.spelling = network.spelling(self.host, self.port) if self.host else os.path.normpath(self._path)
        self.user = unquote(parts.username or "")
        self._settings: dict[str, Any] = {
            "db": int(database),
            "username": self.user or None,
            "password": unquote(parts.password or "") or None,
            "socket_timeout": CONNECT_SECONDS,
            "socket_connect_timeout": CONNECT_SECONDS,
            "encoding_errors": "replace",
            "protocol": 2,
        }

    def identities(self, key: str, servers: Iterable[str]) -> frozenset[str]:
        return frozenset(f"redis {server} {self._settings['db']} {key}" for server in servers)

    def addresses(self) -> set[str]:
        return network.resolved(self.host, self.port) if self.host and not self.tls else set()

    def names(self, link: "Link") -> set[str]:
        """Return the server's addresses and, where we may ask for it, the id of its process."""
        names = self.addresses()
        with suppress(Rejected):
            lines = link.call("INFO", "server").decode(errors="replace").splitlines()
            # Some proxies and hosted services give no real id.
            names.update(line for line in lines if re.fullmatch(r"run_id:(?!0+$)[0-9a-f]{40}", line))
        return names

    def open(self) -> "Link":
        return Link(self.connection((self.host, self.port) if self.host else (self._path,)), self.place)

    def connection(self, address: tuple[Any, ...], **changes: Any) -> Any:
        """Return a connection, not yet open, to this address with the URL's login."""
        over_tcp = _SecureConnection if self.tls else redis.Connection
        kind: Any = over_tcp if self.host else redis.UnixDomainSocketConnection
        connection = kind(*address, **self._settings | changes)
        connection.tls = self.tls
        return connection


class Link:
    """Connects on first use, and again after a failure. It never repeats a command."""

    def __init__(self, connection: Any, place: str, refused_login: BrokerError | None = None) -> None:
        self._connection = connection
        self._place = place
        self._refused_login = refused_login
        self.scan_cut_short = False  # whether any scan has run out of time

    def call(self, *command: str | bytes | int, blocks: float = 0) -> Any:
        """Return a command's answer. `blocks` is the seconds for which it asks Redis to wait."""
        with self._plain_words():
            self._connection.send_command(*command)
            if blocks:
                self._connection.can_read(blocks)
            return self._connection.read_response()

    def pipeline(self, commands: Sequence[Command], deadline: float) -> Iterator[Any]:
        """Yield each command's answer, or its `Rejected`, as it arrives."""
        with self._plain_words():
            self._connection.send_packed_command(self._connection.pack_commands(commands))
            for _ in commands:
                if time.monotonic() > deadline:
                    raise redis.TimeoutError
                try:
                    yield self._connection.read_response()
                except redis.ResponseError as error:
                    yield _rejected(error)

    def calls(self, commands: Sequence[Command]) -> list[Any]:
        """Return the answers to commands that are sent together. If Redis rejects any, raise that."""
        answers = list(self.pipeline(commands, math.inf))
        if rejected := next((answer for answer in answers if isinstance(answer, Rejected)), None):
            raise rejected
        return answers

    def kind(self, key: str) -> str:
        """Return the key's type: "stream", "list", "none" and so on."""
        return str(self.call("TYPE", key).decode())

    def scan(self, *filters: str, seconds: float = CONNECT_SECONDS / 2) -> Iterator[str]:
        """List key names, for as long as a person would wait."""
        cursor, give_up = b"0", time.monotonic() + seconds
        while time.monotonic() < give_up:
            cursor, keys = self.call("SCAN", cursor, "COUNT", 5000, *filters)
            yield from (key.decode(errors="replace") for key in keys)
            if cursor == b"0":
                return
        self.scan_cut_short = True

    def deposed(self) -> bool:
        """Say whether another server has become the master, so that what was just written may be lost."""
        return False

    def close(self) -> None:
        self._connection.disconnect()

    @contextmanager
    def _plain_words(self) -> Iterator[None]:
        try:
            yield
        except redis.ResponseError as error:
            raise _rejected(error) from error
        except (redis.RedisError, OSError) as error:
            self.close()
            raise self._explain(error) from error

    def _explain(self, error: Exception) -> BrokerError:
        if isinstance(error, redis.AuthenticationError):
            return self._refused_login or BrokerError(
                "Redis refused the user name or password, or needs one. Correct the URL."
            )
        if isinstance(error, redis.InvalidResponse):
            return BrokerError(f"{self._place} does not answer as Redis does. Check the port.")
        if isinstance(error, redis.TimeoutError):
            return network.unreachable(TimeoutError(), self._place)
        return network.unreachable(error.__context__ or error, self._place)


def _rejected(error: redis.ResponseError) -> Rejected:
    # The rest of this answer would quote the command's arguments, and so a payload.
    words = str(error).partition(", with args")[0]
    if isinstance(error, redis.exceptions.NoPermissionError):
        return NotAllowed(f"A permission is missing: {words}")
    return Rejected(f"Redis answered: {words}")


def missing(name: str) -> str:
    return f"Redis has no stream or Celery queue “{name}” in this database."


def pairs(flat: Sequence[Any]) -> list[tuple[Any, Any]]:
    return list(zip(flat[::2], flat[1::2], strict=True))
