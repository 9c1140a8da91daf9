"""Requeueing to a stream, under the subject that the message had."""

import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

import msgspec
from msgspec import Struct
from nats.aio.msg import Msg

from dlq.brokers.base import CONNECT_SECONDS, SEND_SECONDS, BrokerError, Outgoing, Result, Sender
from dlq.brokers.nats import api
from dlq.brokers.nats.api import Problem, StreamConfig
from dlq.brokers.nats.link import Link, Repeatable, Request, status_of
from dlq.conventions.nats import MESSAGE_ID, ORIGINAL_ID, OUR_ID, SUBJECT
from dlq.wire.message import ATTEMPT_HEADER, Message

# These told the server what to do with the first publish. Again, they would refuse this one or purge others.
_INSTRUCTIONS = ("nats-expected-", "nats-rollup", "nats-batch-", "nats-schedule", "nats-stream-source")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_SUBJECT = re.compile(r"(?:(?![*>](?:\.|\Z))[^\s.]+(?:\.(?!\Z)|\Z))+")
# Errors by which the stream says that it has not stored the message: too large, full, too busy, and so on.
_ABOUT_MESSAGE = (10054, 10097)
_ABOUT_STREAM = (10002, 10023, 10109, 10167)
_FULL = re.compile(r"maximum (messages|bytes).* exceeded")
_MOST_SEARCHED = 20_000


class Acknowledgement(Struct):
    stream: str = ""
    seq: int = 0
    error: Problem | None = None


class NATSSender(Sender):
    def __init__(self, link: Link, own_stream: str) -> None:
        self._link, self._own_stream = link, own_stream

    def mark(self, batch: Sequence[Outgoing]) -> str:
        ends = {}
        for name in {each.destination for each in batch}:
            try:
                ends[name] = api.stream(self._link, name).state.last_seq
            except BrokerError as error:
                if error.field != "queue":
                    break
        return msgspec.json.encode(ends).decode() if ends else ""

    def send(self, batch: Sequence[Outgoing]) -> list[Result]:
        deadline = time.monotonic() + SEND_SECONDS - CONNECT_SECONDS
        results: dict[int, Result] = {}
        for name in dict.fromkeys(each.destination for each in batch):
            there = {place: each for place, each in enumerate(batch) if each.destination == name}
            results |= self._send_to(name, there, deadline)
        return [results[place] for place in range(len(batch))]

    def close(self) -> None:
        self._link.close()

    def _send_to(self, name: str, batch: Mapping[int, Outgoing], deadline: float) -> dict[int, Result]:
        try:
            if name == self._own_stream:
                raise BrokerError(
                    f"Nothing can be given back to {name}: collecting took no message from its stream.",
                    "queue",
                )
            _require_time(deadline - CONNECT_SECONDS)
            config, most = usable(api.stream(self._link, name).config), self._link.open()
            _require_time(deadline - 2)
        except BrokerError as error:
            return dict.fromkeys(batch, Result("refused", str(error), harmless=error.field == "queue"))
        results, requests = {}, {}
        for place, outgoing in batch.items():
            try:
                requests[place] = _request(config, outgoing, most)
            except BrokerError as error:
                results[place] = Result("refused", str(error), harmless=True)
        published = self._publish(name, list(requests.values()), deadline) if requests else []
        return results | dict(zip(requests, published, strict=True))

    def _publish(self, stream: str, requests: list[Request], deadline: float) -> list[Result]:
        results: dict[int, Result] = {}

        def take(place: int, answer: Msg) -> bool:
            if result := _result(stream, answer):
                results.setdefault(place, result)
            return len(results) == len(requests)

        with suppress(BrokerError):
            self._link.exchange(requests, take, max(deadline - time.monotonic(), 0.1))
        for place, request in enumerate(requests):
            if request.subject.lower() in self._link.denied:
                results.setdefault(place, Result("refused", str(self._link.no_answer([request]))))
        unanswered = Result("unknown", "NATS did not confirm the message.")
        return [results.get(place, unanswered) for place in range(len(requests))]


def _require_time(deadline: float) -> None:
    if time.monotonic() > deadline:
        raise BrokerError("NATS was too slow to answer, so the message was not sent.")


def usable(config: StreamConfig) -> StreamConfig:
    """Return a stream's settings, unless nothing can be requeued to it."""
    if not config.subjects:
        raise BrokerError(
            f"{config.name} only mirrors other streams. Requeue to the stream that it mirrors.", "queue"
        )
    if config.no_ack:
        raise BrokerError(
            f"{config.name} has no_ack set, so nobody could tell whether a requeued message arrived.", "queue"
        )
    return config


def subject_for(config: StreamConfig, message: Message) -> str:
    """Return the message's own subject if the stream takes it, or else the stream's only subject."""
    own = str(message.properties.get(SUBJECT, ""))
    subject = own if _SUBJECT.fullmatch(own) and config.takes(own) else " ".join(config.subjects)
    if not _SUBJECT.fullmatch(subject):
        whose = f"the subject {own}" if own else "a message without a subject"
        raise BrokerError(
            f"{config.name} does not accept {whose}, and has no single subject to use instead. Choose another stream."
        )
    if (change := config.subject_transform) and subject == own and api.matches(change.src or ">", own):
        raise BrokerError(f"{config.name} rewrites subjects, and would rewrite {own} a second time.")
    return subject


def _request(config: StreamConfig, outgoing: Outgoing, most_bytes: int) -> Request:
    message = outgoing.message
    headers = []
    for header in message.headers:
        value = (header.value or b"").decode(errors="replace")
        if (
            not _HEADER_NAME.fullmatch(header.name)
            or value.encode() != (header.value or b"")
            or {*"\r\n"} & {*value}
        ):
            raise BrokerError(
                f"NATS cannot carry the header {header.name!r}: it needs a plain name and one line of text. "
                "Edit or remove it."
            )
        if header.name == MESSAGE_ID and not value.startswith(OUR_ID):
            headers.append((ORIGINAL_ID, value))
        elif header.name != MESSAGE_ID and not header.name.lower().startswith(_INSTRUCTIONS):
            headers.append((header.name, value))
    # Under its first id, the stream would confirm the message and drop it as a duplicate.
    # Nats-Expected-Stream is not added: it is stored with the message, and would stop the stream's mirrors.
    headers += [(MESSAGE_ID, OUR_ID + outgoing.attempt), (ATTEMPT_HEADER, outgoing.attempt)]
    size = (
        len(message.body or b"")
        + len("NATS/1.0\r\n\r\n")
        + sum(len(f"{a}: {b}\r\n".encode()) for a, b in headers)
    )
    if size > most_bytes:  # The server would close the connection.
        raise BrokerError(
            f"The message has {size:,} bytes with its headers, and NATS takes at most {most_bytes:,}."
        )
    return Request(subject_for(config, message), message.body or b"", Repeatable(headers))


def _result(stream: str, answer: Msg) -> Result | None:
    """Return None for an answer that is not the stream's: any subscriber of the subject may reply."""
    if status_of(answer) == "503":
        return Result("refused", f"{stream} is not available.")
    try:
        ack = msgspec.json.decode(answer.data, type=Acknowledgement)
    except (ValueError, RecursionError):
        return None
    if ack.error and ack.stream:
        code, reason = ack.error.err_code, f"{stream} answered: {ack.error.description}."
        refused = code in (*_ABOUT_MESSAGE, *_ABOUT_STREAM) or _FULL.search(reason)
        return Result("refused" if refused else "unknown", reason, harmless=code in _ABOUT_MESSAGE)
    return Result("sent", "", str(ack.seq)) if ack.stream == stream and ack.seq else None


def find(link: Link, mark: str, attempts: Sequence[str]) -> dict[str, str]:
    """Look for attempts among the messages that each stream has stored since the mark."""
    found: dict[str, str] = {}
    wanted = {attempt.encode() for attempt in attempts}
    for name, end in msgspec.json.decode(mark or "{}", type=dict[str, int]).items():
        numbers = range(end + 1, min(api.stream(link, name).state.last_seq, end + _MOST_SEARCHED) + 1)
        for stored in filter(None, api.messages(link, [(name, number) for number in numbers])):
            ours = (header.value for header in stored.headers if header.name == ATTEMPT_HEADER)
            found |= {value.decode(): str(stored.seq) for value in ours if value and value in wanted}
            if len(found) == len(wanted):
                return found
    return found
