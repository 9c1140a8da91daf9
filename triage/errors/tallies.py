"""Counting failures as they arrive, and folding those counts into their groups."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

import msgspec
from django.db import transaction

from triage.core import sql
from triage.errors import regressions

# The parts of a statement that count `arrived (group_id, source_id, service_id, at, release, count)`.
COUNT_ARRIVED = """
    tallied AS (
        INSERT INTO errors_tally (group_id, release, source_id, service_id, failures, events, first_seen, last_seen)
        SELECT group_id, release, source_id, service_id, sum(count), sum(count) * (service_id <> 0)::int,
               min(at) FILTER (WHERE count > 0), max(at) FILTER (WHERE count > 0)
        FROM arrived GROUP BY 1, 2, 3, 4
    ), rolled_up AS (
        INSERT INTO errors_rollup (group_id, source_id, service_id, minute, count)
        SELECT group_id, source_id, service_id, date_trunc('minute', at), sum(count) FROM arrived GROUP BY 1, 2, 3, 4
    )
"""
_COUNT = f"""
    WITH arrived AS (
        SELECT *, %s AS source_id, %s AS service_id
        FROM json_to_recordset(%s::json) AS given (group_id int8, at timestamptz, release text, count int)
    ), {COUNT_ARRIVED} SELECT
"""


def count_arrivals(
    arrivals: Iterable[tuple[int, datetime, str]], source_id: int = 0, service_id: int = 0, *, each: int = 1
) -> None:
    """Count (group id, time, release) of a source's entries or a service's events, in their transaction."""
    by_minute: defaultdict[tuple[int, str, float], list[datetime]] = defaultdict(list)
    for group_id, at, release in arrivals:
        by_minute[group_id, release, at.timestamp() // 60].append(at)
    # A minute's earliest and latest say all that is kept of their times, and two rows are far cheaper than thousands.
    rows = [
        {"group_id": group_id, "at": at.astimezone(UTC), "release": release, "count": each * count}
        for (group_id, release, _), times in by_minute.items()
        for at, count in ((min(times), len(times) - 1), (max(times), 1))
    ]
    sql.run(_COUNT, [source_id, service_id, msgspec.json.encode(rows).decode()])


def withdraw(arrivals: Iterable[tuple[int, datetime]], source_id: int) -> None:
    """Take (group id, time) of a source's entries off the charts, as they turn out to have another cause."""
    count_arrivals(((group_id, at, "") for group_id, at in arrivals), source_id, each=-1)


def recount_events(old_group_id: int, new_group_ids: list[int]) -> None:
    """Move the counts of stored events from one group to those that their fingerprints now lead to."""
    query = f"""
        WITH moved AS (
            SELECT f.group_id, e.service_id, e.occurred_at AS at, e.release
            FROM errors_fingerprint f JOIN errors_event e ON e.fingerprint_id = f.id WHERE f.group_id = ANY(%(new)s)
        ), arrived AS (
            SELECT group_id, 0 AS source_id, service_id, at, release, 1 AS count FROM moved
            UNION ALL SELECT %(old)s, 0, service_id, at, release, -1 FROM moved
        ), {COUNT_ARRIVED} SELECT
    """
    sql.run(query, {"old": old_group_id, "new": new_group_ids})


# Adds the rows of `moving`, which has the columns of a part, to the groups' parts.
_ADD_TO_PARTS = """
    INSERT INTO errors_grouppart AS p (group_id, source_id, service_id, failures, first_seen, last_seen, release)
    SELECT group_id, source_id, service_id, sum(failures), min(first_seen), max(last_seen),
           coalesce((array_agg(release ORDER BY last_seen DESC NULLS LAST) FILTER (WHERE release <> ''))[1], '')
    FROM moving GROUP BY 1, 2, 3
    ON CONFLICT (group_id, source_id, service_id) DO UPDATE SET
        failures = p.failures + excluded.failures, first_seen = least(p.first_seen, excluded.first_seen),
        last_seen = greatest(p.last_seen, excluded.last_seen),
        release = coalesce(nullif(excluded.release, ''), p.release)
"""
_PART = "source_id, service_id, failures, first_seen, last_seen, release"


def move_parts(group_ids: Sequence[int], into: int) -> None:
    """Add the parts of merged groups to those of the group that remains."""
    moving = f"DELETE FROM errors_grouppart WHERE group_id = ANY(%s) RETURNING %s::int8 AS group_id, {_PART}"
    sql.run(f"WITH moving AS ({moving}) {_ADD_TO_PARTS}", [list(group_ids), into])


def lock() -> None:
    """Lock the groups' counts. Transactions that change many groups take turns, or they would deadlock."""
    sql.lock("group counts")


# What was counted for a group as it was being merged goes to the group that remains. Depth stays, since
# it follows the entries as they are moved.
_FOLD = f"""
    WITH gone AS (DELETE FROM errors_tally RETURNING *), moving AS (
        SELECT coalesce((SELECT merged_into_id FROM errors_group WHERE id = group_id), group_id) AS group_id,
               source_id, service_id, release, sum(failures) AS failures, sum(events) AS events,
               min(first_seen) AS first_seen, max(last_seen) AS last_seen
        FROM gone WHERE last_seen IS NOT NULL OR events <> 0 OR failures <> 0
        GROUP BY gone.group_id, source_id, service_id, release
    ), parts AS ({_ADD_TO_PARTS}), routed AS (
        SELECT group_id, 0 AS depth, events, first_seen, last_seen, release FROM moving
        UNION ALL SELECT group_id, depth, 0, NULL, NULL, '' FROM gone WHERE depth <> 0
    ), summed AS (
        SELECT group_id, sum(depth) AS depth, sum(events) AS events,
               min(first_seen) AS first_seen, max(last_seen) AS last_seen,
               (array_agg(release ORDER BY last_seen DESC) FILTER (WHERE release <> '' AND last_seen IS NOT NULL))[1]
                   AS release
        FROM routed GROUP BY group_id
    ), changed AS (
        UPDATE errors_group g SET
            depth = g.depth + s.depth, events = g.events + s.events,
            first_seen = least(g.first_seen, s.first_seen), last_seen = greatest(g.last_seen, s.last_seen),
            last_release = coalesce(s.release, g.last_release)
        FROM summed s WHERE g.id = s.group_id RETURNING g.id, g.state, g.resolved_at
    )
    SELECT c.id, m.source_id - m.service_id, m.release, m.last_seen FROM changed c JOIN moving m ON m.group_id = c.id
    WHERE c.state = 'resolved' AND m.last_seen > c.resolved_at OR EXISTS (
        SELECT FROM errors_teamhandling WHERE group_id = c.id AND state = 'resolved' AND m.last_seen > resolved_at
    ) ORDER BY m.last_seen
"""
_REROUTE = """
    UPDATE errors_rollup SET group_id = (SELECT merged_into_id FROM errors_group WHERE id = group_id)
    WHERE fresh AND (SELECT merged_into_id FROM errors_group WHERE id = group_id) IS NOT NULL
"""
# As `sql.fold` does, but in one statement with their classes, or a row that arrived in between would be missed.
_KEY = "group_id, minute, source_id, service_id"
_FOLD_ROLLUPS = f"""
    WITH gone AS (
        DELETE FROM errors_rollup WHERE ({_KEY}) IN (SELECT {_KEY} FROM errors_rollup WHERE fresh) RETURNING *
    ), merged AS (
        INSERT INTO errors_rollup ({_KEY}, count, fresh)
        SELECT {_KEY}, sum(count), false FROM gone GROUP BY {_KEY} HAVING sum(count) <> 0
    )
    INSERT INTO errors_classrollup AS c (minute, error_class, entries, events)
    SELECT minute, error_class, sum(count * (service_id = 0)::int), sum(count * (service_id <> 0)::int)
    FROM gone JOIN errors_group g ON g.id = group_id WHERE fresh GROUP BY 1, 2
    ON CONFLICT (minute, error_class)
    DO UPDATE SET entries = c.entries + excluded.entries, events = c.events + excluded.events
"""


@transaction.atomic
def fold() -> None:
    """Add the tallies to their groups, reopen those that regressed, and merge the new roll-ups."""
    lock()
    regressions.consider(sql.rows(_FOLD))
    sql.run(_REROUTE)
    sql.run(_FOLD_ROLLUPS)
