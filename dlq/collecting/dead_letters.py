"""Preparing deliveries to be stored: all the work that can be done before the transaction."""

import json
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from hashlib import sha256

import msgspec
from django.utils import timezone

from dlq.brokers.base import Delivery
from dlq.entries import codec
from dlq.entries.inserting import DeadLetter
from dlq.entries.models import State
from dlq.payloads import json_schema
from dlq.payloads.decoding import Document, decode, may_need_schema
from dlq.payloads.masking import secrets_in, shared_words
from dlq.search import digits
from dlq.sources.models import Source
from dlq.wire.message import FailureInfo, Message
from triage.core import clock
from triage.diagnosis.types import Error
from triage.errors import active_rules
from triage.errors.grouping import Context, Grouped, find_or_create_groups

# The dead-letter queue itself adds these when it delivers a message again.
_VOLATILE_HEADERS = frozenset({"x-delivery-count", "x-acquired-count"})
_LONGEST_PARSED = 1_000_000
_encode = msgspec.msgpack.Encoder().encode


class Arrival(msgspec.Struct, gc=False):
    delivery: Delivery
    info: FailureInfo
    state: str = State.OPEN  # an import may bring entries that were already resolved
    pushed: bool = False  # its error and origin were stated beside it, rather than in its headers


def prepare(
    source: Source, arrivals: Sequence[Arrival], arrived_by: datetime | None = None
) -> list[DeadLetter]:
    """Group, pack and hash arrivals. `arrived_by` is the time of those that state none."""
    now = arrived_by or timezone.now()
    errors = [_reason(source, arrival) for arrival in arrivals]
    times = [clock.clamp(arrival.info.failed_at or arrival.delivery.arrived_at, now) for arrival in arrivals]
    places = find_or_create_groups(
        errors, times, f"source {source.name}", lambda at: _context(arrivals[at], errors[at])
    )
    letters = [_letter(source, *parts) for parts in zip(arrivals, errors, times, places, strict=True)]
    digits.prepare(letters)
    return letters


def _context(arrival: Arrival, error: Error) -> Context:
    """Gather what grouping needs to know of a message. It never waits for a schema registry."""
    message = arrival.delivery.message
    document = decode(message, {})
    found = secrets_in(message, document, error, active_rules.masker())
    # Even with no registry, since one may be given later and the title stays.
    if may_need_schema(message, document) and document.format != "json":
        found |= shared_words(message, document, error)
    return Context(found, data=_own_data(message, document))


def _own_data(message: Message, document: Document) -> object:
    """Return the body, key and headers as JSON would hold them, for grouping to find the words that are values."""
    body = None
    if document.syntax == "json" and len(document.text) <= _LONGEST_PARSED:
        with suppress(ValueError, RecursionError):
            body = json.loads(document.text)
    headers = [{header.name: (header.value or b"").decode(errors="replace")} for header in message.headers]
    return [headers, (message.key or b"").decode(errors="replace"), body]


def _reason(source: Source, arrival: Arrival) -> Error:
    violation = json_schema.violation(arrival.delivery.message, arrival.info, source.readable_options)
    return violation or arrival.info.error or _no_reason(source, arrival.info)


def _no_reason(source: Source, info: FailureInfo) -> Error:
    return Error("triage.no_reason", f"No reason was given for a failure in {info.origin or source.name}")


def _letter(
    source: Source, arrival: Arrival, error: Error, failed_at: datetime, found: Grouped
) -> DeadLetter:
    delivery, info, message = arrival.delivery, arrival.info, arrival.delivery.message
    headers = [header for header in message.headers if header.name not in _VOLATILE_HEADERS]
    told = (info.error, info.origin) if arrival.pushed else None
    digest = _hash((source.pk, message.body, message.key, headers, info.message_id, told))
    if delivery.identity is not None:
        identity = identity_of(source, delivery.identity)
    else:
        identity = _hash((source.pk, message.body, message.key)) if arrival.pushed else digest
    if error.type == json_schema.VIOLATION and error is not info.error:
        # Set after the digest, so that a repeat is known under any schema. The consumer's own error may replace it.
        info = msgspec.structs.replace(info, error=error, explained=False)
    packed = codec.pack(message, info, found.fingerprint_id)
    identified = delivery.identity is not None
    return DeadLetter(
        message,
        info,
        arrival.state,
        failed_at,
        found,
        packed,
        identity,
        digest,
        identified,
        delivery.redelivered,
        arrival.pushed,
        delivery.arrived_at,
    )


def identity_of(source: Source, name: str | None) -> bytes:
    """Return the stored form of a delivery's own identity."""
    return _hash((source.pk, name))


def _hash(parts: tuple[object, ...]) -> bytes:
    return sha256(_encode(parts)).digest()[:16]
