"""Noticing that a standby has been promoted, and whether it may lack the last commits.

A promotion starts a new timeline in PostgreSQL's log. Only a synchronous standby is sure to have every commit.
"""

from datetime import datetime

import structlog
from django.db import transaction
from django.dispatch import Signal
from django.utils import timezone

from triage.core import amounts, sql
from triage.core.models import Timeline

log = structlog.get_logger()

# Sent once, inside the transaction that records a failover to a standby that was not synchronous, with `after`:
# the time up to which the data is known to be whole.
commits_in_doubt = Signal()

# Aurora has no such log, and its replicas share the primary's storage.
_NAME = """
    concat(
        (pg_control_system()).system_identifier, '/',
        CASE WHEN to_regproc('aurora_version') IS NULL THEN left(pg_walfile_name(pg_current_wal_lsn()), 8) END
    )
"""
_IS_SYNCHRONOUS = "current_setting('synchronous_standby_names') <> ''"


def notice() -> None:
    """Record a new timeline. Call it, holding no lock, before a step that would be wrong if commits were lost."""
    if not sql.rows(f"SELECT FROM {Timeline._meta.db_table} WHERE name = (SELECT {_NAME})"):
        _record()


def keep_watch() -> None:
    """Note how commits are replicated now, since a promoted standby cannot say how they were."""
    notice()
    sql.run(
        f"UPDATE {Timeline._meta.db_table} SET is_synchronous = {_IS_SYNCHRONOUS}, seen_at = now() "
        f"WHERE name = (SELECT {_NAME})"
    )


def latest() -> Timeline | None:
    """Return the timeline that the latest failover began."""
    return Timeline.objects.exclude(failed_over_at=None).order_by("failed_over_at").last()


def describe_doubt(after: datetime) -> str:
    return (
        "PostgreSQL failed over to a standby that was not synchronous, so what was recorded after "
        f"{amounts.clock_time(after, seconds=True)} may be missing."
    )


@transaction.atomic
def _record() -> None:
    sql.lock("timeline")
    name, is_synchronous = sql.rows(f"SELECT {_NAME}, {_IS_SYNCHRONOUS}")[0]
    if Timeline.objects.filter(name=name).exists():
        return
    # The timelines of another server came here in a dump, which `triage.stack.restores` deals with.
    before = Timeline.objects.filter(name__startswith=name[: name.index("/") + 1]).order_by("seen_at").last()
    timeline = Timeline(name=name, is_synchronous=is_synchronous, seen_at=timezone.now())
    if before:
        timeline.failed_over_at = timeline.seen_at
        timeline.in_doubt_after = None if before.is_synchronous else before.seen_at
        log.warning("database failed over", synchronous=before.is_synchronous)
    timeline.save()
    if timeline.in_doubt_after:
        commits_in_doubt.send(Timeline, after=timeline.in_doubt_after)
