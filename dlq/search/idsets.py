"""Sets of entry ids as one bitmap per block, so that a million of them cost a millisecond."""

from collections.abc import Iterable
from heapq import nlargest
from itertools import pairwise

from django.db.models import BigIntegerField, BooleanField, F, Func, Q, Value
from django.db.models.functions import Greatest, Least
from django.db.models.lookups import GreaterThan

from triage import sql

BLOCK = 1024
WHOLE_BLOCK = 2**BLOCK - 1
# Up to here PostgreSQL does best to fetch each entry and sort; beyond, to walk the list's own order.
FEW = 3000

IdSet = dict[int, int]


def of(ids: Iterable[int]) -> IdSet:
    found: IdSet = {}
    for each in ids:
        found[each // BLOCK] = found.get(each // BLOCK, 0) | 1 << each % BLOCK
    return found


def offsets(bits: int) -> list[int]:
    found = []
    while bits:
        found.append(highest := bits.bit_length() - 1)
        bits ^= 1 << highest
    return found


def has(ids: IdSet, each: int) -> bool:
    return bool(ids.get(each // BLOCK, 0) >> each % BLOCK & 1)


def size(ids: IdSet) -> int:
    return sum(bits.bit_count() for bits in ids.values())


def union(first: IdSet, second: IdSet) -> IdSet:
    return first | {block: bits | first.get(block, 0) for block, bits in second.items()}


def both(first: IdSet, second: IdSet) -> IdSet:
    return {block: kept for block, bits in first.items() if (kept := bits & second.get(block, 0))}


def without(first: IdSet, second: IdSet) -> IdSet:
    return {block: kept for block, bits in first.items() if (kept := bits & ~second.get(block, 0))}


def stretches(ids: IdSet, most: int) -> list[IdSet]:
    """The set in parts, cut at its widest gaps, so that a scan of each part's range passes few others."""
    blocks = sorted(ids)
    gaps = [at for at in range(1, len(blocks)) if blocks[at] - blocks[at - 1] > 1]
    cuts = sorted(nlargest(most - 1, gaps, key=lambda at: blocks[at] - blocks[at - 1]))
    return [{block: ids[block] for block in blocks[a:b]} for a, b in pairwise([0, *cuts, len(blocks)])]


def condition(column: str, ids: IdSet) -> Q:
    """That a column is one of these ids: as a list or as a bitmap, whichever is shorter."""
    if not ids:
        return Q(**{f"{column}__in": []})
    count, first, last = size(ids), min(ids), max(ids)
    if count <= FEW or count * 8 < (last - first) * BLOCK // 8:
        listed = sql.id_array(block * BLOCK + offset for block in ids for offset in offsets(ids[block]))
        template = "%(expressions)s::bigint[])"
        return Q(
            Func(
                F(column), Value(listed), arg_joiner=" = ANY(", template=template, output_field=BooleanField()
            )
        )
    # An empty block at each end answers for the ids beyond it.
    bitmap = b"".join(
        ids.get(block, 0).to_bytes(BLOCK // 8, "little") for block in range(first - 1, last + 2)
    )
    number: BigIntegerField[int, int] = BigIntegerField()
    distance = Greatest(F(column) - (first - 1) * BLOCK, 0, output_field=number)
    position = Least(distance, len(bitmap) * 8 - 1, output_field=number)
    inside = Q(**{f"{column}__gte": first * BLOCK, f"{column}__lt": (last + 1) * BLOCK})
    return inside & Q(GreaterThan(Func(Value(bitmap), position, function="get_bit", output_field=number), 0))
