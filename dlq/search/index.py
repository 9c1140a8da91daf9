"""Filling the search index. Only the scheduler's one indexing job calls these functions."""

import struct
from collections.abc import Collection, Iterable, Iterator, Sequence
from hashlib import blake2b

from django.db import transaction

from dlq.entries.queries import ENTRIES
from dlq.search import stored
from dlq.search.masked import MaskedEntry, mask
from dlq.search.models import PENDING_IDS, IndexedEntry, IndexSettings, SharedTokens
from dlq.search.stored import Settings
from triage.core import sql
from triage.core.postgresql.base import current

_PART_CHARACTERS = 4 * 2**20
_RETRY_SECONDS = 120
_VECTOR_BYTES = 2**19  # half of what PostgreSQL takes

_QUEUE_ALL = f"""
WITH replaced AS (DELETE FROM search_pending RETURNING lower(entries) AS id)
INSERT INTO search_pending (entries, count)
SELECT int8multirange(int8range(block << 8, (block + 1) << 8)), 256
FROM (SELECT id >> 8 AS block FROM {ENTRIES} e UNION SELECT id >> 8 FROM replaced) blocks ORDER BY block
"""
# The newest first, since people search for what has just failed.
_NEXT = f"""
SELECT id, {PENDING_IDS} FROM (
    SELECT id, entries, sum(count) OVER (ORDER BY id DESC) - count AS ahead
    FROM search_pending WHERE due_at <= statement_timestamp() ORDER BY id DESC LIMIT %(count)s
) due WHERE ahead < %(count)s
"""
# Digits that were noted before an entry was erased must not outlast its tokens.
_DONE = """
WITH done AS (DELETE FROM search_pending WHERE id = ANY(%(ids)s) RETURNING entries)
UPDATE search_pending older SET digits = NULL FROM done
WHERE older.digits IS NOT NULL AND older.entries && done.entries AND older.id <> ALL(%(ids)s)
"""
_RETRY = """
INSERT INTO search_pending (entries, count, due_at)
SELECT range_agg(int8range(id, id + 1)), count(*), statement_timestamp() + make_interval(secs => %s)
FROM unnest(%s::int8[]) id GROUP BY id >> 8
"""
_REMOVE = f"DELETE FROM search_indexedentry WHERE entry_id = {sql.any_id('%s')} RETURNING shared"
_KEYS = "SELECT digest, key FROM search_sharedtokens WHERE digest = ANY(%s::bytea[])"
_REMOVE_UNUSED = """
DELETE FROM search_sharedtokens
WHERE key = ANY(%s::int8[]) AND NOT EXISTS (SELECT FROM search_indexedentry WHERE shared = key)
"""
_OVERSIZED = """
SELECT indexrelid::regclass::text FROM pg_index
WHERE indexrelid IN ('indexedentry_tokens'::regclass, 'sharedtokens_tokens'::regclass)
  AND pg_relation_size(indexrelid) > 3 * pg_table_size(indrelid) + 2 ^ 26
"""


@transaction.atomic
def queue_all_if_changed(settings: Settings) -> None:
    """Have every entry indexed again, if the settings are not those that the index was built under."""
    if not IndexSettings.objects.filter(signature=settings.signature).exists():
        IndexSettings.objects.update_or_create(pk=1, defaults={"signature": settings.signature})
        sql.run(_QUEUE_ALL)


def index_next(settings: Settings, count: int) -> bool:
    """Index about this many pending entries, and say whether there were any."""
    pending = dict(sql.rows(_NEXT, {"count": count}))
    if not pending:
        return False
    ids = sorted({each for own in pending.values() for each in own})
    gone, incomplete = set(ids), []
    for entries in _in_parts(mask(stored.load(ids, settings), settings.masker)):
        _replace([entry.id for entry in entries], entries)
        gone -= {entry.id for entry in entries}
        incomplete += [entry.id for entry in entries if not entry.complete]
    with transaction.atomic():
        _replace(gone, [])
        sql.run(_DONE, {"ids": list(pending)})  # only those read above: a later change keeps its row
        sql.run(_RETRY, [_RETRY_SECONDS, sql.id_array(incomplete)])
    return True


def _in_parts(entries: Iterable[MaskedEntry]) -> Iterator[list[MaskedEntry]]:
    part: list[MaskedEntry] = []
    weight = 0
    for entry in entries:
        part.append(entry)
        weight += sum(map(len, entry.texts))
        if weight > _PART_CHARACTERS:
            yield part
            part, weight = [], 0
    yield part


@transaction.atomic
def _replace(ids: Collection[int], entries: Sequence[MaskedEntry]) -> None:
    sql.run("SET LOCAL synchronous_commit = off")  # what a crash loses is still pending
    released = {key for (key,) in sql.rows(_REMOVE, [sql.id_array(ids)])}
    parts = []
    for entry in entries:
        tokens, shared = entry.all_tokens()
        if len(own := _vector(sorted(tokens))) > _VECTOR_BYTES:
            own, shared = _vector([]), shared | tokens
        parts.append((entry.id, shared, own))
    keys = _keys({shared for _, shared, _ in parts if shared})
    rows = [(entry_id, keys.get(shared, 0), own) for entry_id, shared, own in parts]
    sql.copy(IndexedEntry, {"entry_id": "int8", "shared": "int8", "tokens": "bytea"}, rows)
    sql.run(_REMOVE_UNUSED, [sql.id_array(released)])


def _keys(wanted: set[frozenset[str]]) -> dict[frozenset[str], int]:
    """Return the key under which exactly each of these sets is stored, and store those that have none."""
    digests = {tokens: blake2b(_vector(sorted(tokens)), digest_size=16).digest() for tokens in wanted}
    known = dict(sql.rows(_KEYS, [sql.bytes_array(digests.values())])) if wanted else {}
    return {tokens: known.get(digest) or _share(sorted(tokens), digest) for tokens, digest in digests.items()}


def _share(tokens: list[str], digest: bytes) -> int:
    ((key,),) = sql.rows("SELECT nextval('search_sharedtokens_id_seq')")
    rows = ((key, digest, vector) for vector in _vectors(tokens))
    sql.copy(SharedTokens, {"key": "int8", "digest": "bytea", "tokens": "bytea"}, rows)
    return int(key)


def _vectors(tokens: list[str]) -> list[bytes]:
    vector, half = _vector(tokens), len(tokens) // 2
    return [vector] if len(vector) <= _VECTOR_BYTES else _vectors(tokens[:half]) + _vectors(tokens[half:])


def _vector(tokens: list[str]) -> bytes:
    """Write a `tsvector` as binary COPY takes it: a count, then each token with a NUL and no positions."""
    return struct.pack("!i", len(tokens)) + "\0\0\0".join([*tokens, ""]).encode()


def merge_recent() -> None:
    """Have GIN sort its latest additions into its tree, since until then each search scans them all."""
    sql.run(
        "SELECT gin_clean_pending_list('indexedentry_tokens'), gin_clean_pending_list('sharedtokens_tokens')"
    )


def shrink() -> None:
    """Rebuild an index that has outgrown its table. GIN keeps a token's place after its last entry is gone."""
    for (name,) in sql.rows(_OVERSIZED):
        with current().without_time_limit():
            sql.run(f"DROP INDEX CONCURRENTLY IF EXISTS {name}_ccnew")  # left by an interrupted rebuild
            sql.run(f"REINDEX INDEX CONCURRENTLY {name}")
