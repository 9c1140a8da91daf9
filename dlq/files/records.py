"""An entry in our own export: all that is needed to store and send it again, as JSON."""

from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec
from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import replace

from dlq.brokers.base import Delivery
from dlq.collecting.letters import Arrival
from dlq.conventions.values import printable
from dlq.message import Header, Message, Reading
from dlq.models import Entry, Revision, State
from triage.diagnosis.types import Error

MARK = "triage_export"
_IN_FLIGHT = (State.QUEUED, State.UNKNOWN)


class Item(Struct, gc=False):
    """An entry read from a file of any format."""

    arrival: Arrival
    exported: tuple[int, datetime] | None = None  # its id and time in the installation that exported it
    doubtful: bool = False  # it may have been sent already
    attempts: int = 0
    warning: str = ""


class HeaderRecord(Struct, omit_defaults=True, forbid_unknown_fields=True):
    name: str
    type: str
    value: str | UnsetType | None = UNSET
    value_base64: bytes | None = None
    name_base64: bytes | None = None


class Record(Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """Bytes are written as text where they are text, and otherwise under a name that ends in _base64."""

    triage_export: Literal[1]
    id: Annotated[int, msgspec.Meta(gt=0, lt=2**62)]
    source: str
    state: State
    group: int | None = None
    error_class: str = msgspec.field(default="", name="class")
    failed_at: Annotated[datetime, msgspec.Meta(tz=True)]
    origin: str
    body: str | UnsetType | None = UNSET
    body_base64: bytes | None = None
    key: str | UnsetType | None = UNSET
    key_base64: bytes | None = None
    headers: list[HeaderRecord] = []
    properties: dict[str, Any] = {}
    properties_msgpack: bytes | None = None  # instead, when JSON cannot hold them
    error: Error | None = None
    route: Reading = msgspec.field(default_factory=Reading)
    attempts: Annotated[int, msgspec.Meta(ge=0, lt=2**30)] = 0
    possible_duplicate: bool = False


def record_of(entry: Entry, current: Revision, error: Error | None) -> Record:
    message = current.message
    body, body_base64 = _written(message.body)
    key, key_base64 = _written(message.key)
    plain = all(type(value) in (str, int, bool) for value in message.properties.values())
    flags = {"explained": entry.explained or error is None, "traceable": entry.traceable}
    return Record(
        triage_export=1,
        id=entry.pk,
        source=entry.source.name,
        state=State(entry.state),
        group=entry.group_id,
        error_class=entry.group.error_class,
        failed_at=entry.failed_at,
        origin=entry.origin,
        body=body,
        body_base64=body_base64,
        key=key,
        key_base64=key_base64,
        headers=[HeaderRecord(h.name, h.type, *_written(h.value), h.raw_name) for h in message.headers],
        properties=message.properties if plain else {},
        properties_msgpack=None if plain else msgspec.msgpack.encode(message.properties),
        error=error,
        route=replace(
            current.reading, origin="", error=None, failed_at=None, unsendable=entry.unsendable, **flags
        ),
        attempts=entry.attempt_count,
        possible_duplicate=entry.possible_duplicate,
    )


def item_of(record: Record) -> Item:
    """Raises ValueError. What was being sent when it was exported comes in open, as a possible duplicate."""
    headers = [
        Header(each.name, _read("value", each.value, each.value_base64), each.type, each.name_base64)
        for each in record.headers
    ]
    properties = record.properties
    if record.properties_msgpack:
        properties = msgspec.msgpack.decode(record.properties_msgpack, type=dict[str, Any])
    body, key = _read("body", record.body, record.body_base64), _read("key", record.key, record.key_base64)
    reading = replace(record.route, origin=record.origin, error=record.error, failed_at=record.failed_at)
    identity = f"export {record.id} {record.failed_at.timestamp()}"
    in_flight = record.state in _IN_FLIGHT
    arrival = Arrival(
        Delivery(Message(body, key, headers, properties), identity),
        reading,
        State.OPEN.value if in_flight else record.state.value,
    )
    return Item(
        arrival, (record.id, record.failed_at), in_flight or record.possible_duplicate, record.attempts
    )


def _written(value: bytes | None) -> tuple[str | UnsetType | None, bytes | None]:
    if value is None:
        return None, None
    text, kind = printable(value)
    return (text, None) if kind == "text" else (UNSET, value)


def _read(name: str, text: str | UnsetType | None, data: bytes | None) -> bytes | None:
    if (text is UNSET) == (data is None):
        raise ValueError(f"give either `{name}` or `{name}_base64`.")
    return text.encode() if isinstance(text, str) else data
