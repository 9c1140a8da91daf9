"""A scan of raw columns, which rules out most of a large backlog faster than it could be read.

It only chooses what to read: whether an entry matches is decided on its masked contents.
"""

import re

from django.db.models import BooleanField
from django.db.models.expressions import RawSQL

from dlq.models import Revision
from dlq.search import digits, idsets
from dlq.search.idsets import IdSet
from dlq.search.raw import BYTES, OPAQUE, TEXTS
from dlq.search.terms import Term, is_id

_MOST_SCANS = 4
# Traces are stored compressed, so the first trace of each cause stands in for the others.
_SAMPLES = """
fingerprint_id IN (
    SELECT id FROM errors_fingerprint WHERE lower(encode(sample, 'escape') COLLATE "C") LIKE %s
)
"""


def sift(waiting: IdSet, query: list[Term]) -> IdSet:
    needles = [needle for term in query for needle in term.needles]
    if not needles:
        return waiting
    needle = max(needles, key=lambda each: len(each) + 2 * sum(map(str.isdigit, each)))
    if is_id(needle):
        waiting = idsets.without(waiting, digits.lacking(needle))
    candidates = Revision.objects.filter(_could_hold(needle)).values_list("entry_id", flat=True)
    parts = idsets.stretches(waiting, _MOST_SCANS)
    return idsets.of(each for part in parts for each in candidates.filter(idsets.condition("entry_id", part)))


def _could_hold(needle: str) -> RawSQL:
    pattern = "%" + needle.replace("_", r"\_") + "%"
    # Digits have no case, so their outline is a test that needs no lower-case copy of each value.
    outline = "%" + re.sub("[a-z]", "_", needle).strip("_") + "%"
    tests: dict[str, list[str | bytes]] = {OPAQUE: []}
    for column in (*BYTES, *TEXTS, *([] if is_id(needle) else ["error_type"])):
        text, shape = (
            (f"encode({column}, 'escape')", outline.encode()) if column in BYTES else (column, outline)
        )
        test = f'octet_length({column}) >= {len(needle)} AND {column} LIKE %s AND lower({text} COLLATE "C") LIKE %s'
        tests[test] = [shape, pattern]
    # An id in one trace says nothing of the others, and would have all of its group read.
    if not is_id(needle):
        tests[_SAMPLES] = [pattern]
    params = [param for each in tests.values() for param in each]
    return RawSQL(" OR ".join(tests), params, output_field=BooleanField())
