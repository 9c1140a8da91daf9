"""A service that pushes its dead letters to our API, and takes each requeue as a POST to its own URL."""

import http.client
import re
import socket
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, suppress
from urllib.parse import quote, unquote

from dlq.brokers import network
from dlq.brokers.base import CONNECT_SECONDS, SEND_SECONDS, Broker, BrokerError, Outgoing, Result, Sender
from dlq.brokers.monitor import Destination, Evidence, Monitor, Progress, Sends
from dlq.conventions.values import text
from dlq.wire.message import ATTEMPT_HEADER
from dlq.wire.options import Option

ANSWER_SECONDS = SEND_SECONDS - 2
# How long a service that is declared idempotent is taken to remember a key.
KEY_SECONDS = 24 * 3600
AUTHORIZATION = Option(
    "authorization", "Authorization header", "Sent with each requeue, such as: Bearer TOKEN.", secret=True
)
_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]+")
# These describe one connection or one request, or would turn the POST into something else.
_NOT_FORWARDED = {
    *("host", "content-length", "connection", "keep-alive", "transfer-encoding", "te", "trailer", "upgrade"),
    *("expect", "proxy-authorization", "proxy-authenticate", "proxy-connection", "http2-settings"),
    *("x-http-method-override", "x-http-method", "x-method-override", "x-original-url", "x-rewrite-url"),
}


class HTTP(Broker):
    label = "HTTP"
    example_url = "https://orders.example.com/retry"
    queue_label = "Queue (optional)"
    collecting_note = "Nothing is collected: your service posts its failures to the API."
    known_options = (AUTHORIZATION, *network.TLS_OPTIONS)
    pushed = True
    batch_size = 8

    def __init__(self, url: str, queue: str, options: Mapping[str, str]) -> None:
        super().__init__(url, queue, options)
        parts = network.parse(url, self.example_url)
        self._tls = network.tls_for(parts, options)
        self._address = (parts.hostname or "", parts.port or (443 if self._tls else 80))
        self._place = "{}:{}".format(*self._address)
        target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        self._target = quote(target, safe="%/?&=:@!$'()*+,;[]")
        self._authorization = options.get(AUTHORIZATION.name, "").strip()
        if _CONTROL.search(self._authorization):
            raise BrokerError("The Authorization header must be one line.", AUTHORIZATION.name)
        if parts.username is not None and not self._authorization:
            self._authorization = network.basic_login(unquote(parts.username), unquote(parts.password or ""))

    def check(self) -> None:
        """Check nothing beyond the URL: a service that is down is the very one whose failures are wanted."""

    def sender(self) -> Sender:
        return PostSender(self)

    def monitor(self) -> Monitor:
        return ServiceMonitor(self)

    def deduplicates(self, destination: str, idempotent: bool) -> float:
        return KEY_SECONDS if idempotent else 0

    def connect(self) -> http.client.HTTPConnection:
        connection = (
            http.client.HTTPSConnection(*self._address, timeout=CONNECT_SECONDS, context=self._tls)
            if self._tls
            else http.client.HTTPConnection(*self._address, timeout=CONNECT_SECONDS)
        )
        try:
            connection.connect()
        except OSError as error:
            connection.close()
            raise network.unreachable(error, self._place) from error
        return connection

    def post(self, connection: http.client.HTTPConnection, outgoing: Outgoing) -> int:
        body = outgoing.message.body or b""
        connection.putrequest("POST", self._target, skip_accept_encoding=True)
        for name, value in self._headers(outgoing):
            connection.putheader(name, _CONTROL.sub(" ", value).strip().encode(errors="replace"))
        connection.putheader("Content-Length", str(len(body)))
        # A service may answer, and hang up, before it has read a large body.
        with suppress(BrokenPipeError, ConnectionResetError):
            connection.endheaders(body)
        with connection.getresponse() as answer:
            return answer.status

    def _headers(self, outgoing: Outgoing) -> list[tuple[str, str]]:
        message = outgoing.message
        ours = {ATTEMPT_HEADER: outgoing.attempt, "Idempotency-Key": outgoing.attempt, "Connection": "close"}
        if self._authorization:
            ours["Authorization"] = self._authorization
        theirs = [(header.name, text(header)) for header in message.headers if _NAME.fullmatch(header.name)]
        per_hop = ",".join(value for name, value in theirs if name.lower() == "connection").split(",")
        left_out = _NOT_FORWARDED | {name.strip().lower() for name in (*ours, *per_hop)}
        kept = [(name, value) for name, value in theirs if name.lower() not in left_out]
        defaults = {
            "Content-Type": str(message.properties.get("content_type") or "application/octet-stream"),
            "User-Agent": "dlq-triage",
        }
        present = {name.lower() for name, _ in kept}
        return [*kept, *(pair for pair in defaults.items() if pair[0].lower() not in present), *ours.items()]


class ServiceMonitor(Monitor):
    def __init__(self, service: HTTP) -> None:
        self._service = service

    def inspect(self, destination: str) -> Destination:
        try:
            self._service.connect().close()
        except BrokerError as error:
            return Destination(warnings=(str(error),))
        return Destination()

    def progress(self, destination: str, sends: Sends) -> Progress:
        """Report all as consumed, since the service has answered each request before it counts as sent."""
        sends.take_count()
        return Progress(Evidence.ANSWERS)


class PostSender(Sender):
    """Each POST has a connection of its own: on a reused one, a stale socket looks like a lost answer."""

    def __init__(self, service: HTTP) -> None:
        self._service = service
        self._threads = ThreadPoolExecutor(service.batch_size)

    def send(self, batch: Sequence[Outgoing]) -> list[Result]:
        deadline = time.monotonic() + ANSWER_SECONDS
        sockets: list[socket.socket] = []
        posts = [self._threads.submit(self._post, outgoing, deadline, sockets) for outgoing in batch]
        # A socket's time-out starts again with each byte, so a trickling answer has to be cut off.
        if wait(posts, ANSWER_SECONDS).not_done:
            for each in sockets:
                with suppress(OSError):
                    socket.socket.shutdown(each, socket.SHUT_RDWR)
            wait(posts, 1)
        # What is still running has not connected yet, and will see that its time is up.
        late = Result("unknown", "The service did not answer in time.")
        return [post.result() if post.done() else late for post in posts]

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _post(self, outgoing: Outgoing, deadline: float, sockets: list[socket.socket]) -> Result:
        try:
            connection = self._service.connect()
        except BrokerError as error:
            return Result("refused", str(error))
        with closing(connection):
            sockets.append(connection.sock)
            if (left := deadline - time.monotonic()) < ANSWER_SECONDS / 10:
                return Result("refused", "Not sent: earlier requests took too long.", harmless=True)
            connection.sock.settimeout(left)
            try:
                return _outcome(self._service.post(connection, outgoing))
            except (OSError, http.client.HTTPException):
                late = time.monotonic() >= deadline
                return Result("unknown", f"The service {'did not answer in time' if late else 'hung up'}.")


def _outcome(status: int) -> Result:
    """Turn an answer's status into a result. Its own words are left out: they may quote the payload."""
    if 200 <= status < 300:
        return Result("sent")
    reason = f"The service answered {status} {http.client.responses.get(status, '')}".strip() + "."
    if status == http.client.SEE_OTHER:
        return Result(
            "unknown", f"{reason} A 303 usually means that the request was carried out. Check at the service."
        )
    if 300 <= status < 400:
        return Result("refused", f"{reason} Redirects are not followed: correct the source's URL.")
    return Result("refused" if 400 <= status < 500 else "unknown", reason)
