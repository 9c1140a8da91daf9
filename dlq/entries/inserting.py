"""Inserting dead letters, in bulk, as entries and revisions."""

import zlib
from collections.abc import Sequence
from datetime import datetime
from hashlib import blake2b
from typing import Any

import msgspec

from dlq import payloads
from dlq.entries.models import Entry, Revision
from dlq.sources.models import Source
from dlq.wire.message import FailureInfo, Message
from triage.core import sql
from triage.diagnosis.types import Root
from triage.errors.grouping import Grouped

LONGEST_ORIGIN = 1_000
LONGEST_ID = 200

_ENTRY = {
    "id": "int8",
    "source_id": "int8",
    "group_id": "int8",
    "failed_at": "timestamptz",
    "state": "varchar",
    "origin": "varchar",
    "key_hash": "int8",
    "attempt_count": "int4",
    "possible_duplicate": "bool",
    "preexisting": "bool",
    "explained": "bool",
    "traceable": "bool",
    "unsendable": "varchar",
    "parent_id": "int8",
}
_REVISION = {
    "entry_id": "int8",
    "number": "int4",
    "kind": "varchar",
    "body": "bytea",
    "body_of": "int4",
    "key": "bytea",
    "packed": "bytea",
    "fingerprint_id": "int8",
    "error_type": "varchar",
    "error_message": "varchar",
    "identity": "bytea",
    "digest": "bytea",
    "message_id": "varchar",
    "correlation_id": "varchar",
    "trace_id": "varchar",
}


class DeadLetter(msgspec.Struct, gc=False):
    """A message that is ready to be stored: grouped, packed and hashed."""

    message: Message
    info: FailureInfo
    state: str
    failed_at: datetime
    place: Grouped
    packed: bytes
    identity: bytes
    digest: bytes
    identified: bool  # the identity is the broker's or the sender's own, so an equal letter is a repeat
    redelivered: bool
    pushed: bool
    arrived_at: datetime | None = None  # when it reached the queue, if the broker says
    digits: bytes | None = None  # see `dlq.search.digits`
    # What storing finds out.
    cause: tuple[int, int] | None = None  # the entry and action of our attempt that it came from
    new_since: datetime | None = None  # an equal letter from before this time does not make it a repeat
    possible_duplicate: bool = False
    preexisting: bool = False
    parent_id: int | None = None
    attempt_count: int = 0


def insert_entries(source: Source, letters: Sequence[DeadLetter]) -> dict[int, DeadLetter]:
    """Insert the letters, and return them by their entries' ids."""
    query = "SELECT array_agg(nextval('dlq_entry_id_seq')) FROM generate_series(1, %s)"
    by_id = dict(zip(sql.binary_rows(query, [len(letters)])[0][0], letters, strict=True))
    sql.copy(Entry, _ENTRY, [_entry(id_, source.pk, letter) for id_, letter in by_id.items()])
    insert_revisions([revision(id_, 0, "received", letter) for id_, letter in by_id.items()])
    return by_id


def set_preexisting(entry_ids: Sequence[int], preexisting: bool) -> None:
    if entry_ids:
        Entry.objects.filter(pk__in=entry_ids).update(preexisting=preexisting)


def insert_revisions(revisions: Sequence[tuple[Any, ...]]) -> None:
    sql.copy(Revision, _REVISION, revisions)


def explained(letter: DeadLetter) -> bool:
    return letter.info.explained and letter.info.error is not None


def _entry(entry_id: int, source_id: int, letter: DeadLetter) -> tuple[Any, ...]:
    info, key = letter.info, letter.message.key
    return (
        entry_id,
        source_id,
        letter.place.group_id,
        letter.failed_at,
        letter.state,
        sql.storable(info.origin, LONGEST_ORIGIN),
        _key_hash(source_id, info.origin, key) if key else None,
        letter.attempt_count,
        letter.possible_duplicate,
        letter.preexisting,
        explained(letter),
        info.traceable or bool(info.attempt),
        info.unsendable and sql.storable(info.unsendable, 300),
        letter.parent_id,
    )


def _key_hash(source_id: int, origin: str, key: bytes) -> int:
    """Hash a key with its source and origin, within which its messages keep their order."""
    scope = zlib.crc32(f"{source_id} {origin}".encode())
    return int.from_bytes(blake2b(key, digest_size=8, salt=scope.to_bytes(4)).digest(), signed=True)


def revision(
    entry_id: int, number: int, kind: str, letter: DeadLetter, body_of: int | None = None
) -> tuple[Any, ...]:
    message, info, root = letter.message, letter.info, letter.place.root
    return (
        entry_id,
        number,
        kind,
        message.body if body_of is None else None,
        body_of,
        message.key,
        letter.packed,
        letter.place.fingerprint_id,
        *error_columns(root),
        letter.identity,
        letter.digest,
        sql.storable(info.message_id, LONGEST_ID) if info.message_id else None,
        sql.storable(info.correlation_id, LONGEST_ID) if info.correlation_id else None,
        sql.storable(info.trace_id, LONGEST_ID) if info.trace_id else None,
    )


def error_columns(root: Root) -> tuple[str, str]:
    """Return a revision's `error_type` and `error_message`."""
    return sql.storable(root.type, 200), sql.storable(payloads.cut(root.message, 2_000), 2_000)
