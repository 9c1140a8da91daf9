"""Failures over time, read from the roll-ups."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

from django.utils import timezone

from triage import sql
from triage.diagnosis.types import ErrorClass

Only = Literal["entries", "events"] | None
_ONLY = {None: "true", "entries": "r.source_id <> 0", "events": "r.service_id <> 0"}
_EPOCH = datetime.fromtimestamp(0, UTC)
_STEP_MINUTES = (1, 2, 5, 10, 15, 20, 30, 60, 120, 180, 360, 720, 1440)
_BUCKET = "floor(date_part('epoch', r.minute - %(start)s) / %(seconds)s)::int"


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
    group_id: int | None = None,
    only: Only = None,
    points: int = 60,
    step: timedelta | None = None,
) -> Trend:
    """Failures by class, of everything or of one source, service or group.

    Give the `step` of a `charts.TimeRange`, or get about `points` steps of a round length.
    """
    times, step = _steps(start, end or timezone.now(), points, step)
    scope = {"source_id": source_id, "service_id": service_id, "group_id": group_id}
    conditions = [_ONLY[only], *(f"r.{name} = %({name})s" for name in scope if scope[name] is not None)]
    found = _counts(
        "g.error_class", "JOIN errors_group g ON g.id = r.group_id", conditions, scope, times, step
    )
    return Trend(times, step, {name.value: found[name] for name in ErrorClass if name in found})


def sparklines(
    of: Literal["group", "source", "service"],
    ids: Collection[int],
    start: datetime | None = None,
    end: datetime | None = None,
    *,
    only: Only = None,
    points: int = 24,
) -> dict[int, list[int]]:
    """Counts over time for each id, in one query. The range is the last day unless given."""
    end = end or timezone.now()
    times, step = _steps(start or end - timedelta(days=1), end, points)
    conditions = [_ONLY[only], f"r.{of}_id = ANY(%(ids)s::bigint[])"]
    found = _counts(f"r.{of}_id", "", conditions, {"ids": sql.id_array(ids)}, times, step) if ids else {}
    return {id_: found.get(id_) or [0] * len(times) for id_ in ids}


def _steps(
    start: datetime, end: datetime, points: int, step: timedelta | None = None
) -> tuple[list[datetime], timedelta]:
    """Steps on round times that cover the range, which stops short of `end`."""
    wanted = (end - start).total_seconds() / 60 / points * 0.99
    step = step or timedelta(minutes=next((size for size in _STEP_MINUTES if size >= wanted), 1440))
    first = start - (start - _EPOCH) % step
    return [first + step * number for number in range(max(1, math.ceil((end - first) / step)))], step


def _counts(
    key: str,
    join: str,
    conditions: list[str],
    values: Mapping[str, Any],
    times: list[datetime],
    step: timedelta,
) -> dict[Any, list[int]]:
    query = f"""
        SELECT {key}, {_BUCKET}, sum(r.count)::bigint FROM errors_rollup r {join}
        WHERE r.minute >= %(start)s AND r.minute < %(end)s AND {" AND ".join(conditions)}
        GROUP BY 1, 2 HAVING sum(r.count) > 0
    """
    window = {"start": times[0], "end": times[-1] + step, "seconds": step.total_seconds()}
    found: dict[Any, list[int]] = defaultdict(lambda: [0] * len(times))
    for name, bucket, count in sql.rows(query, {**values, **window}):
        found[name][bucket] = count
    return dict(found)
