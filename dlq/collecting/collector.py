"""Collecting one source: fetch, store, acknowledge, for as long as the process lives."""

import threading
import time
from collections.abc import Sequence
from concurrent.futures import Executor, wait
from contextlib import closing
from datetime import datetime

import structlog
from django.db import connection
from django.utils import timezone

from dlq import conventions
from dlq.brokers.base import BrokerError, Delivery, Receiver
from dlq.collecting.letters import Arrival, prepare
from dlq.collecting.store import store_letters
from dlq.message import Reading
from dlq.models import Source
from triage.diagnosis.types import Error
from triage.problems import DATABASE_DOWN, Problem
from triage.resilience import backoff

log = structlog.get_logger()

BATCH = 1_000
_POLL_SECONDS = 0.5
_MOST_REMEMBERED = 50_000


class Collector(threading.Thread):
    """Talks to the broker on its own thread, and borrows one of a few shared threads for the database."""

    def __init__(self, source: Source, database: Executor) -> None:
        super().__init__(name=f"collect {source.name}")
        self.source = source
        self.database = database
        self.stop = threading.Event()
        self.problem = ""
        self.backlog = 0
        self.read_until: datetime | None = None
        self._failures = 0
        self._firsts: set[bytes] = set()

    def run(self) -> None:
        while not self.stop.is_set():
            try:
                with closing(self.source.broker.receiver()) as receiver:
                    self._collect(receiver)
            except (BrokerError, Problem) as error:
                self._fail(str(error))
            except Exception as error:
                log.exception("collector failed", source=self.source.name)
                self._fail(f"The collector failed with {type(error).__name__}; its log has the details.")

    def _fail(self, problem: str) -> None:
        if problem != self.problem:
            log.warning("source unavailable", source=self.source.name, problem=problem)
        self.problem = problem
        self.stop.wait(0.5 + backoff(self._failures, base=1, cap=15))
        self._failures += 1

    def _collect(self, receiver: Receiver) -> None:
        next_look, looked_at = 0.0, timezone.now()
        self._firsts.clear()
        while not self.stop.is_set():
            if time.monotonic() >= next_look:
                next_look, looked_at = time.monotonic() + _POLL_SECONDS, timezone.now()
                self.backlog = receiver.backlog()
            deliveries = receiver.fetch(BATCH, _POLL_SECONDS)
            if deliveries:
                if not self._store(receiver, deliveries):
                    return
                receiver.acknowledge(deliveries)
            self.backlog = max(0, self.backlog - len(deliveries))
            if not self.backlog:
                self.read_until = looked_at
            self.problem, self._failures = "", 0

    def _store(self, receiver: Receiver, deliveries: list[Delivery]) -> bool:
        """Hold the deliveries until they are stored. Giving them back would use up their delivery limit."""
        while True:
            storing = self.database.submit(store_deliveries, self.source, deliveries, self._firsts)
            while not wait([storing], timeout=1).done:
                receiver.hold(0.01)
            if (error := storing.exception()) is None:
                return True
            self.problem = f"Dead letters cannot be stored ({type(error).__name__}); they wait at the broker."
            log.warning("cannot store", source=self.source.name, error=type(error).__name__)
            # The commit may have happened before the connection broke.
            self._firsts.clear()
            for delivery in deliveries:
                delivery.redelivered = True
            receiver.hold(1)
            if self.stop.is_set():
                return False


def store_deliveries(source: Source, deliveries: Sequence[Delivery], firsts: set[bytes]) -> None:
    """One bad message stops nothing: halve the batch until it is alone, then store it unread."""
    try:
        options = source.options
        _store(
            source, [Arrival(each, conventions.read(each.message, options)) for each in deliveries], firsts
        )
    except (*DATABASE_DOWN, Problem):
        connection.close()
        raise
    except Exception as error:  # noqa: BLE001
        if half := len(deliveries) // 2:
            store_deliveries(source, deliveries[:half], firsts)
            store_deliveries(source, deliveries[half:], firsts)
            return
        # Only the type is logged, since the text may quote the message.
        log.error("unreadable message", source=source.name, error=type(error).__name__)
        unreadable = Error("triage.unreadable", f"A message in {source.name} could not be understood")
        _store(source, [Arrival(deliveries[0], Reading(error=unreadable, explained=False))], firsts)


def _store(source: Source, arrivals: list[Arrival], firsts: set[bytes]) -> None:
    """A quorum queue calls even a first delivery "redelivered" if another quorum queue dead-lettered it.

    `firsts` holds the contents that this connection was the first to store. The broker does not deliver a
    message twice on one connection, so a letter equal to one of those is its twin, not its duplicate.
    """
    letters = prepare(source, arrivals)
    doubtful = [letter for letter in letters if not letter.identified]
    for letter in doubtful:
        letter.redelivered &= letter.identity not in firsts
    store_letters(source, letters)
    if len(firsts) > _MOST_REMEMBERED:
        firsts.clear()
    firsts.update(
        letter.identity for letter in doubtful if letter.redelivered and not letter.possible_duplicate
    )
