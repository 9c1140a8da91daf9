"""The digits of entries that wait to be indexed, kept with their mark until they are.

Taking them costs far less than indexing, so it keeps up with a flood. They are a small part of an entry and
have no case, and an id is nowhere in a mark's entries unless its digits are among theirs in a row.
"""

import string

from dlq.search import idsets
from dlq.search.idsets import IdSet
from dlq.search.models import Stale
from dlq.search.raw import BYTES, OPAQUE, TEXTS
from triage import sql

# This many entries are sifted quickly enough, so a short burst is spared this step.
LEFT_TO_SIFT = 25_000
_MARKS_A_ROUND = 100
_LARGEST_VALUE = 16 * 2**10
_OTHER_BYTES = bytes(set(range(256)) - set(string.digits.encode()))

_WANTING = f"""
SELECT id, block, entries FROM (
    SELECT id, block, entries, sum(bit_count(entries)) OVER (ORDER BY id DESC) AS behind
    FROM search_stale WHERE digits IS NULL
) marks WHERE behind > %s ORDER BY bit_count(entries) DESC LIMIT {_MARKS_A_ROUND}
"""
_LENGTHS = ", ".join(f"length({name})" for name in BYTES)
_JOINED = [
    *(f"string_agg({name}, '') FILTER (WHERE length({name}) <= {_LARGEST_VALUE})" for name in BYTES),
    *(f"convert_to(string_agg({name}, ''), 'UTF8')" for name in TEXTS),
]
_CONTENTS = f"""
SELECT bool_or({OPAQUE} OR greatest({_LENGTHS}) > {_LARGEST_VALUE}), {", ".join(_JOINED)}
FROM dlq_revision WHERE entry_id = {sql.any_id("%s")}
"""
# What has been erased since must not stay here until the backlog is indexed.
_DROP_OUTDATED = """
UPDATE search_stale old SET digits = '' FROM search_stale new
WHERE old.digits <> '' AND new.block = old.block AND new.id > old.id AND bit_count(new.entries & old.entries) > 0
"""
_JUDGED = """
SELECT block, bit_or(entries)::text, coalesce(digits <> '' AND strpos(digits, %s) = 0, false)
FROM search_stale GROUP BY 1, 3
"""


def take() -> None:
    sql.run(_DROP_OUTDATED)
    for mark, block, entries in sql.rows(_WANTING, [LEFT_TO_SIFT]):
        ids = sql.id_array(block * idsets.BLOCK + offset for offset in idsets.offsets(int(entries, 2)))
        ((unreadable, *columns),) = sql.binary_rows(_CONTENTS, [ids])
        digits = b"".join([column.translate(None, _OTHER_BYTES) for column in columns if column])
        # The space tells entries without any digit from those that could not be read.
        Stale.objects.filter(pk=mark).update(digits="" if unreadable else f" {digits.decode()}")


def lacking(needle: str) -> IdSet:
    """Waiting entries that cannot hold this. One that has several marks must be cleared by each."""
    marks = sql.rows(_JUDGED, ["".join(filter(str.isdigit, needle))])
    cleared, others = (
        {block: int(bits, 2) for block, bits, lacks in marks if lacks is wanted} for wanted in (True, False)
    )
    return idsets.without(cleared, others)
