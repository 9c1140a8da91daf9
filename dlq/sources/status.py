"""Recording what collectors, requeues and automatic retries find out about a source."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import datetime

import msgspec
from django.db import transaction
from django.db.models.functions import Now

from dlq.sources import queries
from dlq.sources.models import SUBSCRIPTION_SILENCE, CollectorStatus, RetryStatus, Source
from triage.access.scope import EVERYTHING
from triage.core import sql

# A source has been read as far as its slowest collector has, since any of them may hold a bounce.
_REPORT = """
    WITH r AS (
        SELECT r.*
        FROM json_to_recordset(%(reports)s::json) r (
            source_id int8, read_until timestamptz, backlog int8, problem text, subscription uuid, unseen_seconds float8
        )
        JOIN dlq_collectorstatus s USING (source_id)
        ORDER BY source_id FOR NO KEY UPDATE OF s  -- in one order, or two collectors' reports could deadlock
    ), own AS (
        UPDATE dlq_subscription o SET read_until = r.read_until FROM r WHERE o.id = r.subscription
    ), others AS (
        SELECT source_id, min(coalesce(o.read_until, '-infinity')) AS read_until
        FROM r JOIN dlq_subscription o USING (source_id)
        WHERE o.id IS DISTINCT FROM r.subscription
            AND o.reported_at >= now() - %(silence)s - make_interval(secs => r.unseen_seconds)
        GROUP BY source_id
    )
    UPDATE dlq_collectorstatus s
    SET reported_at = now(), backlog = r.backlog, problem = r.problem, read_until = greatest(
        s.read_until, nullif(least(coalesce(r.read_until, '-infinity'), others.read_until), '-infinity')
    )
    FROM r LEFT JOIN others USING (source_id) WHERE s.source_id = r.source_id
"""


class Report(msgspec.Struct, frozen=True, gc=False):
    source_id: int
    read_until: datetime | None
    backlog: int
    problem: str
    subscription: str | None
    unseen_seconds: float  # for how long another collector that has fallen silent may still hold messages


def report(reports: Collection[Report]) -> None:
    if reports:
        encoded = msgspec.json.encode(list(reports)).decode()
        sql.run(_REPORT, {"reports": encoded, "silence": SUBSCRIPTION_SILENCE})


def report_for_all(problem: str) -> None:
    """Give one problem to every source that should be collected."""
    collected = queries.collected(EVERYTHING)
    CollectorStatus.objects.filter(source__in=collected).update(reported_at=Now(), problem=problem)


def lengthen_watch(source_id: int, seconds: float) -> None:
    """Note that bounces have taken this long, unless they are known to take longer."""
    Source.objects.filter(pk=source_id, bounce_seconds__lt=seconds).update(bounce_seconds=seconds)


@contextmanager
def changing_retries(source: Source) -> Iterator[RetryStatus]:
    """Lock a source's retry status in a transaction, and save it at the end."""
    with transaction.atomic():
        status = RetryStatus.objects.select_for_update().get(source=source)
        yield status
        status.save()
