"""Building the index, and looking tokens up in it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import timedelta
from hashlib import blake2b

import zstandard
from django.db import transaction
from django.db.models.functions import Now

from dlq.search import idsets
from dlq.search.idsets import BLOCK, WHOLE_BLOCK, IdSet
from dlq.search.loading import Lens, load
from dlq.search.models import Block, Bucket, Stale
from triage import sql

BUCKETS = 512
_KEY = 6  # bytes of a hash. With its bucket that is 57 bits: among a billion tokens, one search in 10^8 errs
# A block is built whole, so a trickle of changes is left to add up. Search reads those entries directly.
WORTH_BUILDING = 64
PATIENCE_SECONDS = 20
_RETRY_SECONDS = 120
_BITMAP = BLOCK // 8
_COLUMNS = {"block": "bigint", "number": "smallint", "keys": "bytea", "bitmaps": "bytea"}

_DUE = """
(SELECT block FROM search_stale WHERE at <= statement_timestamp() GROUP BY block
 HAVING bit_count(bit_or(entries)) >= %(count)s
     OR min(at) <= statement_timestamp() - make_interval(secs => %(age)s)
 ORDER BY min(id))
UNION ALL (SELECT number FROM search_block WHERE signature <> %(signature)s ORDER BY number DESC)
"""
_MARK = """
INSERT INTO search_stale (block, entries, at)
SELECT id >> 10, bit_or(1::bit(1024) << (id & 1023)::int), statement_timestamp() + make_interval(secs => %s)
FROM unnest(%s::bigint[]) id GROUP BY 1
"""
_BUCKETS_WITH = """
SELECT block, keys, bitmaps FROM search_bucket
WHERE block = ANY(%s::bigint[]) AND number = %s AND position(%s in keys) > 0
"""


def forget(entry_ids: Iterable[int]) -> None:
    """Have the hashes of these entries leave the index in the next round, rather than when it suits."""
    sql.run(_MARK, [-PATIENCE_SECONDS, sql.id_array(entry_ids)])


def due(lens: Lens, patient: bool = True) -> list[int]:
    limits = {"count": WORTH_BUILDING, "age": PATIENCE_SECONDS if patient else 0, "signature": lens.signature}
    return list(dict.fromkeys(block for (block,) in sql.rows(_DUE, limits)))


def has_waited(seconds: float) -> bool:
    return Stale.objects.filter(at__lt=Now() - timedelta(seconds=seconds)).exists()


@transaction.atomic
def build(block: int, lens: Lens) -> None:
    sql.lock(f"search block {block}")
    # Read before the entries: a change that commits later keeps its mark.
    marks = list(Stale.objects.filter(block=block).values_list("pk", flat=True))
    Bucket.objects.filter(block=block).delete()
    Block.objects.filter(number=block).delete()
    present = incomplete = 0
    for contents in load({block * BLOCK + offset: 1 << offset for offset in range(BLOCK)}, lens):
        buckets = _buckets(contents.tokens())
        sql.copy(Bucket, _COLUMNS, ((block, *bucket) for bucket in buckets))
        present, incomplete = present | contents.everyone, incomplete | contents.incomplete
    if present:
        Block.objects.create(number=block, signature=lens.signature)
    sql.run("DELETE FROM search_stale WHERE id = ANY(%s::bigint[])", [sql.id_array(marks)])
    if incomplete:
        sql.run(
            _MARK, [_RETRY_SECONDS, sql.id_array(block * BLOCK + at for at in idsets.offsets(incomplete))]
        )


def coverage(lens: Lens) -> tuple[IdSet, IdSet]:
    """The ids that the index answers for, and those that it does not yet. Ask before any look-up."""
    marks = sql.rows("SELECT block, bit_or(entries)::text FROM search_stale GROUP BY block")
    waiting = {block: int(bits, 2) for block, bits in marks}
    built: IdSet = {}
    for number, signature in Block.objects.values_list("number", "signature"):
        (built if signature == lens.signature else waiting)[number] = WHOLE_BLOCK
    return idsets.without(built, waiting), waiting


def having(tokens: list[str], among: IdSet) -> IdSet:
    """Those that have any of these tokens."""
    found: defaultdict[int, int] = defaultdict(int)
    decompress = zstandard.ZstdDecompressor().decompress
    for bucket, key in _places(tokens if among else ()):
        for block, keys, packed in sql.binary_rows(_BUCKETS_WITH, [sql.id_array(among), bucket, key]):
            bitmaps, at = decompress(packed), keys.find(key)
            while at >= 0:
                start = at // _KEY * _BITMAP
                found[block] |= 0 if at % _KEY else int.from_bytes(bitmaps[start : start + _BITMAP])
                at = keys.find(key, at + 1)
    return idsets.both(found, among)


def _places(tokens: Iterable[str]) -> list[tuple[int, bytes]]:
    """Each token's bucket, and its key there."""
    digests = [blake2b(token.encode("utf-8", "surrogatepass")).digest() for token in tokens]
    return [((digest[-2] << 8 | digest[-1]) % BUCKETS, digest[:_KEY]) for digest in digests]


def _buckets(tokens: dict[str, int]) -> Iterator[tuple[int, bytes, bytes]]:
    """Most bitmaps are nearly empty. Compressing them is as small as listing their bits, and far quicker."""
    keys = [bytearray() for _ in range(BUCKETS)]
    bitmaps = [bytearray() for _ in range(BUCKETS)]
    for (number, key), bits in zip(_places(tokens), tokens.values(), strict=True):
        keys[number] += key
        bitmaps[number] += bits.to_bytes(_BITMAP)
    compress = zstandard.ZstdCompressor(level=1).compress
    return ((n, bytes(keys[n]), compress(bitmaps[n])) for n in range(BUCKETS) if keys[n])
