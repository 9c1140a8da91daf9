"""Storing totals, and adding them up over windows."""

import operator
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import datetime
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from django.db import transaction
from django.utils import timezone

from triage.budgets import services
from triage.budgets.arithmetic import DAY, HOUR, Usage
from triage.budgets.models import Count, Received, Series, Slo
from triage.core import sql
from triage.errors.models import Service

GRAINS = (1, 10, HOUR, DAY)
EXACT_FOR = 3 * DAY  # as with the roll-ups of events, what is older is known by the hour
# Spans name a dependency by its host, and a crawler has no end of those.
MOST_DEPENDENCIES = 200
OTHER = "(other)"


class Counted(NamedTuple):
    service: Service
    dependency: str
    at: datetime
    total: int
    failed: int | None


def minute_of(at: datetime) -> int:
    return int(at.timestamp()) // 60


def start_of(window: int, now: datetime) -> int:
    """Return a window's first minute. It has that many whole minutes, and the one that is running."""
    start = minute_of(now) - window
    return start - start % HOUR if window > EXACT_FOR else start


# Both in key order, so that two writers cannot deadlock. `Count` gains what the larger of spans and counts has.
_RECEIVE = """
    INSERT INTO budgets_received AS r (minute, series_id, span_total, span_failed, total, failed, unstated)
    SELECT * FROM unnest(%s::int[], %s::int8[], %s::int8[], %s::int8[], %s::int8[], %s::int8[], %s::int8[])
    ORDER BY 1, 2
    ON CONFLICT (minute, series_id) DO UPDATE SET
        span_total = r.span_total + excluded.span_total, span_failed = r.span_failed + excluded.span_failed,
        total = r.total + excluded.total, failed = r.failed + excluded.failed, unstated = r.unstated + excluded.unstated
    RETURNING minute, series_id, span_total, span_failed, total, failed, unstated
"""
_ADD = """
    INSERT INTO budgets_count AS c (grain, minute, series_id, total, failed, unstated)
    SELECT grain, minute - mod(minute, grain), series, sum(total), sum(failed), sum(unstated)
    FROM unnest(%s::int[], %s::int8[], %s::int8[], %s::int8[], %s::int8[])
             AS sent (minute, series, total, failed, unstated),
         unnest(%s::int[]) AS grain
    GROUP BY 1, 2, 3 ORDER BY 1, 2, 3
    ON CONFLICT (grain, minute, series_id) DO UPDATE SET
        total = c.total + excluded.total, failed = c.failed + excluded.failed, unstated = c.unstated + excluded.unstated
"""


@transaction.atomic
def add(counted: Iterable[Counted], *, from_spans: bool = False) -> None:
    """Store totals. They are sorted, as two transactions that made the same series in another order would deadlock."""
    series = cache(_series)
    added: dict[tuple[int, int], list[int]] = {}
    for service, dependency, at, total, failed in sorted(counted, key=lambda it: (it[0].pk, it[1])):
        key, unstated = (minute_of(at), series(service, dependency)), total if failed is None else 0
        amounts = (total, failed or 0, 0, 0, 0) if from_spans else (0, 0, total, failed or 0, unstated)
        added[key] = list(map(operator.add, added.get(key, [0] * 5), amounts))
    if not added:
        return
    gains = []
    for minute, series_id, *now in sql.rows(_RECEIVE, _columns((*key, *each) for key, each in added.items())):
        before = map(operator.sub, now, added[minute, series_id])
        gains.append((minute, series_id, *map(operator.sub, _once(*now), _once(*before))))
    sql.run(_ADD, [*_columns(gains), list(GRAINS)])


def _once(span_total: int, span_failed: int, total: int, failed: int, unstated: int) -> tuple[int, int, int]:
    """Return a minute's total, failed and unstated, taking its spans and its counts for the same requests."""
    return max(total, span_total), max(failed, span_failed), min(unstated, max(0, total - span_total))


def _columns(rows: Iterable[tuple[int, ...]]) -> list[str]:
    return [sql.id_array(column) for column in zip(*rows, strict=True)]


def _series(service: Service, dependency: str) -> int:
    dependency, known = services.dependency_name(dependency), Series.objects.filter(service=service)
    if series := known.filter(dependency=dependency).first():
        return series.pk
    crowded = dependency and known.exclude(dependency="").count() >= MOST_DEPENDENCIES
    if crowded and not Slo.objects.filter(service=service, dependency=dependency).exists():
        dependency = OTHER
    with transaction.atomic():
        series, created = Series.objects.get_or_create(service=service, dependency=dependency)
        if created and not dependency:  # only at first sight, so an SLO that was deleted stays away
            services.add_default(service)
    return series.pk


# `OFFSET 0` makes each piece of the period one range of the index, and not a join with every count.
_SUMS = """
    SELECT s.service_id, s.dependency, c.name, c.total, c.failed, c.unstated FROM budgets_series s JOIN (
        SELECT series_id, name, sum(total) AS total, sum(failed) AS failed, sum(unstated) AS unstated
        FROM unnest(%s::int[], %s::int[], %s::int[], %s::int[]) AS piece (name, size, low, high), LATERAL (
            SELECT * FROM budgets_count WHERE grain = size AND minute >= low AND minute < high OFFSET 0
        ) found WHERE series_id = ANY(%s::int8[]) GROUP BY 1, 2
    ) c ON c.series_id = s.id
"""


def sums(series: Collection[int], starts: Mapping[int, int]) -> dict[tuple[int, str], dict[int, Usage]]:
    """Return the totals since each minute in `starts`, by service id and dependency and then by its key."""
    pieces = [(name, *piece) for name, start in starts.items() for piece in _pieces(start)]
    found: dict[tuple[int, str], dict[int, Usage]] = defaultdict(dict)
    values = [*map(list, zip(*pieces, strict=True)), sql.id_array(series)]
    for service_id, dependency, name, *amounts in sql.rows(_SUMS, values) if series else ():
        found[service_id, dependency][name] = Usage(*map(int, amounts))
    return found


def _pieces(start: int) -> Iterator[tuple[int, int, int]]:
    """Split the time since a minute into (grain, first, end), each as coarse as its boundaries allow."""
    for grain, coarser in pairwise(GRAINS):
        end = start + -start % coarser
        yield grain, start, end
        start = end
    yield GRAINS[-1], start, 2**31 - 1


def remove_expired() -> None:
    now = minute_of(timezone.now())
    Received.objects.filter(minute__lt=now - EXACT_FOR).delete()
    for grain in GRAINS:
        kept = EXACT_FOR if grain < HOUR else services.MOST_DAYS * DAY
        Count.objects.filter(grain=grain, minute__lt=now - kept - DAY).delete()
