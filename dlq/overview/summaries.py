"""Rows about sources, causes and arrivals, shared by the overview and the source pages."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from django.db.models import QuerySet
from django.utils import timezone

from dlq.entries.queries import counts
from dlq.sources import queries as source_queries
from dlq.sources.models import Source
from runbooks.models import Runbook
from triage.access.scope import Scope
from triage.diagnosis.types import ErrorClass
from triage.errors import changes, trends
from triage.errors.models import Group
from triage.errors.queries import runbooks_of
from triage.ui.charts import TimeRange

TOP_CAUSES = 5
STILL_ARRIVING = timedelta(minutes=2)
# Sending these again unchanged cannot help, so skipping is the step to suggest.
_USUALLY_SKIPPED = (ErrorClass.DOMAIN, ErrorClass.POISON)


@dataclass
class SourceRow:
    source: Source
    counts: counts.Counts
    oldest: datetime | None
    trend: list[int]


@dataclass
class CauseRow:
    group: Group
    depth: int
    trend: list[int]
    suspect: changes.Suspect | None
    runbook: Runbook

    @property
    def arriving(self) -> bool:
        return is_arriving(self.group)

    @property
    def next_step(self) -> str:
        return next_step(self.group)


def is_arriving(group: Group) -> bool:
    return timezone.now() - group.last_seen < STILL_ARRIVING


def next_step(group: Group) -> str:
    """Suggest "runbook", "skip" or "requeue". What is invalid or still failing would bounce if requeued."""
    if is_arriving(group) or group.error_class == ErrorClass.VALIDATION:
        return "runbook"
    return "skip" if group.error_class in _USUALLY_SKIPPED else "requeue"


def all_sources(scope: Scope) -> QuerySet[Source]:
    return (
        source_queries.sources(scope)
        .select_related("collector", "retries", "queue_count")
        .defer("credentials")
        .order_by("name")
    )


def source_rows(scope: Scope, sources: Sequence[Source], span: TimeRange) -> list[SourceRow]:
    ids = [source.pk for source in sources]
    counted = counts.of_sources(ids)
    oldest, trend = counts.oldest(ids), trends.sparklines("source", ids, span.start, scope=scope)
    return [
        SourceRow(each, counted[each.pk], each.oldest_with_broker(oldest.get(each.pk)), trend[each.pk])
        for each in sources
    ]


def cause_rows(scope: Scope, span: TimeRange, source: Source | None = None) -> list[CauseRow]:
    top = counts.top_groups(scope, TOP_CAUSES, source.pk if source else None)
    groups = [group for group, _ in top]
    trend = trends.sparklines("group", [each.pk for each in groups], span.start, only="entries", scope=scope)
    suspects = changes.changes_before(groups, scope=scope)
    return [
        CauseRow(group, depth, trend[group.pk], suspects[group.pk], runbook)
        for (group, depth), runbook in zip(
            top, runbooks_of(groups, source.name if source else ""), strict=True
        )
    ]


def arrivals(scope: Scope, span: TimeRange, source: Source | None = None) -> dict[str, Any]:
    """Return the context of dlq/arrivals.html."""
    source_id = source.pk if source else None
    trend = trends.series(
        span.start, span.end, step=span.step, source_id=source_id, only="entries", scope=scope
    )
    return {"span": span, "arrivals": trend, "markers": changes.markers(span.start, scope=scope)}
