"""The depths of sources and groups, now or as they were recorded at a past moment."""

from datetime import datetime, timedelta
from typing import NamedTuple

from django.db.models import Max
from django.db.models.functions import TruncHour
from django.utils import timezone

from dlq.entries.queries import counts
from dlq.handover.models import DepthRecord
from triage.access.scope import EVERYTHING, Scope

MOST_GROUPS = 10
_EVERY_MINUTE_FOR = timedelta(days=3)
_KEPT = timedelta(days=90)
_STALE_AFTER = timedelta(minutes=65)


class Depths(NamedTuple):
    at: datetime
    sources: dict[int, int]
    groups: dict[int, int]  # the deepest first


def now(scope: Scope) -> Depths:
    return Depths(timezone.now(), counts.depths(scope), counts.top_depths(scope, MOST_GROUPS))


def recorded(scope: Scope, at: datetime) -> Depths | None:
    """Return the last record before a moment, unless there is none from about that time."""
    found = DepthRecord.objects.filter(at__range=(at - _STALE_AFTER, at)).order_by("at").last()
    if found is None:
        return None
    if scope.source_ids is None:
        return Depths(found.at, dict(found.sources), dict(found.groups))
    # A group's recorded depth may include sources outside the scope.
    return Depths(found.at, {pk: depth for pk, depth in found.sources if pk in scope.source_ids}, {})


def record() -> None:
    at, sources, groups = now(EVERYTHING)
    DepthRecord.objects.create(at=at, sources=list(sources.items()), groups=list(groups.items()))


def remove_expired() -> None:
    """Of the older records, keep only the last of each hour."""
    older = DepthRecord.objects.filter(at__lt=timezone.now() - _EVERY_MINUTE_FOR)
    hours = older.filter(at__gte=timezone.now() - _KEPT).values(hour=TruncHour("at"))
    older.exclude(at__in=hours.annotate(last=Max("at")).values("last")).delete()
