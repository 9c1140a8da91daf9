"""Collecting one source: fetch, store, acknowledge, for as long as the process lives."""

import threading
import time
from concurrent.futures import Executor, Future, wait
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

import structlog
from django.utils import timezone

from dlq.brokers.base import BrokerError, Delivery, OtherShares, Receiver, Share
from dlq.collecting.deliveries import Deliveries
from dlq.collecting.guard import Guard, LiveQueueError
from dlq.sources.models import Source
from triage.core import sql, wording
from triage.core.problems import DATABASE_DOWN, Problem
from triage.core.resilience import backoff

log = structlog.get_logger()

POLL_SECONDS = 0.5
# A source counts as quiet once nothing has arrived for this long.
_QUIET_AFTER_SECONDS = 30


class _Held(NamedTuple):
    batch: list[Delivery]
    fetched_at: datetime
    storing: Future[None]


@dataclass
class _Look:
    """What the queue held at one moment."""

    started: float
    at: datetime
    backlog: int  # of this collector's share, less those of them that have been fetched since
    others: OtherShares

    @property
    def age(self) -> float:
        return time.monotonic() - self.started


class Collector(threading.Thread):
    """Talks to the broker on its own thread, and borrows a few shared threads for the database.

    In a backlog, one batch is fetched and read while the one before it is stored.
    """

    def __init__(self, source: Source, database: Executor) -> None:
        super().__init__(name=f"collect {source.name}")
        self.source = source
        self.database = database
        self.guard = Guard(source, database)
        self.stop = threading.Event()
        self.problem = ""
        self.backlog = 0
        self.read_until: datetime | None = None
        self.unseen_seconds = 0.0  # see `Receiver.unseen_seconds`
        # The time between two looks at the queue while it is quiet, which the supervisor sets.
        self.quiet_seconds = POLL_SECONDS
        self._busy_until = 0.0
        self._failures = 0
        self._held: _Held | None = None

    def run(self) -> None:
        while not self.stop.is_set():
            try:
                self.read_broker()
            except LiveQueueError as error:
                self._pause(str(error))
            except DATABASE_DOWN:
                self._fail("The database is not available; dead letters wait at the broker.")
            except (BrokerError, Problem) as error:
                self._fail(str(error))
            except Exception:
                log.exception("collector failed", source=self.source.name)
                self._fail("The collector hit an unexpected error, and tries again. Its log has the details.")

    def read_broker(self) -> None:
        """Collect over one connection. Closing it gives back to the queue whatever was prefetched and not stored."""
        self.guard.admit()
        receiver, closed = None, False
        try:
            with closing(receiver := self.source.broker.receiver()):
                deliveries = Deliveries(self.source)
                try:
                    self._collect(receiver, deliveries)
                except LiveQueueError as error:
                    self._finish(receiver, deliveries)
                    self._pause(str(error))
            closed = True
        finally:
            self.guard.leave(closed=closed or receiver is None)

    def _note_arrivals(self) -> None:
        self._busy_until = time.monotonic() + _QUIET_AFTER_SECONDS

    def _look_seconds(self) -> float:
        return POLL_SECONDS if time.monotonic() < self._busy_until else self.quiet_seconds

    def _pause(self, reason: str) -> None:
        self.guard.pause(reason)
        self.stop.set()

    def _fail(self, problem: str) -> None:
        problem = sql.storable(problem, 2_000)
        if problem != self.problem:
            log.warning("source unavailable", source=self.source.name, problem=problem)
        self.problem = problem
        if self._held:  # The broker will deliver it again, and those copies must find it stored.
            wait([self._held.storing])
            self._held = None
        self.stop.wait(0.5 + backoff(self._failures, base=1, cap=15))
        self._failures += 1

    def _collect(self, receiver: Receiver, deliveries: Deliveries) -> None:
        share, look = Share(), None
        while not self.stop.is_set():
            if share != self.guard.share:
                if not self._finish(receiver, deliveries):
                    return
                share, look = self.guard.share, None
                receiver.share(share)
            seconds = self._look_seconds()
            look = look if look and look.age < seconds else self._look(receiver)
            wait_seconds = 0 if self._held else max(POLL_SECONDS, seconds / 2)
            batch = receiver.fetch(receiver.fetch_size, wait_seconds)
            if wait_seconds > POLL_SECONDS and self.stop.is_set():
                return  # It may have been paused seconds ago. Closing gives the batch back.
            if batch:
                self._note_arrivals()
            if batch and wait_seconds > POLL_SECONDS:  # Another consumer may have come since the last look.
                receiver.backlog()
                self.guard.check_consumers(receiver)
            if not self._store(receiver, deliveries, batch):
                return
            look.backlog = max(receiver.overtaken(), look.backlog - len(batch))
            self.backlog = look.backlog + look.others.backlog
            if not (look.backlog or self._held or self.guard.another_hangs) and look.others.read_until:
                self.read_until = min(look.at, look.others.read_until)
            self.problem, self._failures = "", 0
        self._finish(receiver, deliveries)

    def _look(self, receiver: Receiver) -> _Look:
        started, at = time.monotonic(), timezone.now()
        look = _Look(started, at, receiver.backlog(), receiver.other_shares() or OtherShares(0, at))
        self.backlog, self.unseen_seconds = look.backlog + look.others.backlog, receiver.unseen_seconds
        if self.backlog:
            self._note_arrivals()
        self.guard.check_consumers(receiver)
        return look

    def _store(self, receiver: Receiver, deliveries: Deliveries, batch: list[Delivery]) -> bool:
        """Start storing a batch, once the one before is stored. A full one is left to finish during the next fetch."""
        fetched_at = timezone.now()
        self.guard.check_fetched(receiver, batch)
        read = self.database.submit(deliveries.read, batch, fetched_at) if batch else None
        if not self._finish(receiver, deliveries):
            return False
        if read:
            storing = self.database.submit(deliveries.store, batch, fetched_at, read)
            self._held = _Held(batch, fetched_at, storing)
            # Two batches that are read at once finish together, and PostgreSQL would have waited for both.
            wait([read], timeout=1)
        if len(batch) < receiver.fetch_size and not self._finish(receiver, deliveries):
            return False
        if departures := receiver.departures():
            self.database.submit(deliveries.note, departures).result()
            receiver.forget(departures)
        return True

    def _finish(self, receiver: Receiver, deliveries: Deliveries) -> bool:
        """Hold the batch until it is stored, or we must stop. Giving it back would use up its delivery limit."""
        while self._held:
            batch, fetched_at, storing = self._held
            while not wait([storing], timeout=1).done:
                receiver.hold(0.01)
            if (error := storing.exception()) is None:
                self._held = None
                receiver.acknowledge(batch)
                break
            self.problem = (
                f"Dead letters cannot be stored ({wording.of_exception(error)}); they wait at the broker."
            )
            log.warning("cannot store", source=self.source.name, error=type(error).__name__)
            deliveries.doubt(batch)
            receiver.hold(1)
            if self.stop.is_set():
                return False
            self._held = _Held(batch, fetched_at, self.database.submit(deliveries.store, batch, fetched_at))
        return True
