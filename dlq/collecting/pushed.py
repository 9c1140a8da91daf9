"""Entries that a service sends us, as `POST entries` takes them."""

import base64
from collections.abc import Sequence
from contextlib import suppress
from datetime import MAXYEAR, MINYEAR, datetime
from typing import Annotated, Any

import msgspec
from django.conf import settings
from django.db import transaction

from dlq import conventions
from dlq.actions import redirects
from dlq.brokers.base import Delivery
from dlq.collecting.dead_letters import Arrival, prepare
from dlq.collecting.store import Stored, store_dead_letters
from dlq.conventions import wrapper_fields
from dlq.conventions.values import moment
from dlq.sources import queries as source_queries
from dlq.sources.models import Source
from dlq.wire.message import Header, Message
from triage.access.roles import COMMAND_LINE, Actor, Role
from triage.core import loose_json, sql
from triage.core.batches import bad_item
from triage.diagnosis.types import Error
from triage.errors.intake import json_errors

MOST_HEADERS = 1_000
Name = Annotated[str, msgspec.Meta(max_length=1_000)]


class PushedEntry(msgspec.Struct, forbid_unknown_fields=True):
    """Unknown fields are refused: a misspelt one would drop part of the only copy."""

    source: Name = ""
    id: Name | int | float | None = None
    body: msgspec.Raw = msgspec.field(default_factory=msgspec.Raw)
    body_base64: str | None = None
    key: Any = None
    headers: dict[str, Any] | list[tuple[str, Any]] | None = None
    origin: Name | None = None
    failed_at: datetime | float | None = None
    error: json_errors.Described = None

    def keep_as_written(self, fields: dict[str, bytes]) -> None:
        self.body = msgspec.Raw(fields.get("body", b""))


def push(items: Sequence[PushedEntry], actor: Actor = COMMAND_LINE) -> Stored:
    """Store all of the items, or none."""
    scope = actor.scope_as(Role.INGEST)
    names = {sql.storable(item.source, 200) for item in items}
    sources = {source.name: source for source in source_queries.sources(scope).filter(name__in=names)}
    arrivals: dict[str, list[Arrival]] = {name: [] for name in sorted(sources)}  # one order of locks for all
    for position, item in enumerate(items):
        if item.source not in sources:
            detail = f"`source` must name a source, and there is none called {item.source!r}."
            raise bad_item(position, detail, code="unknown_source")
        try:
            arrivals[item.source].append(arrival(item, sources[item.source]))
        except TooLarge as error:
            raise bad_item(position, str(error), code="too_large", status=413) from None
        except ValueError as error:
            raise bad_item(position, str(error)) from None
    for name, batch in arrivals.items():
        check_origins(actor, sources[name], batch)
    letters = {name: prepare(sources[name], batch) for name, batch in arrivals.items()}
    with transaction.atomic():
        results = [store_dead_letters(sources[name], batch) for name, batch in letters.items()]
    return Stored(sum(result.stored for result in results), sum(result.duplicates for result in results))


def check_origins(actor: Actor, source: Source, arrivals: Sequence[Arrival]) -> None:
    """Refuse a team's entries whose origin is another team's queue, where a requeue would then send them."""
    if not (actor.has(Role.INGEST) or source.pushed):
        redirects.check_destinations(actor, source, {each.info.origin for each in arrivals} - {""}, "origin")


class TooLarge(ValueError):
    pass


def arrival(item: PushedEntry, source: Source) -> Arrival:
    """Convert a pushed item, or raise ValueError naming the field. What it states wins over its headers."""
    body, properties = _body(item)
    if body and len(body) > settings.MAX_MESSAGE_BYTES:
        raise TooLarge(f"`body` may hold at most {settings.MAX_MESSAGE_BYTES // 2**20} MiB.")
    message = Message(body, _header("key", item.key).value, _headers(item), properties)
    identity = None if item.id in (None, "") else str(item.id)
    info = conventions.read(message, source.options)
    info.origin = item.origin or info.origin
    failed_at = moment(str(item.failed_at)) if isinstance(item.failed_at, float) else item.failed_at
    if failed_at and MINYEAR < failed_at.year < MAXYEAR:  # these stand for "not set"
        info.failed_at = failed_at
    info.message_id = info.message_id or identity or ""
    info.traceable = info.traceable or (source.pushed and info.convention != wrapper_fields.CONVENTION)
    if (error := json_errors.read(item.error)) != Error():
        info.error, info.explained = error, True
    return Arrival(Delivery(message, identity), info, pushed=True)


def _body(item: PushedEntry) -> tuple[bytes, dict[str, Any]]:
    written = bytes(item.body)
    neither = not written and item.body_base64 is None
    if neither or (item.body_base64 is not None and written not in (b"", b"null")):
        raise ValueError("give either `body` or `body_base64`.")
    if item.body_base64 is not None:
        try:
            return base64.b64decode("".join(item.body_base64.split()), validate=True), {}
        except ValueError:
            raise ValueError("`body_base64` is not base64.") from None
    if not written.startswith(b'"'):
        return written, {"content_type": "application/json"}
    try:
        return msgspec.json.decode(written, type=str).encode(), {}
    except (msgspec.DecodeError, UnicodeDecodeError):
        return loose_json.string_bytes(written), {}


def _headers(item: PushedEntry) -> list[Header]:
    if not item.headers:
        return []
    if len(item.headers) > MOST_HEADERS:
        raise TooLarge(f"`headers` may hold at most {MOST_HEADERS:,} headers.")
    pairs = item.headers.items() if isinstance(item.headers, dict) else item.headers
    return [_header(name, value) for name, value in pairs]


def _header(name: str, value: Any) -> Header:
    if isinstance(value, str):
        return Header(name, value.encode(), "text")
    if isinstance(value, dict) and value.get("type") == "Buffer" and isinstance(value.get("data"), list):
        with suppress(TypeError, ValueError):  # how Node writes bytes, such as a Kafka record's key
            return Header(name, bytes(value["data"]))
    return Header(name, None, "text") if value is None else Header(name, msgspec.json.encode(value), "json")
