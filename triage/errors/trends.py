"""Failures over time, read from the roll-ups."""

import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, NamedTuple

from django.db import transaction
from django.utils import timezone

from triage.access.scope import Scope
from triage.core import sql
from triage.diagnosis.types import ErrorClass
from triage.errors import own_parts
from triage.errors.models import Group

Only = Literal["entries", "events"] | None
_AMOUNT = {None: "entries + events", "entries": "entries", "events": "events"}
_SPLIT = "count * (service_id = 0)::int AS entries, count * (service_id <> 0)::int AS events"
_ROLLUPS = f"SELECT minute, group_id, source_id, service_id, {_SPLIT} FROM errors_rollup"
_ALL_BY_GROUP = f"""
    SELECT minute, group_id, {_SPLIT} FROM errors_rollup WHERE fresh
    UNION ALL SELECT minute, group_id, entries, events FROM errors_grouprollup
"""
_WITH_CLASS = (
    "SELECT minute, error_class, r.entries, r.events FROM ({}) r JOIN errors_group g ON g.id = group_id"
)
_ALL_BY_CLASS = f"""
    {_WITH_CLASS.format(f"{_ROLLUPS} WHERE fresh")}
    UNION ALL SELECT minute, error_class, entries, events FROM errors_classrollup
"""
_EPOCH = datetime.fromtimestamp(0, UTC)
_STEP_MINUTES = (1, 2, 5, 10, 15, 20, 30, 60, 120, 180, 360, 720, 1440)
_BUCKET = "floor(date_part('epoch', minute - %(start)s) / %(seconds)s)::int"
_MANY_GROUPS = 10_000
# Summed as floats, which are exact up to 2**53. A sum of bigints is numeric, and takes half as long again.
_TOP = """
    SELECT group_id, total::bigint FROM (
        SELECT group_id, sum((entries + events)::float8) AS total FROM ({rows}) counted
        WHERE minute >= %(start)s AND minute < %(end)s GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT %(limit)s
    ) top WHERE total > 0 ORDER BY total DESC, group_id
"""
_TOP_REPORTERS = """
    SELECT group_id, count(*), min(first), max(last),
           (array_agg(ARRAY[source_id, service_id, total] ORDER BY total DESC, source_id, service_id))[:%s]
    FROM (
        SELECT group_id, source_id, service_id, min(minute) AS first, max(minute) AS last, sum(count)::int8 AS total
        FROM errors_rollup WHERE minute >= %s AND minute < %s AND {where} GROUP BY 1, 2, 3
    ) parts WHERE total > 0 GROUP BY 1
"""


class Reporters(NamedTuple):
    """The sources and services in which a group failed during a period."""

    number: int
    first: datetime
    last: datetime
    largest: list[list[int]]  # source id, service id and count; one of the ids is 0


@dataclass(frozen=True)
class Trend:
    """Counts for each step from `times[0]`. Classes with no failure in the range are left out."""

    times: list[datetime]
    step: timedelta
    by_class: dict[str, list[int]]

    @property
    def totals(self) -> list[int]:
        return [sum(counts) for counts in zip([0] * len(self.times), *self.by_class.values(), strict=True)]

    @property
    def start(self) -> datetime:
        return self.times[0]

    @property
    def end(self) -> datetime:
        return self.times[-1] + self.step


def series(
    start: datetime,
    end: datetime | None = None,
    *,
    source_id: int | None = None,
    service_id: int | None = None,
    only: Only = None,
    points: int = 60,
    step: timedelta | None = None,
    scope: Scope,
) -> Trend:
    """Count failures by class over time, of everything or of one source or service.

    Give the `step` of a `charts.TimeRange`, or get about `points` steps of a round length.
    """
    times, step = _steps(start, end or timezone.now(), points, step)
    rows = _by_class(_where(scope, only, source_id, service_id))
    found = _counts("error_class", rows, only, times, step)
    return Trend(times, step, {name.value: found[name] for name in ErrorClass if name in found})


def by_kind(group_id: int, times: list[datetime], step: timedelta, *, scope: Scope) -> dict[str, list[int]]:
    """Count a group's "entries" and its "events" in each step, leaving out a kind that it has none of."""
    query = f"""
        SELECT {_BUCKET}, sum(entries)::bigint, sum(events)::bigint FROM ({_by_group(_where(scope))}) counted
        WHERE group_id = {group_id:d} AND minute >= %(start)s AND minute < %(end)s GROUP BY 1
    """
    found = {kind: [0] * len(times) for kind in ("entries", "events")}
    for bucket, entries, events in sql.rows(query, _window(times, step)):
        found["entries"][bucket], found["events"][bucket] = entries, events
    return {kind: counts for kind, counts in found.items() if any(counts)}


def sparklines(
    of: Literal["group", "source", "service"],
    ids: Collection[int],
    start: datetime | None = None,
    end: datetime | None = None,
    *,
    only: Only = None,
    points: int = 24,
    scope: Scope,
) -> dict[int, list[int]]:
    """Count failures over time for each id, in one query. The range is the last day unless given."""
    end = end or timezone.now()
    times, step = _steps(start or end - timedelta(days=1), end, points)
    if of == "group":
        rows = _by_group(_where(scope, only))
    else:
        rows = f"{_ROLLUPS} WHERE {_where(scope)} AND {'service' if of == 'source' else 'source'}_id = 0"
    rows = f"SELECT * FROM ({rows}) r WHERE {_among(f'{of}_id', ids)}"
    found = _counts(f"{of}_id", rows, only, times, step) if ids else {}
    return {id_: found.get(id_) or [0] * len(times) for id_ in ids}


def totals(
    only: Only, start: datetime | None = None, end: datetime | None = None, *, scope: Scope
) -> dict[str, int]:
    """Count failures by class, in a period or ever."""
    if not (start or end or scope.is_everything):
        return own_parts.failures_by_class(scope, only)
    query = f"""
        SELECT error_class, sum({_AMOUNT[only]})::bigint FROM ({_by_class(_where(scope, only))}) counted
        WHERE minute >= %s AND minute < %s GROUP BY 1
    """
    return dict(sql.rows(query, [start or "-infinity", end or "infinity"]))


def top_groups(
    limit: int, start: datetime, end: datetime, service_id: int | None = None, *, scope: Scope
) -> list[tuple[Group, int]]:
    """Return the groups that failed most in a period, each with its count."""
    query = _TOP.format(rows=_by_group(_where(scope, service_id=service_id)))
    many = Group.objects.filter(last_seen__gte=start).order_by("last_seen")[_MANY_GROUPS:].exists()
    with transaction.atomic():
        # A hash table of that many groups takes twice as long as adding them up in the order of their index.
        sql.run("SELECT set_config('enable_hashagg', %s, true)", ["off" if many else "on"])
        counts = dict(sql.rows(query, {"start": start, "end": end, "limit": limit}))
    groups = Group.objects.counted().in_bulk(counts)
    own_parts.as_seen(scope, groups.values())
    return [(groups[group_id], count) for group_id, count in counts.items()]


def top_reporters(
    group_ids: Collection[int], limit: int, start: datetime, end: datetime, *, scope: Scope
) -> dict[int, Reporters]:
    """Return, for each of these groups that failed in a period, where it failed most."""
    query = _TOP_REPORTERS.format(where=f"{_where(scope)} AND {_among('group_id', group_ids)}")
    return {group_id: Reporters(*rest) for group_id, *rest in sql.rows(query, [limit, start, end])}


def _where(
    scope: Scope, only: Only = None, source_id: int | None = None, service_id: int | None = None
) -> str:
    """Return the SQL condition for the roll-ups of a scope that have these ids. The other side's id is 0."""
    allowed = {"source_id": scope.source_ids, "service_id": scope.service_ids}
    parts = [_among(column, {0, *values}) for column, values in allowed.items() if values is not None]
    if source_id is not None:
        parts.append(f"source_id = {source_id:d} AND service_id = 0")
    if service_id is not None:
        parts.append(f"source_id = 0 AND service_id = {service_id:d}")
    if parts and only:  # this only spares reading the other kind
        parts.append("service_id = 0" if only == "entries" else "source_id = 0")
    return " AND ".join(parts) or "true"


def _among(column: str, ids: Collection[int]) -> str:
    return f"{column} = ANY('{sql.id_array(map(int, ids))}'::int8[])"


def _by_group(where: str) -> str:
    """Return SQL for the roll-ups with their groups. Those of everything are already added up."""
    return _ALL_BY_GROUP if where == "true" else f"{_ROLLUPS} WHERE {where}"


def _by_class(where: str) -> str:
    """Return SQL for the roll-ups with their classes."""
    return _ALL_BY_CLASS if where == "true" else _WITH_CLASS.format(_by_group(where))


def _steps(
    start: datetime, end: datetime, points: int, step: timedelta | None = None
) -> tuple[list[datetime], timedelta]:
    """Return steps on round times that cover the range, which stops short of `end`."""
    wanted = (end - start).total_seconds() / 60 / points * 0.99
    step = step or timedelta(minutes=next((size for size in _STEP_MINUTES if size >= wanted), 1440))
    first = start - (start - _EPOCH) % step
    return [first + step * number for number in range(max(1, math.ceil((end - first) / step)))], step


def _counts(key: str, rows: str, only: Only, times: list[datetime], step: timedelta) -> dict[Any, list[int]]:
    query = f"""
        SELECT {key}, {_BUCKET}, sum({_AMOUNT[only]})::bigint FROM ({rows}) counted
        WHERE minute >= %(start)s AND minute < %(end)s GROUP BY 1, 2 HAVING sum({_AMOUNT[only]}) > 0
    """
    found: dict[Any, list[int]] = defaultdict(lambda: [0] * len(times))
    for name, bucket, count in sql.rows(query, _window(times, step)):
        found[name][bucket] = count
    return dict(found)


def _window(times: list[datetime], step: timedelta) -> dict[str, Any]:
    return {"start": times[0], "end": times[-1] + step, "seconds": step.total_seconds()}
