"""A page of entries, in order of first failure."""

from datetime import datetime, timedelta
from functools import cached_property
from typing import Annotated

import msgspec
from django.db.models import DateTimeField, F, Func, Q, QuerySet, Value, prefetch_related_objects
from django.db.models.lookups import GreaterThan, LessThan
from msgspec.structs import replace

from dlq.entries.models import Entry
from dlq.entries.queries import counts, entries
from dlq.entries.queries.firsts import Among, first_of
from dlq.search import terms
from dlq.search.actions import ActedOn
from dlq.search.conditions import All
from dlq.search.filters import Filter
from dlq.search.queries import Count, Search
from triage.access.scope import EVERYTHING, Scope
from triage.core import sql
from triage.core.paging import Page, RowId, decode_cursor, encode_cursor
from triage.errors.models import Group

FIRST_PAGES = 10
# With this many matches in the first pages, reading on for the rest costs less than sorting every match.
COMMON = 5
MOST_LISTED = 20_000
FEW = 5_000
MOST_COUNTED = 1_000
COUNTING_SECONDS = 0.5
_FURTHEST = 200_000  # ids on each side of a page, within which its matches are counted first

Place = tuple[datetime, int]
_CURSOR = tuple[Annotated[datetime, msgspec.Meta(tz=True)], RowId]


def page(
    scope: Scope, wanted: Filter, limit: int, cursor: str | None = None, *, oldest_first: bool = False
) -> Page[Entry]:
    return EntryList(scope, wanted, oldest_first=oldest_first).page(limit, cursor)


class EntryList:
    """The entries that match a filter. A page and the total share what has to be looked up for them."""

    def __init__(self, scope: Scope, wanted: Filter, *, oldest_first: bool = False) -> None:
        self.scope, self.wanted, self._oldest_first = scope, wanted, oldest_first
        self._order = ("failed_at", "id") if oldest_first else ("-failed_at", "-id")
        self._few = Q()  # a few entries that include every match, once those are known
        self._nearby = Q()  # the entries that were stored around a page, if matches are common there

    def page(self, limit: int, cursor: str | None = None) -> Page[Entry]:
        """Return a page of them, with their sources and groups."""
        last = decode_cursor(cursor, _CURSOR) if cursor else None
        first = self._first_matches if self.wanted.q or self.wanted.origin else self._first
        found = list(first(last, limit + 1))
        shown = found[:limit]
        prefetch_related_objects(shown, "source", "group")
        return Page(shown, encode_cursor((shown[-1].failed_at, shown[-1].pk)) if len(found) > limit else None)

    def total(self) -> Count:
        """Count them: exactly where counters can say, and otherwise as far as is quick."""
        if self.wanted.has_counters:
            return Count(self._most, True)
        if not (self.wanted.q or self.wanted.origin):
            return self._total_unsearched()
        rows = self._unsearched()
        # A word of the latest incident is common, so the planner would look for it from the oldest entry on.
        if self._nearby:
            nearby = self._search.count(rows.filter(self._nearby), MOST_COUNTED, COUNTING_SECONDS)
            if not nearby.exact:
                return nearby
        return self._search.count(rows, MOST_COUNTED, COUNTING_SECONDS)

    def _total_unsearched(self) -> Count:
        by_actions = self.wanted.is_by_actions
        if by_actions and self._of_actions(self.wanted, 2 * MOST_COUNTED)[MOST_COUNTED - 1 :].exists():
            return Count(MOST_COUNTED, False)
        rows = self._of_actions(self.wanted) if by_actions else self._unsearched()
        number = rows[:MOST_COUNTED].count()
        return Count(number, number < MOST_COUNTED)

    @cached_property
    def _search(self) -> Search:
        return Search(self.wanted.condition() or All(()), is_among_few=self._is_short)

    @cached_property
    def _source_ids(self) -> list[int] | None:
        return self.wanted.source_ids(self.scope)

    @cached_property
    def _group_ids(self) -> list[int] | QuerySet[Group, int] | None:
        return self.wanted.group_ids(self.scope)

    @cached_property
    def _acted_on(self) -> ActedOn:
        return ActedOn(self.wanted.action, self.wanted.outcome)

    def _of_actions(self, wanted: Filter, most: int | None = None) -> QuerySet[Entry]:
        """Begin with whichever are fewer: the actions' entries, or those of the list without that filter."""
        others = replace(wanted, action=None, outcome=None).unsearched(self.scope)
        is_shorter = self._most < self._acted_on.extent.most
        return others.filter(self._acted_on.each() if is_shorter else self._acted_on.found_first(most))

    @cached_property
    def _most(self) -> int:
        """Count the entries in its states, sources and groups."""
        return counts.total(self.scope, self.wanted.states, self._source_ids, self._group_ids)

    @property
    def _is_short(self) -> bool:
        return (self._source_ids, self._group_ids) != (None, None) and self._most <= MOST_LISTED

    def _unsearched(self) -> QuerySet[Entry]:
        return self.wanted.unsearched(self.scope).filter(self._few)

    def _first(self, last: Place | None, limit: int, origin: str | None = None) -> QuerySet[Entry]:
        """Return the start of the list, without searching, and of any origin unless one is given."""
        wanted = replace(self.wanted, origin=origin)
        if wanted.is_by_actions:
            found = self._near_start_of_actions(wanted, last, limit)
            if found is None:
                found = _after(self._of_actions(wanted), last, self._oldest_first)
            return found.order_by(*self._order)[:limit]
        if replace(wanted, q=None, origin=None, since=None, until=None).has_counters and not wanted.source:
            source_ids, group_ids = self._source_ids, self._group_ids
            if isinstance(group_ids, list | None) and (source_ids, group_ids) != (None, None):
                among = Among(source_ids, group_ids, wanted.states, origin, *wanted.period())
                return first_of(among, last, self._oldest_first, limit).order_by(*self._order)[:limit]
        found = _after(wanted.unsearched(self.scope), last, self._oldest_first).order_by(*self._order)
        if len(wanted.states) > 1:
            # The indexes are in order within each state, so take a page of each state and merge those.
            first, *others = (found.filter(state=state)[:limit] for state in wanted.states)
            found = first.union(*others, all=True).order_by(*self._order)
        return found[:limit]

    def _near_start_of_actions(
        self, wanted: Filter, last: Place | None, limit: int
    ) -> QuerySet[Entry] | None:
        """Read on from where their entries begin, which spares sorting them all. Return None if they are sparse."""
        extent = self._acted_on.extent
        around = replace(wanted, action=None, outcome=None)
        if extent.first and extent.last:
            around = around.within(extent.first, extent.last + timedelta(microseconds=1))
        others, size = EntryList(self.scope, around, oldest_first=self._oldest_first), FIRST_PAGES * limit
        while size <= min(extent.most // 2, MOST_LISTED):
            start = [pk for pk, _ in others._first(last, size, wanted.origin).values_list("pk", "failed_at")]
            own = entries(EVERYTHING).filter(self._acted_on.each(), pk__in=sql.ids_subquery(start))
            found = list(own.values_list("pk", flat=True))
            if len(found) >= limit or len(start) < size:
                return entries(self.scope).filter(pk__in=sql.ids_subquery(found))
            size = _enough(size, limit, len(found))
        return None

    def _first_matches(self, last: Place | None, limit: int) -> QuerySet[Entry]:
        """Search the start of the list before all of it, so that a common word costs the same in any list."""
        origin = self.wanted.origin

        def among_first(size: int, of_origin: str | None = None) -> tuple[list[int], bool]:
            start = [pk for pk, _ in self._first(last, size, of_origin).values_list("pk", "failed_at")]
            own = entries(EVERYTHING).filter(
                Q(origin=origin) if origin else Q(), pk__in=sql.ids_subquery(start)
            )
            matches = self._search.first(own, limit, oldest_first=self._oldest_first)
            return matches, len(matches) == limit or len(start) < size

        found, complete = among_first(FIRST_PAGES * limit)
        if not complete and self._is_common(len(found)):
            found, complete = among_first(min(_enough(FIRST_PAGES * limit, limit, len(found)), MOST_LISTED))
        if len(found) == limit:
            reach = max(_enough(max(found) - min(found), MOST_COUNTED, limit), MOST_LISTED)
            self._nearby = Q(pk__range=(found[0] - reach, found[0] + reach)) if reach <= _FURTHEST else Q()
        if not complete:
            self._few = self._narrowed()
            if origin and not (self._few or self._is_short):
                # Many have it, so reading on soon meets them.
                found, complete = among_first((FIRST_PAGES if self.wanted.q else 2) * limit, origin)
        if not complete:
            rest = _after(self._unsearched(), last, self._oldest_first)
            found = self._search.first(rest, limit, oldest_first=self._oldest_first)
        return entries(self.scope).filter(pk__in=found).order_by(*self._order)

    def _is_common(self, found: int) -> bool:
        """Judge by the matches in the first pages. Two may be of one recent order, so the index is asked too."""
        return found >= COMMON or (found >= 2 and self._search.few_candidates(FEW, 0.02) is None)

    def _narrowed(self) -> Q:
        """Return a test for a few entries that include every match, or an empty one if they are many."""
        if not (self._is_short or self.wanted.origin):
            return Q()
        # Origins have no index, which each change of state would have to write. But their words are searchable.
        words = terms.longest_word(self.wanted.origin or "")
        # Asking the index is worth only a fraction of what going without would cost.
        ids = self._search.few_candidates(FEW, 0.01 if self._is_short else 0.3, *words)
        return Q() if ids is None else Q(pk__in=sql.ids_subquery(ids))


def _enough(read: int, wanted: int, found: int) -> int:
    """Return how many to read for the wanted matches, given how many those that were read have had."""
    return 2 * read * wanted // max(found, 1)


def _after(found: QuerySet[Entry], after: Place | None, oldest_first: bool) -> QuerySet[Entry]:
    if after is None:
        return found
    failed_at, entry_id = after
    place = Func(F("failed_at"), F("id"), function="ROW", output_field=DateTimeField())
    last = Func(Value(failed_at), Value(entry_id), function="ROW", output_field=DateTimeField())
    return found.filter((GreaterThan if oldest_first else LessThan)(place, last))
