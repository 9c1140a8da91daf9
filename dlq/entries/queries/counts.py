"""Totals of entries, read from the counters that triggers keep, and the age of the oldest."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from django.db.models import QuerySet, Sum

from dlq.entries.models import DEPTH_STATES, Entry, EntryCount, PreexistingCount, State
from dlq.sources.models import Source
from triage.access.scope import EVERYTHING, Scope
from triage.core import sql
from triage.errors import queries as error_queries
from triage.errors.models import Group


@dataclass
class Counts:
    by_state: dict[str, int] = field(default_factory=dict.fromkeys(State.values, 0).copy)

    @property
    def depth(self) -> int:
        return sum(self.by_state[state] for state in DEPTH_STATES)


def counters(scope: Scope) -> QuerySet[EntryCount]:
    """Return the counter rows, whose `count`s are to be added up. Group 0 holds each source's totals."""
    return EntryCount.objects.filter(scope.of_sources())


def by_source(
    scope: Scope, group_id: int = 0, source_ids: Sequence[int] | None = None
) -> defaultdict[int, Counts]:
    """Count each source's entries, or those of them in one group."""
    rows = counters(scope).filter(group_id=group_id)
    if source_ids is not None:
        rows = rows.filter(source_id__among=source_ids)
    counts: defaultdict[int, Counts] = defaultdict(Counts)
    for source_id, state, count in rows.values_list("source_id", "state").annotate(Sum("count")):
        counts[source_id].by_state[state] = count
    return counts


def of_sources(source_ids: Sequence[int]) -> defaultdict[int, Counts]:
    return by_source(EVERYTHING, source_ids=source_ids)


def in_states(scope: Scope, states: Sequence[str], group_id: int = 0) -> dict[int, int]:
    """Count the entries in these states by source id, leaving out the sources that have none."""
    rows = counters(scope).filter(group_id=group_id, state__in=states).values_list("source_id")
    return dict(rows.annotate(total=Sum("count")).filter(total__gt=0))


def depths(scope: Scope, group_id: int = 0) -> dict[int, int]:
    """Return the depth of each source that has any, or that of one group in it."""
    return in_states(scope, DEPTH_STATES, group_id)


def of_source(source_id: int) -> Counts:
    return of_sources([source_id])[source_id]


def of_any_state(source: Source, **signal: object) -> int:
    return sum(of_source(source.pk).by_state.values())


def total(
    scope: Scope,
    states: Sequence[str],
    source_ids: Sequence[int] | None = None,
    group_ids: Sequence[int] | QuerySet[Group, int] | None = None,
) -> int:
    """Count the entries in these states, sources and groups. None stands for all."""
    rows = counters(scope).filter(state__in=states, group_id__in=[0] if group_ids is None else group_ids)
    if source_ids is not None:
        rows = rows.filter(source_id__among=source_ids)
    return rows.aggregate(total=Sum("count"))["total"] or 0


def depths_by_group(scope: Scope, source_ids: Sequence[int] | None = None) -> dict[int, dict[int, int]]:
    """Return {source id: {group id: depth}}, leaving out those with no depth."""
    rows = counters(scope).filter(state__in=DEPTH_STATES, group_id__gt=0)
    if source_ids is not None:
        rows = rows.filter(source_id__among=source_ids)
    return _by_source_and_group(rows)


def preexisting(scope: Scope, source_ids: Sequence[int]) -> dict[int, dict[int, int]]:
    """Return, as `depths_by_group` does, the part of the depth that was there before collecting began."""
    rows = PreexistingCount.objects.filter(scope.of_sources(), source_id__in=sql.ids_subquery(source_ids))
    return _by_source_and_group(rows)


def _by_source_and_group(rows: QuerySet[Any]) -> dict[int, dict[int, int]]:
    summed = rows.values_list("source_id", "group_id").annotate(depth=Sum("count")).filter(depth__gt=0)
    depths: dict[int, dict[int, int]] = {}
    for source_id, group_id, depth in summed:
        depths.setdefault(source_id, {})[group_id] = depth
    return depths


def oldest_after(times: Mapping[int, datetime]) -> dict[int, datetime]:
    """Like `oldest`, among the entries that failed after each source's time and are not preexisting."""
    query = """
        SELECT s.id, min(e.failed_at)
        FROM unnest(%s::int8[], %s::timestamptz[]) s (id, after), unnest(%s::varchar[]) d (state), LATERAL (
            SELECT failed_at FROM dlq_entry
            WHERE source_id = s.id AND state = d.state AND failed_at > s.after AND NOT preexisting
            ORDER BY source_id, state, failed_at LIMIT 1
        ) e GROUP BY s.id
    """
    return dict(sql.rows(query, [list(times), list(times.values()), list(DEPTH_STATES)])) if times else {}


def top_depths(scope: Scope, limit: int, source_id: int | None = None) -> dict[int, int]:
    """Return the depths of the groups that have the most, by id and the deepest first."""
    rows = counters(scope).filter(state__in=DEPTH_STATES, group_id__gt=0)
    if source_id is not None:
        rows = rows.filter(source_id=source_id)
    elif scope.source_ids is None:
        rows = rows.filter(group_id__among=error_queries.deepest_group_ids(2 * limit))
    summed = rows.values_list("group_id").annotate(depth=Sum("count")).filter(depth__gt=0)
    return dict(summed.order_by("-depth", "group_id")[:limit])


def top_groups(scope: Scope, limit: int, source_id: int | None = None) -> list[tuple[Group, int]]:
    """Return the groups with the most depth, each with that depth."""
    depths = top_depths(scope, limit, source_id)
    groups = error_queries.groups(EVERYTHING).in_bulk(depths)
    error_queries.as_seen(scope, groups.values())
    return [(groups[group_id], depth) for group_id, depth in depths.items()]


def oldest(source_ids: Sequence[int]) -> dict[int, datetime]:
    """Return when the oldest entry that counts toward depth failed, for those sources that have one."""
    query = """
        SELECT s.id, min(e.failed_at) FROM (
            SELECT source_id, state FROM dlq_entrycount
            WHERE group_id = 0 AND source_id = ANY(%s::int8[]) AND state = ANY(%s::varchar[])
            GROUP BY 1, 2 HAVING sum(count) > 0
        ) s (id, state), LATERAL (
            SELECT failed_at FROM dlq_entry WHERE source_id = s.id AND state = s.state
            ORDER BY source_id, state, failed_at LIMIT 1
        ) e GROUP BY s.id
    """
    return dict(sql.rows(query, [sql.id_array(source_ids), list(DEPTH_STATES)]))


def oldest_of_all(scope: Scope) -> datetime | None:
    """Return when the oldest entry that counts toward depth failed."""
    if scope.source_ids is not None:
        return min(oldest(list(scope.source_ids)).values(), default=None)
    times = Entry.objects.order_by("failed_at").values_list("failed_at", flat=True)
    first, *others = (
        times.filter(state=state)[:1] for state in DEPTH_STATES
    )  # the index is in order within a state
    return min(first.union(*others, all=True), default=None)
