"""Watching one source: reading the broker's own count, for as long as the process lives."""

from contextlib import closing
from datetime import datetime

from django.utils import timezone

from dlq.actions import queries as action_queries
from dlq.brokers.watching import QueueStats
from dlq.collecting.collector import Collector
from dlq.collecting.deliveries import reconnecting
from dlq.sources import backlogs, queries

# A reading that has not changed is stored once in so many, so that a thousand idle queues write little.
_READINGS_A_STORE = 30


class WatchingCollector(Collector):
    """It takes nothing, and shares a collector's retries and its reports of problems."""

    def read_broker(self) -> None:
        stored, unchanged = None, 0
        with closing(self.source.broker.watcher()) as watcher:
            while not self.stop.is_set():
                read_at, reading = timezone.now(), watcher.read()
                if stored and reading != stored:
                    self._note_arrivals()
                unchanged += 1
                if reading != stored or unchanged > _READINGS_A_STORE:
                    stored = (
                        reading
                        if self.database.submit(self._store_reading, reading, read_at).result()
                        else None
                    )
                    unchanged = 0
                self.backlog, self.problem, self._failures = reading.depth, "", 0
                self.stop.wait(max(watcher.read_seconds, self._look_seconds() / 2))

    def _store_reading(self, reading: QueueStats, read_at: datetime) -> bool:
        with reconnecting():
            since = queries.backlog_times([self.source.pk]).get(self.source.pk, read_at)
            return backlogs.record(
                self.source, reading, read_at, action_queries.given_back(self.source.pk, since)
            )
