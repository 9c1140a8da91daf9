"""Finding stored messages by the hashes that recognise a delivery again.

Each `OFFSET 0` keeps its subquery one look in an index for each value. As a join, it could read every revision.
"""

from collections.abc import Collection, Iterable
from datetime import UTC, datetime
from hashlib import sha256

from dlq.entries.models import State
from dlq.wire.message import Message
from triage.core import sql


def last_stored(pairs: Collection[tuple[bytes, bytes]]) -> dict[tuple[bytes, bytes], datetime]:
    """Return when each (identity, digest) was last stored. Of very many equal ones, a few are looked at."""
    if not pairs:
        return {}
    query = """
        SELECT n.identity, n.digest, r.created_at FROM unnest(%s::bytea[], %s::bytea[]) n (identity, digest), LATERAL (
            SELECT created_at FROM dlq_revision r WHERE r.identity = n.identity AND r.digest = n.digest LIMIT 100
        ) r ORDER BY r.created_at
    """
    found = sql.binary_rows(query, [sql.bytes_array(column) for column in zip(*pairs, strict=True)])
    return {(identity, digest): at for identity, digest, at in found}


def entry_ids(identities: Iterable[bytes], but_digest: bytes | None = None) -> dict[bytes, int]:
    """Return an entry for each identity that is stored, ignoring revisions whose digest starts with `but_digest`."""
    query = """
        SELECT n.identity, r.entry_id FROM unnest(%(identities)s::bytea[]) n (identity), LATERAL (
            SELECT entry_id FROM dlq_revision
            WHERE identity = n.identity AND starts_with(encode(digest, 'hex'), %(but)s::text) IS NOT TRUE LIMIT 1
        ) r
    """
    but = but_digest.hex() if but_digest else None
    return dict(sql.binary_rows(query, {"identities": sql.bytes_array(identities), "but": but}))


def entries_last_failed_as(identities: Iterable[bytes]) -> list[int]:
    """Return the entries whose latest failure has one of these identities."""
    query = """
        SELECT r.entry_id FROM unnest(%s::bytea[]) n (identity), LATERAL (
            SELECT entry_id, number FROM dlq_revision WHERE identity = n.identity OFFSET 0
        ) r WHERE r.number = (SELECT failure FROM dlq_entry WHERE id = r.entry_id)
    """
    return [entry_id for (entry_id,) in sql.binary_rows(query, [sql.bytes_array(identities)])]


def sendable_with_ids(source_id: int, message_ids: Collection[str]) -> list[tuple[int, str, bytes | None]]:
    """Return the entry, message id and body of each failure with one of these ids, unless it has been retried."""
    # The statistics of a table that is filling would lead the planner through all of the source's entries.
    query = """
        SELECT r.entry_id, n.id, r.body FROM unnest(%s::varchar[]) n (id), LATERAL (
            SELECT entry_id, body FROM dlq_revision WHERE message_id = n.id AND body_of IS NULL OFFSET 0
        ) r WHERE (
            SELECT source_id = %s AND state <> 'requeued' AND gone <> 'retried' FROM dlq_entry WHERE id = r.entry_id
        )
    """
    return sql.binary_rows(query, [list(message_ids), source_id])


def contents_at(exported: Collection[tuple[int, datetime]], last_id: int) -> set[tuple[datetime, str, bytes]]:
    """Return `content_key`s of the entries up to `last_id` that failed when these (id, time) did, but the skipped.

    Of very many that failed at one moment, those with these ids and a thousand others are looked at.
    """
    query = """
        SELECT e.failed_at, e.origin, sha256(coalesce(r.key, '') || r.body) FROM (
            SELECT id, failed_at, origin FROM dlq_entry WHERE id = ANY(%(ids)s::int8[]) AND state <> 'skipped'
            UNION SELECT e.* FROM unnest(%(times)s::timestamptz[]) t (at), unnest(%(states)s::varchar[]) s (state),
            LATERAL (
                SELECT id, failed_at, origin FROM dlq_entry
                WHERE state = s.state AND failed_at = t.at AND id <= %(last)s ORDER BY id LIMIT 1000
            ) e
        ) e, LATERAL (
            SELECT key, coalesce(body, '') AS body FROM dlq_revision WHERE entry_id = e.id AND body_of IS NULL OFFSET 0
        ) r WHERE e.id <= %(last)s
    """
    values = {
        "ids": sql.id_array(id_ for id_, _ in exported),
        "times": list({at.astimezone(UTC) for _, at in exported}),
        "states": [state for state in State.values if state != State.SKIPPED],
        "last": last_id,
    }
    return set(sql.binary_rows(query, values)) if exported else set()


def content_key(failed_at: datetime, origin: str, message: Message) -> tuple[datetime, str, bytes]:
    """Return what an entry shares with its copies, through any number of exports and imports."""
    return failed_at, origin, sha256((message.key or b"") + (message.body or b"")).digest()
