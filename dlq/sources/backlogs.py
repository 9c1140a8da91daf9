"""The backlog that a queue held when it was connected, which is reported once and pages nobody.

It is known by the broker's count at that moment and, where there are any, by the messages' times. A message
about which there is doubt is taken to be new, and so pages.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import F, Q, QuerySet
from django.utils import timezone
from msgspec import Struct

from dlq.brokers.watching import QueueStats
from dlq.sources.models import Mode, QueueCount, Source
from triage.access import audit
from triage.access.roles import Actor, Role
from triage.alerts import messages
from triage.core.amounts import counted

# A time that a message states may be rounded down to the second, and comes from another clock.
_CLOCKS_DIFFER = timedelta(seconds=2)
# After this long a count says little about which messages are there: some may have expired, and others come.
_COUNT_HOLDS = timedelta(minutes=5)
# Sources that are connected together share one summary, and collectors that share a queue all finish.
_SETTLING = timedelta(seconds=3)
_LONGEST_SAMPLE = timedelta(minutes=1)
_LONGEST_BETWEEN_READINGS = timedelta(seconds=10)
_MOST_LISTED = 20
_ALL_COLLECTED = Q(remaining=0, depth=0)


class Times(Struct, gc=False):
    """What is known of when a message died."""

    arrived_at: datetime | None  # by the broker
    failed_at: datetime | None  # by the message


def begin(source: Source, reading: QueueStats | None) -> None:
    """Take what the queue holds now as its backlog. Without a reading, only times can tell it apart."""
    count = QueueCount(source=source, counted=reading is not None, reported=source.pushed)
    if reading:
        count.found = count.remaining = reading.depth
    elif not source.pushed:
        count.remaining = None
    if reading and source.watched:
        count.depth, count.oldest_at, count.added = reading.depth, reading.oldest_at, reading.added
    count.save()


def count_again_soon(source: Source) -> None:
    """Give a source that has never reached its broker another chance to count its backlog, as its login is mended."""
    _never_counted(source).update(changed_at=timezone.now())


def awaits_first_count(source: Source) -> bool:
    return _never_counted(source).filter(changed_at__gt=timezone.now() - _COUNT_HOLDS).exists()


def count_first(source: Source, reading: QueueStats) -> None:
    """Count the backlog of a source that was saved unchecked, if this reading comes soon enough to show it."""
    soon = _never_counted(source).filter(changed_at__gt=timezone.now() - _COUNT_HOLDS)
    if reading.oldest_at:
        soon = soon.filter(since__gte=reading.oldest_at)
    soon.update(counted=True, found=reading.depth, remaining=reading.depth)


def _never_counted(source: Source) -> QuerySet[QueueCount]:
    return QueueCount.objects.filter(source=source, remaining=None, found=0)


def switch(source: Source, reading: QueueStats | None) -> None:
    """Carry the backlog over to a source's other mode, so that it is reported once and what is new stays new."""
    before = QueueCount.objects.select_for_update().get(source=source)
    if source.watched or before.remaining is None:
        begin(source, reading)
        if reading and reading.added is not None:  # A log still holds all that was collected from it.
            QueueCount.objects.filter(source=source).update(reported=before.reported)
        return
    depth = reading.depth if reading else before.depth
    count = QueueCount(source=source, found=before.found, reported=before.reported, depth=depth)
    count.remaining = min(before.remaining, depth)
    if count.new:
        # They wait behind the backlog, and go on counting for alerts until they are collected.
        count.new_since = before.new_since or timezone.now()
        # Partitions are read in any order, so the count alone cannot tell them apart.
        noticed = before.new_since or before.read_at or before.since
        count.since = max(before.since, noticed - _LONGEST_BETWEEN_READINGS)
    count.save()


def take(source: Source, times: Sequence[Times]) -> dict[int, datetime]:
    """Return the positions of the messages that are of the backlog, each with its time. Call it as they are stored."""
    unfinished = QueueCount.objects.filter(source=source, source__mode=Mode.COLLECT).exclude(_ALL_COLLECTED)
    if not times or not (count := unfinished.select_for_update(of=["self"]).first()):
        return {}
    now = timezone.now()
    old = [position for position, each in enumerate(times) if _was_there(count, each, now)][: count.remaining]
    if old:
        count.found += 0 if count.counted else len(old)
        count.remaining = None if count.remaining is None else count.remaining - len(old)
        count.changed_at = now
    if old or count.depth:
        count.depth = max(0, count.depth - len(times))
        count.save()
    return dict.fromkeys(old, count.since)


def _was_there(count: QueueCount, times: Times, now: datetime) -> bool:
    at = times.arrived_at or times.failed_at
    if not count.counted:
        return at is not None and at < count.since - _CLOCKS_DIFFER
    if times.arrived_at:
        return times.arrived_at <= count.since
    return at <= count.since + _CLOCKS_DIFFER if at else now - count.changed_at < _COUNT_HOLDS


@transaction.atomic
def record(source: Source, reading: QueueStats, read_at: datetime, given_back: int) -> bool:
    """Store a reading of a watched queue, begun at `read_at`, unless it is out of date.

    `given_back` must be counted after the reading.
    """
    current = QueueCount.objects.filter(source=source, source__mode=Mode.WATCH, since__lte=read_at)
    if not (count := current.select_for_update(of=["self"]).first()) or (count.read_at or read_at) > read_at:
        return False
    if count.remaining is None:
        count_first(source, reading)
        count.refresh_from_db()
        count.depth = count.remaining = count.remaining or 0
    before = count.new
    # Messages leave oldest first, so what is gone was of the backlog, and what was added is still there.
    added = 0 if reading.added is None or count.added is None else max(0, reading.added - count.added)
    new = min(reading.depth, max(before + added, reading.depth - count.remaining))
    ours = max(0, min(new - before, given_back - count.given_back))
    count.remaining, count.given_back = reading.depth - new + ours, count.given_back + ours
    count.depth, count.oldest_at, count.added = reading.depth, reading.oldest_at, reading.added
    count.read_at, count.new_since = read_at, (count.new_since or read_at) if count.new else None
    count.save()
    return True


@contextmanager
def readings_ignored(source: Source) -> Iterator[None]:
    """Ignore readings while a sample holds messages, which would seem to leave and then to arrive anew."""
    count, until = QueueCount.objects.filter(source=source), timezone.now() + _LONGEST_SAMPLE
    count.update(read_at=until)
    try:
        yield
    finally:
        count.filter(read_at=until).update(read_at=timezone.now() + _SETTLING)


@transaction.atomic
def mark_seen(actor: Actor, source: Source, new: int) -> None:
    """Add up to `new` of a watched queue's messages to its backlog, which ends their alerts."""
    actor.require_in(Role.OPERATOR, source.team_id)
    count = QueueCount.objects.select_for_update().get(source=source)
    if source.watched and (seen := min(new, count.new)) > 0:
        count.remaining = count.depth - count.new + seen
        count.new_since = timezone.now() if count.new else None
        count.save()
        audit.record(actor, "mark seen", f"source {source.name}", team_ids=[source.team_id], messages=seen)


@transaction.atomic
def report() -> None:
    """End the backlogs whose queues have been read to the end, and send each team one summary of its new ones."""
    settled = timezone.now() - _SETTLING
    read = Q(source__mode=Mode.COLLECT, source__collector__read_until__gt=F("since"), changed_at__lt=settled)
    QueueCount.objects.filter(read).exclude(_ALL_COLLECTED).update(remaining=0, depth=0)
    by_team: defaultdict[int | None, list[QueueCount]] = defaultdict(list)
    known = QueueCount.objects.filter(reported=False, remaining__isnull=False).select_related("source")
    for count in known.select_for_update(of=["self"], skip_locked=True).order_by("-found"):
        by_team[count.source.team_id].append(count)
    for team_id, counts in by_team.items():
        if max(count.since for count in counts) < settled:
            QueueCount.objects.filter(pk__in=[count.pk for count in counts]).update(reported=True)
            if found := [count for count in counts if count.found]:
                _send_summary(team_id, found)


def _send_summary(team_id: int | None, counts: list[QueueCount]) -> None:
    first = counts[0].source.name
    where, path = (
        (first, f"/sources/{first}/") if len(counts) == 1 else (f"{len(counts):,} sources", "/sources/")
    )
    lines = [
        f"{count.source.name}: {count.found:,}, {'left at the broker' if count.source.watched else 'collected'}"
        for count in counts[:_MOST_LISTED]
    ]
    title = (
        f"A backlog of {counted(sum(count.found for count in counts), 'dead letter')} was found in {where}"
    )
    text = "\n".join(["It pages nobody. What arrives from now on pages as usual.", *lines])
    messages.send(team_id, title, text, path)
