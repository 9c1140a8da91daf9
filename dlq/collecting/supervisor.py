"""The `collect` role: one collector for each source that is not paused, and their reports."""

import threading
import time
from collections.abc import Collection
from concurrent.futures import Executor, ThreadPoolExecutor

from django.db.models import BigIntegerField, Count, Func, QuerySet, Sum, TextField, Value
from django.db.models.functions import Concat

from dlq.actions import queries as action_queries
from dlq.brokers.base import Share
from dlq.collecting.collector import POLL_SECONDS, Collector
from dlq.collecting.watching import WatchingCollector
from dlq.sources import queries as source_queries
from dlq.sources import status, subscriptions
from dlq.sources.models import Source
from triage.access.scope import EVERYTHING
from triage.core.models import Heartbeat
from triage.core.processes import (
    allow_many_files,
    expect_batches,
    keep_memory_trimmed,
    note_progress,
    surviving,
)
from triage.stack import restores

_DATABASE_THREADS = 4
# The more sources there are, the less often a quiet one is looked at, so that together they cost little.
QUIET_LOOKS_A_SECOND = 50
_MOST_QUIET_SECONDS = 20


def run_until(stop: threading.Event) -> None:
    expect_batches()
    keep_memory_trimmed()
    allow_many_files()
    collectors: dict[int, Collector] = {}
    follower, reporter = _Follower(collectors), _Reporter()
    with ThreadPoolExecutor(_DATABASE_THREADS) as database:
        while not stop.is_set():
            quiet_seconds = min(
                max(len(collectors) / QUIET_LOOKS_A_SECOND, POLL_SECONDS), _MOST_QUIET_SECONDS
            )
            with surviving("collectors"):
                follower.follow(_sources_to_collect(), database)
                Heartbeat.beat("collector")
                _share(collectors.values())
                _pace(collectors.values(), quiet_seconds)
                reporter.report(collectors.values(), quiet_seconds)
            note_progress()
            stop.wait(min(quiet_seconds, 1))
        for collector in collectors.values():
            collector.stop.set()
        for collector in collectors.values():
            collector.join()


def _sources_to_collect() -> QuerySet[Source]:
    """Return the sources to collect. A restored copy collects none, and reports that as each one's problem."""
    collected = source_queries.collected(EVERYTHING)
    if not restores.is_inert():
        return collected
    status.report_for_all("This is a restored copy, which collects nothing.")
    return collected.none()


class _Follower:
    """Starts and stops collectors as sources change."""

    def __init__(self, collectors: dict[int, Collector]) -> None:
        self._collectors = collectors
        self._digest = None

    def follow(self, collected: QuerySet[Source], database: Executor) -> None:
        # A digest of the settings is far cheaper to read than those of a thousand sources.
        settings = Concat("id", "credentials", "queue", output_field=TextField())
        hashed = Func(settings, Value(0), function="hashtextextended", output_field=BigIntegerField())
        now = collected.aggregate(count=Count("id"), digest=Sum(hashed))
        running = [each.is_alive() and not each.stop.is_set() for each in self._collectors.values()]
        if now["digest"] != self._digest or now["count"] != len(running) or not all(running):
            self._start_and_stop(collected, database)
            self._digest = now["digest"]

    def _start_and_stop(self, collected: QuerySet[Source], database: Executor) -> None:
        collectors = self._collectors
        wanted = {id_: settings for id_, *settings in collected.values_list("id", "credentials", "queue")}
        for source_id, collector in list(collectors.items()):
            if wanted.get(source_id) != [collector.source.credentials, collector.source.queue]:
                collector.stop.set()
            if not collector.is_alive():
                del collectors[source_id]
        for source in collected.select_related("connection").filter(id__in=wanted.keys() - collectors.keys()):
            collectors[source.pk] = (WatchingCollector if source.watched else Collector)(source, database)
            collectors[source.pk].start()


def _share(collectors: Collection[Collector]) -> None:
    """Report the subscriptions, and tell each collector its share of its source."""
    guards = {id_: each.guard for each in collectors if (id_ := each.guard.subscription)}
    for id_ in subscriptions.report(guards):
        guards[id_].forgotten = True
    shares = subscriptions.shares() if guards else {}
    for id_, guard in guards.items():
        guard.share = shares.get(id_, Share())


def _pace(collectors: Collection[Collector], quiet_seconds: float) -> None:
    """Slow the quiet collectors down, but for those whose reports an action waits for."""
    acted_on: set[int] = set()
    if quiet_seconds > POLL_SECONDS:
        acted_on.update(*action_queries.unfinished(EVERYTHING).values_list("source_ids", flat=True))
    for each in collectors:
        each.quiet_seconds = POLL_SECONDS if each.source.pk in acted_on else quiet_seconds


class _Reporter:
    """Stores the collectors' reports: those that have changed at once, and all of them now and then."""

    def __init__(self) -> None:
        self._stored: set[status.Report] = set()
        self._all_at = 0.0

    def report(self, collectors: Collection[Collector], quiet_seconds: float) -> None:
        if time.monotonic() >= self._all_at:
            self._stored, self._all_at = set(), time.monotonic() + quiet_seconds / 2
        reports = {
            status.Report(
                each.source.pk,
                each.read_until,
                each.backlog,
                each.problem,
                each.guard.subscription,
                each.unseen_seconds,
            )
            for each in collectors
        }
        status.report(reports - self._stored)
        self._stored = reports
