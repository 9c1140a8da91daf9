"""The newest or oldest entries of some sources or groups, at a cost that does not grow with the others.

Left to itself, or given `=` for the id, the planner may walk every entry of a state until it meets the wanted ones,
which is slow when their incident was not the latest. So a page is taken of each source (or group) and state, and
the pages are merged.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

from django.db.models import BooleanField, QuerySet
from django.db.models.expressions import RawSQL

from dlq.entries.models import Entry, State
from dlq.entries.queries import counts
from triage.access.scope import EVERYTHING, Scope
from triage.core import sql

# A short page of each is merged first. Its last time then stops the full pages early.
_SHORT_PAGES_IN_ONE = 8
# `coalesce` lets NULL stand for all, and keeps the planner from expecting so few rows that it would sort them all.
_MERGED = """
    FROM unnest(%s::int8[]) g (id), unnest(%s::varchar[]) s (state), LATERAL (
        SELECT id, failed_at FROM dlq_entry
        WHERE {each} = ANY(ARRAY[g.id]) AND state = s.state AND (failed_at, id) {beyond} (%s, %s)
          AND failed_at >= %s AND failed_at < %s AND {bound}
          AND coalesce({among} = ANY(%s::int8[]), true) AND coalesce(origin = %s, true)
        ORDER BY {each} {way}, failed_at {way}, id {way} LIMIT %s
    ) e ORDER BY e.failed_at {way}, e.id {way}
"""
_FIRST = """
    ARRAY(WITH bound AS (SELECT e.failed_at {short} OFFSET %s LIMIT 1) SELECT e.id {full} LIMIT %s)
"""


class Among(NamedTuple):
    """Which entries are meant. None stands for all, but sources or groups must be named."""

    source_ids: Sequence[int] | None
    group_ids: Sequence[int] | None
    states: Sequence[str]
    origin: str | None = None
    since: datetime | None = None
    until: datetime | None = None


def first_of(
    among: Among, after: tuple[datetime, int] | None, oldest_first: bool, limit: int
) -> QuerySet[Entry]:
    """Return, unordered, the first entries after a (failed_at, id)."""
    ids, values = _first_ids(among, _fewer_in_sources(among), after, oldest_first, limit)
    return Entry.objects.filter(RawSQL(f"dlq_entry.id = ANY({ids})", values, BooleanField()))


def newest_ids(scope: Scope, group_id: int, each_state: int) -> list[int]:
    """Return a group's newest entries in each state."""
    among = Among(None if scope.source_ids is None else list(scope.source_ids), [group_id], State.values)
    by_source = _fewer_in_sources(among)
    parts = [
        _first_ids(among._replace(states=[state]), by_source, None, False, each_state)
        for state in State.values
    ]
    query = "SELECT " + " || ".join(ids for ids, _ in parts)
    return list(sql.rows(query, [value for _, values in parts for value in values])[0][0])


def _first_ids(
    among: Among, by_source: bool, after: tuple[datetime, int] | None, oldest_first: bool, limit: int
) -> tuple[str, list[Any]]:
    """Return SQL for an array of the first entries' ids, and its values."""
    beyond, way, start, end = (
        (">", "ASC", "-infinity", "infinity") if oldest_first else ("<", "DESC", "infinity", "-infinity")
    )
    # The index is entered at this place, and not at the period's edge, so it must be the further of the two.
    edge = among.since if oldest_first else among.until
    places = [place for place in (after, edge and (edge, 0)) if place]
    ids = {"source_id": among.source_ids, "group_id": among.group_ids}
    each, other = ids if by_source else reversed(ids)
    values = [
        sql.id_array(ids[each] or ()),
        list(among.states),
        *((max if oldest_first else min)(places) if places else (start, 0)),
        among.since or "-infinity",
        among.until or "infinity",
        None if (others := ids[other]) is None else sql.id_array(others),
        among.origin,
    ]
    words = {"each": each, "among": other, "beyond": beyond, "way": way}
    bound = f"coalesce((TABLE bound), '{end}') {beyond}= failed_at"
    query = _FIRST.format(
        short=_MERGED.format(**words, bound="true"), full=_MERGED.format(**words, bound=bound)
    )
    return query, [*values, limit // _SHORT_PAGES_IN_ONE + 1, limit - 1, *values, limit, limit]


def _fewer_in_sources(among: Among) -> bool:
    """Say whether there is less to read in the sources than in the groups, which other teams may fill."""
    source_ids, group_ids, states = among[:3]
    if source_ids is None or group_ids is None:
        return group_ids is None
    return counts.total(EVERYTHING, states, source_ids) < counts.total(EVERYTHING, states, None, group_ids)
