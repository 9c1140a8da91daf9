"""What failed most in a period, and how each dependency fared."""

from collections import Counter
from datetime import datetime
from typing import NamedTuple

from django.db.models import QuerySet, Sum

from triage.budgets import counts
from triage.budgets.arithmetic import Usage
from triage.budgets.models import Series
from triage.budgets.slos import EXCLUDED
from triage.errors.models import Group, Rollup, Service


class Dependency(NamedTuple):
    name: str
    service: str
    usage: Usage


def rollups(start: datetime, end: datetime, service_id: int | None = None) -> QuerySet[Rollup]:
    found = Rollup.objects.filter(minute__gte=start, minute__lt=end)
    return found if service_id is None else found.filter(service_id=service_id)


def top_groups(failures: QuerySet[Rollup], limit: int) -> list[tuple[Group, int]]:
    summed = failures.values_list("group").annotate(total=Sum("count")).filter(total__gt=0)
    totals = dict(summed.order_by("-total", "group")[:limit])
    groups = Group.objects.counted().in_bulk(totals)
    return [(groups[group_id], total) for group_id, total in totals.items()]


def dependencies(start: datetime, end: datetime, service_id: int | None = None) -> list[Dependency]:
    """The least available first, and last those that are known only from error events."""
    series = Series.objects.exclude(dependency="")
    series = series if service_id is None else series.filter(service=service_id)
    totals = counts.sums(list(series.values_list("pk", flat=True)), {0: counts.minute_of(start)})
    faults = rollups(start, end, service_id).filter(service_id__gt=0, group__dependency__gt="")
    summed = faults.exclude(group__error_class__in=EXCLUDED).values_list("service_id", "group__dependency")
    events = Counter({(id_, name): count for id_, name, count in summed.annotate(Sum("count"))})
    keys = totals.keys() | events.keys()
    names = dict(Service.objects.filter(pk__in={id_ for id_, _ in keys}).values_list("pk", "name"))
    found = [
        Dependency(name, names[id_], totals[id_, name].get(0, Usage())._replace(events=events[id_, name]))
        for id_, name in keys
    ]
    return sorted(
        found, key=lambda it: (not it.usage.total, it.usage.availability or 0, -it.usage.events, it)
    )
