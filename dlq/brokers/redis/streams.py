"""Redis Streams: the receiver, turning stream entries into messages and back, and finding sent attempts."""

import math
import time
import zlib
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from dlq.brokers.base import (
    BATCH_BYTES,
    LARGE_FETCH,
    Delivery,
    OtherShares,
    Outgoing,
    Receiver,
    poll_interval,
)
from dlq.brokers.redis import trimming
from dlq.brokers.redis.link import Command, Link, Rejected, pairs
from dlq.brokers.redis.trimming import order as order
from dlq.brokers.survey import Gap
from dlq.conventions.symfony import is_redis_entry
from dlq.conventions.values import text
from dlq.wire.message import ATTEMPT_HEADER, Header, Message
from dlq.wire.options import Option

USUAL_BODIES = ("body", "payload", "data", "message", "value")
OPTIONS = (
    Option(
        "key_field",
        "Key field",
        "Entries with the same value in this field are requeued in order. Default: the field named key.",
        per_source=True,
    ),
    Option(
        "group",
        "Consumer group",
        "The group that reads a dead-letter stream. By default, dlq-triage, or Symfony Messenger's own.",
        per_source=True,
    ),
    Option(
        "collected",
        "Collected stream entries",
        "Whether an entry stays in the dead-letter stream once it is stored here.",
        choices=("keep", "delete"),
        per_source=True,
    ),
)
# Collectors share one name, so that restarts leave no dead consumers behind in the group.
CONSUMER = "collector"
RECLAIM_SECONDS = 30
POLL_SECONDS = 0.1
FIRST_PAGE, MAX_PAGE = 8, 250
_LAST_MILLISECOND = 10**14


class EntryCodec:
    """Turns a stream entry's fields into a message, and a message into the XADD that sends it."""

    def __init__(self, options: Mapping[str, str]) -> None:
        # The option names a stream field, or a path in the wrapper that a stream field holds.
        chosen = options.get("body_field", "")
        holder = chosen.partition(".")[0]
        names = (holder, chosen) if holder in USUAL_BODIES else (chosen, holder)
        self._bodies = [name.encode() for name in (*names, *USUAL_BODIES) if name]
        self._key = (options.get("key_field") or "key").encode()

    def to_message(self, flat: list[bytes]) -> Message:
        names = flat[::2]
        body = next((names.index(name) for name in self._bodies if name in names), None)
        key = names.index(self._key) if self._key in names else None
        return Message(
            None if body is None else flat[2 * body + 1],
            None if key is None else flat[2 * key + 1],
            [_header(name, flat[2 * at + 1]) for at, name in enumerate(names) if at not in (body, key)],
            {"_fields": names, "_body_at": body, "_key_at": key},
        )

    def to_command(self, outgoing: Outgoing) -> Command:
        message = outgoing.message
        parts = {message.properties.get("_body_at"): "body", message.properties.get("_key_at"): "key"}
        unplaced = {"body": (self._bodies[0], message.body), "key": (self._key, message.key)}
        headers = deque(_field(header) for header in message.headers if header.name != ATTEMPT_HEADER)
        fields: list[tuple[bytes, bytes | None]] = []
        # The original order, less the fields that have been stripped.
        for at, name in enumerate(message.properties.get("_fields", ())):
            if at in parts:
                fields.append((name, unplaced.pop(parts[at])[1]))
            elif headers and headers[0][0] == name:
                fields.append(headers.popleft())
        fields += [*unplaced.values(), *headers, (ATTEMPT_HEADER.encode(), outgoing.attempt.encode())]
        flat = [part for name, value in fields if value is not None for part in (name, value)]
        return (b"XADD", outgoing.destination, b"NOMKSTREAM", b"*", *flat)


def _header(name: bytes, value: bytes) -> Header:
    try:
        return Header(name.decode(), value)
    except UnicodeDecodeError:
        return Header(name.decode(errors="replace"), value, raw_name=name)


def _field(header: Header) -> tuple[bytes, bytes]:
    is_typed = header.type.startswith(("amqp:", "json")) and header.type not in ("amqp:S", "amqp:x")
    return header.raw_name or header.name.encode(), text(header).encode() if is_typed else header.value or b""


class StreamReceiver(Receiver):
    fetch_size = LARGE_FETCH

    def __init__(self, link: Link, stream: str, options: Mapping[str, str]) -> None:
        self._link = link
        self._stream = stream
        self._group = options.get("group") or default_group(link, stream)
        self._delete = options.get("collected") == "delete"
        self._codec = EntryCodec(options)
        self._page = FIRST_PAGE
        # The first sweep takes over all that is pending. If its collector lives, identity de-duplicates.
        self._idle = 0
        self._cursor = b"0-0"
        self._sweep_at = 0.0
        self._gaps: list[Gap] = []
        self._end: bytes | None = None  # the last id that our group has read, while nothing follows it
        self._may_block = True
        self._held = 0  # fetched, and not acknowledged yet
        self._held_by_others = 0  # at the last `backlog`
        self._uncounted = (
            False  # whether there were more than it could count, and no fetch has reached the end since
        )
        if (group := self._own_group()) is None:
            trimming.create_group(link, stream, self._group)
        elif group.get(b"entries-read", 0) is None and group[b"last-delivered-id"] == b"0-0":
            self._count_as_read(b"0-0", trimming.removed(link, stream) or 0)

    def fetch(self, limit: int, seconds: float) -> list[Delivery]:
        deliveries: list[Delivery] = []
        size, give_up = 0, time.monotonic() + seconds
        while len(deliveries) < limit and size < BATCH_BYTES:
            count = min(self._page, limit - len(deliveries))
            reclaiming = time.monotonic() >= self._sweep_at
            wait = 0 if deliveries else give_up - time.monotonic()
            entries = self._reclaim(count) if reclaiming else self._read(count, wait)
            if entries:
                sizes = [sum(map(len, flat)) for _, flat in entries]
                size += sum(sizes)
                # Redis pages by count only, so the count follows the sizes that are seen.
                self._page = max(1, min(2 * self._page, MAX_PAGE, BATCH_BYTES // (max(sizes) + 1)))
                deliveries += [self._delivery(position, flat, reclaiming) for position, flat in entries]
            elif not reclaiming and (deliveries or time.monotonic() >= give_up):
                self._uncounted = False
                break
        self._held += len(deliveries)
        return deliveries

    def acknowledge(self, deliveries: Sequence[Delivery]) -> None:
        if positions := [delivery.receipt for delivery in deliveries]:
            self._link.call("XACK", self._stream, self._group, *positions)
            self._held -= len(positions)
            if self._delete:
                self._link.call("XDEL", self._stream, *positions)

    def hold(self, seconds: float) -> None:
        time.sleep(seconds)

    def backlog(self) -> int:
        if (group := self._own_group()) is None:
            self._end, self._held_by_others, self._uncounted = None, 0, False
            return 0
        if b"lag" not in group:
            # Before Redis 7, which added the lag, an entry that is trimmed while pending stays so for good.
            self.unseen_seconds = 2 * RECLAIM_SECONDS
        self._held_by_others = group[b"pending"] - self._held if self._idle and b"lag" in group else 0
        if self._idle and not group[b"pending"]:  # There is nothing to reclaim.
            self._sweep_at = time.monotonic() + RECLAIM_SECONDS
        # Redis before 7, and any after a deletion, gives no lag; then this counts at least some.
        # In Redis 7 it can also include entries that were trimmed unread.
        lag = group.get(b"lag")
        seen = self._unread(group, self._page if lag is None else 1)
        unread = max(seen, lag or 0) if seen else 0
        self._uncounted = lag is None and seen == self._page
        return int(unread + (0 if self._idle else group[b"pending"]))

    def overtaken(self) -> int:
        return int(self._uncounted)

    def other_shares(self) -> OtherShares | None:
        """Count what another collector has read and not stored. If it has died, that waits to be reclaimed."""
        return OtherShares(self._held_by_others, None) if self._held_by_others > 0 else None

    def take_gaps(self) -> list[Gap]:
        gaps, self._gaps = self._gaps, []
        return gaps

    def close(self) -> None:
        self._link.close()

    def _own_group(self) -> dict[bytes, Any] | None:
        found = groups(self._link, self._stream)
        return next((group for group in found if group[b"name"] == self._group.encode()), None)

    def _unread(self, group: dict[bytes, Any], most: int) -> int:
        last = group[b"last-delivered-id"]
        count = len(self._link.call("XRANGE", self._stream, b"(" + last, "+", "COUNT", most))
        self._end = None if count else last
        return count

    def _wait_for_more(self, end: bytes, seconds: float) -> bool:
        """Wait for an entry after `end`, and say whether there may be one.

        The group's own read must not block: it would pass unseen over what is added and trimmed while it waits.
        """
        if self._may_block:
            peek = ("XREAD", "COUNT", 1, "BLOCK", math.ceil(1000 * seconds), "STREAMS", self._stream, end)
            with suppress(Rejected):  # The permission is optional.
                return bool(self._link.call(*peek, blocks=seconds))
            self._may_block = False
        time.sleep(min(seconds, poll_interval(POLL_SECONDS, seconds)))
        return True

    def _read(self, count: int, seconds: float) -> list[Any]:
        if self._end and seconds > 0 and not self._wait_for_more(self._end, seconds):
            return []
        if (group := self._own_group()) and not self._unread(group, 1):
            return []
        read = ("XREADGROUP", "GROUP", self._group, CONSUMER, "COUNT", count, "STREAMS", self._stream, ">")
        before, (answer,) = trimming.position_before(self._link, self._stream, self._group.encode(), read)
        entries = list(answer[0][1]) if answer else []
        if before and entries and (gaps := before.gaps()):
            self._gaps += gaps
            # Redis 7 never counts the trimmed entries as read, and they would be reported again.
            self._count_as_read(entries[-1][0], before.removed + len(entries))
        return entries

    def _count_as_read(self, last: bytes, count: int) -> None:
        with suppress(Rejected):  # The permission is optional.
            self._link.call("XGROUP", "SETID", self._stream, self._group, last, "ENTRIESREAD", count)

    def _reclaim(self, count: int) -> list[Any]:
        claim = (self._stream, self._group, CONSUMER, self._idle, self._cursor, "COUNT", count)
        self._cursor, entries, *trimmed = self._link.call("XAUTOCLAIM", *claim)
        if trimmed and trimmed[0]:
            # The collector that had read them may have stored them before it died.
            self._gaps.append(Gap(self._stream, trimmed[0][0].decode(), None))
        if self._cursor == b"0-0":
            self._idle, self._sweep_at = RECLAIM_SECONDS * 1000, time.monotonic() + RECLAIM_SECONDS / 2
        return [entry for entry in entries if entry and entry[1]]

    def _delivery(self, position: bytes, flat: list[bytes], redelivered: bool) -> Delivery:
        message = self._codec.to_message(flat)
        message.properties["stream_id"] = position.decode()
        # A stream that is made again can repeat ids that the publisher chose.
        identity = f"{position.decode()}:{zlib.crc32(b''.join(flat)):08x}"
        return Delivery(message, identity, redelivered, time_of(position), position)


def time_of(position: bytes) -> datetime | None:
    """Return the time in an entry's id. An id that the publisher chose need not be one."""
    milliseconds = int(position.partition(b"-")[0])
    is_time = _LAST_MILLISECOND // 100 < milliseconds < _LAST_MILLISECOND
    return datetime.fromtimestamp(milliseconds / 1000, UTC) if is_time else None


def groups(link: Link, stream: str) -> list[dict[bytes, Any]]:
    return [dict(pairs(group)) for group in link.call("XINFO", "GROUPS", stream)]


def default_group(link: Link, stream: str) -> str:
    """Return our group's name, or Symfony Messenger's on its streams: its workers crash if there is a second."""
    found = groups(link, stream)
    if len(found) != 1:
        return "dlq-triage"
    name: str = found[0][b"name"].decode(errors="replace")
    newest = [
        EntryCodec({}).to_message(flat) for _, flat in link.call("XREVRANGE", stream, "+", "-", "COUNT", 1)
    ]
    shared = name == "symfony" or any(map(is_redis_entry, newest))
    return name if shared else "dlq-triage"


def last_position(link: Link, stream: str) -> str:
    newest = link.call("XREVRANGE", stream, "+", "-", "COUNT", 1)
    return str(newest[0][0].decode()) if newest else "0-0"


def find_attempts(
    link: Link, stream: str, after: str, attempts: Sequence[str], deadline: float
) -> dict[str, str]:
    """Return the entry ids of those attempts that are in the stream after this id."""
    marks = {(ATTEMPT_HEADER.encode(), attempt.encode()): attempt for attempt in attempts}
    found: dict[str, str] = {}
    while len(found) < len(marks) and time.monotonic() < deadline:
        if not (entries := link.call("XRANGE", stream, f"({after}", "+", "COUNT", MAX_PAGE)):
            break
        for position, flat in entries:
            after = position.decode()
            # Ours is the last field.
            if attempt := marks.get(tuple(flat[-2:])):
                found.setdefault(attempt, after)
    return found
