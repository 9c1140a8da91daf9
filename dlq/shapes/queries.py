"""The shapes of a group's unresolved entries."""

from datetime import timedelta
from typing import NamedTuple

from django.utils import timezone

from dlq.entries.models import State
from dlq.entries.queries import counts, entries
from dlq.payloads.decoding import decode
from dlq.search import language, masked
from dlq.search.filters import Filter
from dlq.search.stored import Settings, StoredEntry
from dlq.shapes import splitting
from dlq.shapes.describing import compare, describe
from dlq.shapes.reading import Reader
from dlq.shapes.structures import Structure, Table, structure_of
from dlq.shapes.suggesting import suggest
from dlq.sources.queries import sources
from dlq.wire.message import FailureInfo, Message
from triage.access.scope import Scope
from triage.core.problems import invalid

SAMPLE = 600
LONGEST_PASTED = 200_000
_MOST_UNUSUAL = 300
_MOST_GOOD = 200
_MOST_SOURCES = 10
# A filter takes no empty search.
_EVERY_ENTRY = "has:@key OR -has:@key"
_SAME = {
    "sample": "The same fields and types as the sample",
    "requeued": "The same fields and types as messages that succeeded",
    "shapes": "The usual fields and types",
}


class Shape(NamedTuple):
    count: int  # type: ignore[assignment]
    summary: str
    q: str  # selects its entries among the group's unresolved ones
    jq: str  # the obvious repair, if there is one


class Shapes(NamedTuple):
    items: list[Shape]  # the largest first
    compared_with: str  # "sample", "requeued" or "shapes"


def shapes(scope: Scope, group_id: int, pasted: str = "") -> Shapes:
    """Split a group's unresolved entries. Samples decide where to split, and searches of all entries count."""
    reader = Reader(Filter(group=group_id, state="unresolved").unsearched(scope))
    good = _of_pasted(pasted, reader.settings) if pasted.strip() else []
    ids = list(reader.entries.values_list("pk", flat=True))
    if not (sample := reader.sample(ids, SAMPLE)):
        return Shapes([], "shapes")
    compared_with = "sample" if good else "requeued"
    good = good or [each for each in reader.sample(_succeeded(scope, group_id, reader), _MOST_GOOD) if each]
    compared_with = compared_with if good else "shapes"
    unusual = reader.sample(reader.unusual(sample), _MOST_UNUSUAL) if len(sample) < len(ids) else []
    parts = splitting.split(sample, unusual, good)
    table = Table([*sample, *unusual, *good])
    good_rows = table.everyone & ~sum(part.rows for part in parts)
    found = []
    for part in parts:
        others = [good_rows] if good else [other.rows for other in parts if other != part]
        same = _SAME[compared_with] if others else "One set of fields and types, apart from optional fields"
        if selected := reader.select(language.parse(part.q)) if part.q else ids:
            differences = compare(table, part.rows, others)
            summary = describe(table, part.rows, differences, same)
            jq = suggest(table, part.rows, differences, min(selected), others_work=bool(good))
            found.append(Shape(len(selected), summary, part.q or _EVERY_ENTRY, jq))
    return Shapes(sorted(found, key=lambda each: -each.count), compared_with)


def _succeeded(scope: Scope, group_id: int, reader: Reader) -> list[int]:
    """Return entries of the group's sources and origins that were requeued, and outlasted the watch for bounces."""
    own = list(counts.depths(scope, group_id))[:_MOST_SOURCES]
    origins = set(reader.entries.values_list("origin", flat=True)[:SAMPLE])
    found: list[int] = []
    for source in sources(scope).filter(pk__in=own).only("watch_seconds", "bounce_seconds"):
        before = timezone.now() - timedelta(seconds=max(source.watch_seconds, source.bounce_seconds))
        requeued = entries(scope).filter(source=source, state=State.REQUEUED).order_by("-failed_at", "-id")
        latest = requeued.values_list("pk", "origin", "changed_at", "traceable")[: 10 * _MOST_GOOD]
        found += [
            pk for pk, origin, at, traceable in latest if origin in origins and at < before and traceable
        ]
    return found


def _of_pasted(text: str, settings: Settings) -> list[Structure]:
    """Read one message, or one JSON message a line, masked as entries are."""
    if len(text) > LONGEST_PASTED:
        raise invalid("sample", f"it may have {LONGEST_PASTED:,} characters.")
    whole, *lines = (
        Message(each.encode(errors="replace")) for each in (text.strip(), *text.split("\n")) if each.strip()
    )
    each_a_line = all(decode(line, {}).syntax == "json" for line in lines)
    pasted = [
        StoredEntry(0, 0, "", False, message, FailureInfo(), "", "", {})
        for message in (lines[:_MOST_GOOD] if each_a_line else [whole])
    ]
    found = [structure_of(entry) for entry in masked.mask(pasted, settings.masker)]
    problem = "" if each_a_line else decode(whole, {}).problem
    if problem or not any(found):
        raise invalid("sample", problem or "it has no fields. Paste a body in JSON or XML.")
    return [each for each in found if each]
