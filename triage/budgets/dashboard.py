"""What failed most in a period, and how each dependency fared."""

from collections import Counter
from datetime import datetime
from typing import NamedTuple

from triage import sql
from triage.budgets import counts
from triage.budgets.arithmetic import Usage
from triage.budgets.models import Series
from triage.budgets.slos import EXCLUDED
from triage.errors.models import Group, Service

TOP_GROUPS = 10


class Failures(NamedTuple):
    entries: int
    events: int
    groups: int
    top: list[tuple[Group, int]]
    of_dependencies: Counter[tuple[int, str]]  # events that burn a budget, by service id and dependency


class Dependency(NamedTuple):
    name: str
    service: str
    usage: Usage


# One statement, so that the period's roll-ups are read once.
_FAILURES = """
    WITH summed AS (
        SELECT group_id, service_id, sum(count) AS count FROM errors_rollup
        WHERE minute >= %(start)s AND minute < %(end)s AND (%(service)s IS NULL OR service_id = %(service)s)
        GROUP BY 1, 2 HAVING sum(count) > 0
    )
    SELECT coalesce(sum(count) FILTER (WHERE service_id = 0), 0)::int8,
           coalesce(sum(count) FILTER (WHERE service_id > 0), 0)::int8,
           count(DISTINCT group_id),
           ARRAY(SELECT json_build_array(group_id, sum(count)) FROM summed
                 GROUP BY group_id ORDER BY sum(count) DESC, group_id LIMIT %(top)s),
           ARRAY(SELECT json_build_array(service_id, dependency, sum(count))
                 FROM summed JOIN errors_group g ON g.id = group_id
                 WHERE service_id > 0 AND dependency <> '' AND error_class <> ALL(%(excluded)s)
                 GROUP BY service_id, dependency)
    FROM summed
"""


def failures(start: datetime, end: datetime, service_id: int | None = None) -> Failures:
    values = {"start": start, "end": end, "service": service_id, "top": TOP_GROUPS, "excluded": EXCLUDED}
    [(entries, events, group_count, top, faults)] = sql.rows(_FAILURES, values)
    groups = Group.objects.counted().in_bulk(dict(top))
    of_dependencies = Counter({(id_, name): count for id_, name, count in faults})
    return Failures(
        entries, events, group_count, [(groups[id_], count) for id_, count in top], of_dependencies
    )


def dependencies(start: datetime, failed: Failures, service_id: int | None = None) -> list[Dependency]:
    """The least available first, and last those that are known only from error events."""
    series = Series.objects.exclude(dependency="")
    series = series if service_id is None else series.filter(service=service_id)
    totals = counts.sums(list(series.values_list("pk", flat=True)), {0: counts.minute_of(start)})
    events, names = failed.of_dependencies, dict(Service.objects.values_list("pk", "name"))
    found = [
        Dependency(name, names[id_], totals[id_, name].get(0, Usage())._replace(events=events[id_, name]))
        for id_, name in totals.keys() | events.keys()
    ]
    return sorted(
        found, key=lambda it: (not it.usage.total, it.usage.availability or 0, -it.usage.events, it)
    )
