"""Counting failures as they arrive, and folding those counts into their groups."""

from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime

from triage import sql
from triage.errors.models import Rollup, Tally

_TALLY = {
    "group_id": "int8",
    "events": "int8",
    "first_seen": "timestamptz",
    "last_seen": "timestamptz",
    "release": "varchar",
}
_ROLLUP = {
    "minute": "timestamptz",
    "group_id": "int8",
    "source_id": "int8",
    "service_id": "int8",
    "count": "int8",
}


def count_arrivals(
    arrivals: Iterable[tuple[int, datetime, str]], source_id: int = 0, service_id: int = 0
) -> None:
    """Count (group id, time, release) of a source's entries or a service's events, in their transaction."""
    times: dict[tuple[int, str], list[datetime]] = {}
    minutes: Counter[tuple[int, int]] = Counter()
    for group_id, at, release in arrivals:
        times.setdefault((group_id, release), []).append(at)
        minutes[group_id, int(at.timestamp()) // 60] += 1
    tallies = [
        (group_id, len(seen) if service_id else 0, min(seen), max(seen), release)
        for (group_id, release), seen in times.items()
    ]
    rollups = [
        (datetime.fromtimestamp(minute * 60, UTC), group_id, source_id, service_id, count)
        for (group_id, minute), count in minutes.items()
    ]
    sql.copy(Tally, _TALLY, tallies)
    sql.copy(Rollup, _ROLLUP, rollups)


def fold() -> None:
    sql.run(
        """
        WITH gone AS (DELETE FROM errors_tally RETURNING *), summed AS (
            SELECT group_id, sum(depth) AS depth, sum(events) AS events,
                   min(first_seen) AS first_seen, max(last_seen) AS last_seen,
                   (array_agg(release ORDER BY last_seen DESC) FILTER (WHERE release <> ''))[1] AS release
            FROM gone GROUP BY group_id
        )
        UPDATE errors_group g SET
            depth = g.depth + s.depth, events = g.events + s.events,
            first_seen = least(g.first_seen, s.first_seen), last_seen = greatest(g.last_seen, s.last_seen),
            last_release = coalesce(s.release, g.last_release)
        FROM summed s WHERE g.id = s.group_id
        """
    )
    sql.fold(Rollup, ["group_id", "minute", "source_id", "service_id"])
