"""A scan of raw columns, which rules out most of a large backlog faster than it could be read.

It only chooses what to read: whether an entry matches is decided on its masked contents.
"""

import re

from django.db.models import BooleanField
from django.db.models.expressions import RawSQL

from dlq.models import Revision
from dlq.search import idsets
from dlq.search.idsets import IdSet
from dlq.search.terms import Term

_BYTES = ("body", "key", "words")
_TEXTS = ("error_type", "error_message", "message_id", "correlation_id", "trace_id")
# Bodies whose text is not in their bytes: binary, compressed, UTF-16 or base64.
_OPAQUE = r"""
CASE WHEN substr(body, 1, 1) IN ('{', '[') THEN body LIKE '%%\\_base64"%%'
ELSE length(encode(substr(body, 1, 16), 'escape')) > least(length(body), 16)
     OR substr(body, 1, 3) IN ('eyJ', 'H4s') END
"""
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
    pattern = "%" + needle.replace("_", r"\_") + "%"
    # Digits have no case, so their outline is a test that needs no lower-case copy of each body.
    outline = ("%" + re.sub("[a-z]", "_", needle).strip("_") + "%").encode()
    tests = [
        f"({column} LIKE %s AND lower(encode({column}, 'escape') COLLATE \"C\") LIKE %s)" for column in _BYTES
    ]
    tests += [f'lower({column} COLLATE "C") LIKE %s' for column in _TEXTS]
    params = [outline, pattern] * len(_BYTES) + [pattern] * (len(_TEXTS) + 1)
    could_match = RawSQL(" OR ".join([*tests, _OPAQUE, _SAMPLES]), params, output_field=BooleanField())
    revisions = Revision.objects.filter(idsets.condition("entry_id", waiting), could_match)
    return idsets.of(revisions.values_list("entry_id", flat=True))
