"""A page of entries, in order of first failure."""

from datetime import datetime
from typing import Annotated

import msgspec
from django.db.models import DateTimeField, F, Func, QuerySet, Value, prefetch_related_objects
from django.db.models.lookups import GreaterThan, LessThan

from dlq.filters import Filter
from dlq.models import Entry
from dlq.search.query import narrow
from triage.paging import Page, RowId, decode_cursor, encode_cursor


def page(wanted: Filter, limit: int, cursor: str | None = None, *, oldest_first: bool = False) -> Page[Entry]:
    """The entries come with their source and group."""
    order = ("failed_at", "id") if oldest_first else ("-failed_at", "-id")
    entries = wanted.unsearched().order_by(*order)
    if cursor:
        entries = _after(entries, cursor, oldest_first)
    if wanted.q:
        entries = narrow(entries, wanted.q, limit + 1)
    elif wanted.action is None and len(wanted.states) > 1:
        # The indexes are in order within each state, so take a page of each state and merge those.
        first, *others = (entries.filter(state=state)[: limit + 1] for state in wanted.states)
        entries = first.union(*others, all=True).order_by(*order)
    found = list(entries[: limit + 1])
    shown = found[:limit]
    prefetch_related_objects(shown, "source", "group")
    return Page(shown, encode_cursor((shown[-1].failed_at, shown[-1].pk)) if len(found) > limit else None)


def _after(entries: QuerySet[Entry], cursor: str, oldest_first: bool) -> QuerySet[Entry]:
    failed_at, entry_id = decode_cursor(cursor, tuple[Annotated[datetime, msgspec.Meta(tz=True)], RowId])
    place = Func(F("failed_at"), F("id"), function="ROW", output_field=DateTimeField())
    last = Func(Value(failed_at), Value(entry_id), function="ROW", output_field=DateTimeField())
    return entries.filter((GreaterThan if oldest_first else LessThan)(place, last))
