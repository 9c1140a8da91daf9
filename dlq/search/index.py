"""Building the index, and looking tokens up in it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from hashlib import blake2b

import msgspec
from django.db import transaction

from dlq.search import idsets
from dlq.search.idsets import BLOCK, WHOLE_BLOCK, IdSet
from dlq.search.loading import Lens, load
from dlq.search.models import Block, Bucket, Stale
from triage import sql

Posting = int | list[int] | bytes  # one entry of the block, a few, or a bitmap

BUCKETS = 512
_KEY = 6  # bytes of a hash. With its bucket that is 57 bits: among a billion tokens, one search in 10^8 errs
# A block is built whole, so a trickle of changes is left to add up. Search reads those entries directly.
WORTH_BUILDING = 64
PATIENCE_SECONDS = 20
_RETRY_SECONDS = 120
_LISTED = 24  # a token that more entries of a block have is stored as a bitmap
_COLUMNS = {"block": "bigint", "number": "smallint", "postings": "bytea"}
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(tuple[bytes, list[Posting]]).decode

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
_POSTINGS = """
SELECT block, postings FROM search_bucket
WHERE block = ANY(%s::bigint[]) AND number = %s AND position(%s in postings) > 0
"""


def refresh(entry_ids: Iterable[int]) -> None:
    """Distrust the index for these entries. Writing or deleting a revision does this by itself."""
    sql.run(_MARK, [0, sql.id_array(entry_ids)])


def forget(entry_ids: Iterable[int]) -> None:
    """Like `refresh`, but their hashes leave the index in the next round rather than when it suits."""
    sql.run(_MARK, [-PATIENCE_SECONDS, sql.id_array(entry_ids)])


def due(lens: Lens, patient: bool = True) -> list[int]:
    limits = {"count": WORTH_BUILDING, "age": PATIENCE_SECONDS if patient else 0, "signature": lens.signature}
    return list(dict.fromkeys(block for (block,) in sql.rows(_DUE, limits)))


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
    for token in tokens if among else ():
        digest = _hash(token)
        bucket, key = _bucket_of(digest), digest[:_KEY]
        for block, stored in sql.binary_rows(_POSTINGS, [sql.id_array(among), bucket, key]):
            keys, postings = _decode(stored)
            at = keys.find(key)
            while at >= 0:
                found[block] |= 0 if at % _KEY else _bits(postings[at // _KEY])
                at = keys.find(key, at + 1)
    return idsets.both(found, among)


def _hash(token: str) -> bytes:
    return blake2b(token.encode("utf-8", "surrogatepass"), digest_size=8).digest()


def _bucket_of(digest: bytes) -> int:
    return (digest[6] << 8 | digest[7]) % BUCKETS


def _buckets(tokens: dict[str, int]) -> Iterator[tuple[int, bytes]]:
    """A bucket is its tokens' keys in a row, and then their postings in the same order."""
    keys: list[list[bytes]] = [[] for _ in range(BUCKETS)]
    postings: list[list[Posting]] = [[] for _ in range(BUCKETS)]
    for digest, bits in zip(map(_hash, tokens), tokens.values(), strict=True):
        number = _bucket_of(digest)
        keys[number].append(digest[:_KEY])
        postings[number].append(bits.bit_length() - 1 if bits.bit_count() == 1 else _several(bits))
    return ((n, _encode((b"".join(keys[n]), postings[n]))) for n in range(BUCKETS) if keys[n])


def _several(bits: int) -> Posting:
    return idsets.offsets(bits) if bits.bit_count() <= _LISTED else bits.to_bytes(BLOCK // 8, "little")


def _bits(posting: Posting) -> int:
    if isinstance(posting, bytes):
        return int.from_bytes(posting, "little")
    return 1 << posting if isinstance(posting, int) else sum(1 << offset for offset in posting)
