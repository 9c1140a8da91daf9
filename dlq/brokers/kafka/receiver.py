"""Collecting from Kafka.

Partitions are assigned rather than subscribed to, and the consumer group only keeps offsets. So there is
no rebalance to wait for, at the start or after a crash, and no poll deadline to miss while PostgreSQL is
down. Several collectors of one source each take a share of its partitions: see `shares.py`.
"""

import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from dlq.brokers.base import BATCH_BYTES, LARGE_FETCH, BrokerError, Delivery, OtherShares, Receiver, Share
from dlq.brokers.kafka import records, shares, survey
from dlq.brokers.kafka.clients import MISSING
from dlq.brokers.kafka.cluster import Cluster, Place, places
from dlq.brokers.kafka.settings import Settings
from dlq.brokers.survey import Gap

# How soon a new topic or partition, a re-created topic or a dead cluster is noticed.
REFRESH_SECONDS = 2
PATTERN_REFRESH_SECONDS = 5
# Kafka forgets offsets a week after their commit, and an idle topic would then be read again.
RECOMMIT_SECONDS = 3600
_CHUNK = 250  # records taken from the client between two looks at the batch's size
# The next refresh finds out what became of the topic.
_TOPIC_CHANGED = (*MISSING, KafkaError._UNKNOWN_PARTITION, KafkaError.UNKNOWN_TOPIC_ID)


class KafkaReceiver(Receiver):
    fetch_size = LARGE_FETCH

    def __init__(self, settings: Settings) -> None:
        self.cluster = Cluster(settings)
        self.clients = self.cluster.clients
        self.topics: dict[str, int] = {}
        self.ids: dict[str, str] = {}
        self.own_share = Share()
        self.others = shares.Others()
        self.next: dict[Place, int] = {}  # the first offset that `fetch` has not passed
        self.counted_to: dict[Place, int] = {}  # the end of each partition that had a backlog
        self.done: dict[Place, int] = {}  # the first offset that has not been acknowledged
        self.given: dict[Place, int] = {}  # the offset after the last record that `fetch` has returned
        # The offsets, from and up to, at which the client had no record. Retention is one reason of several.
        self.jumps: list[tuple[Place, int, int]] = []
        self.gaps: list[Gap] = []
        self.waiting: deque[Any] = deque()  # taken from the client, but too much for the last batch
        self.behind = False
        self.committer = ThreadPoolExecutor(1)
        self.committing: Future[None] | None = None
        self.refresh_at, self.recommit_at = 0.0, 0.0
        self.consumer = self._consumer()
        try:
            self._refresh()
        except BaseException:
            self.close()
            raise

    def fetch(self, limit: int, seconds: float) -> list[Delivery]:
        deadline = time.monotonic() + seconds
        with self.clients.explained():
            while True:
                if time.monotonic() >= self.refresh_at:
                    self._refresh(seconds)
                found = self._take(limit)
                self._find_gaps()
                remaining = min(deadline, self.refresh_at) - time.monotonic()
                if found or time.monotonic() >= deadline:
                    return found
                if (record := self.consumer.poll(max(remaining, 0))) is not None:
                    self.waiting.append(record)

    def acknowledge(self, deliveries: Sequence[Delivery]) -> None:
        receipts = dict(delivery.receipt for delivery in deliveries)
        # A topic may have been made again since, and these offsets say nothing about the new one.
        offsets = {at: offset for at, (offset, id_) in receipts.items() if id_ == self.ids.get(at[0])}
        self.done |= offsets
        self._start_commit(offsets)
        # While catching up, the next batch does not wait for this commit. Losing one only repeats records.
        if not self.behind:
            self._finish_commit()

    def hold(self, seconds: float) -> None:
        time.sleep(seconds)

    def backlog(self) -> int:
        ends = self.cluster.ends(self.next)
        # Retention may have deleted what was not read.
        starts = self.cluster.starts(at for at, end in ends.items() if end != self.next[at])
        self.counted_to = {at: ends[at] for at, start in starts.items() if start < ends[at]}
        return sum(max(ends[at] - max(self.next[at], start), 0) for at, start in starts.items())

    def overtaken(self) -> int:
        """Count by offsets, since one partition can stall while the others deliver."""
        return sum(max(end - self.next.get(at, end), 0) for at, end in self.counted_to.items())

    def share(self, share: Share) -> None:
        self._commit_passed()
        self.own_share = share
        self.gaps.clear()  # Whoever reads their partitions now finds them again.
        with self.clients.explained():
            self._assign(self.topics, self.ids)

    def other_shares(self) -> OtherShares | None:
        if self.own_share.of == 1:
            return None
        self._finish_commit()
        at, theirs = datetime.now(UTC), [each for each in places(self.topics) if each not in self.next]
        ends, starts = self.cluster.ends(theirs), self.cluster.starts(theirs)
        committed = self.cluster.own_offsets(self.consumer, places(self.topics), self.ids)
        # A partition's last owner may have committed an older offset after we took it over.
        self._start_commit({each: done for each, done in self.done.items() if committed.get(each, 0) < done})
        reached = {each: max(start, committed.get(each, 0)) for each, start in starts.items()}
        return self.others.update(at, ends, reached)

    def take_gaps(self) -> list[Gap]:
        gaps, self.gaps = self.gaps, []
        return gaps

    def close(self) -> None:
        with suppress(BrokerError):
            self._commit_passed()
            self._finish_commit()
        self.committer.shutdown()
        with suppress(KafkaException, RuntimeError):
            self.consumer.close()

    def _consumer(self) -> Consumer:
        own = {"group.id": self.cluster.settings.group, "isolation.level": "read_committed"}
        return self.clients.make(Consumer, {**records.CONSUMER, **own})

    def _take(self, limit: int) -> list[Delivery]:
        found: list[Delivery] = []
        waiting, size = self.waiting, 0
        while len(found) < limit and size < BATCH_BYTES:
            if not waiting:
                waiting.extend(self.consumer.consume(_CHUNK, 0))
                if not waiting:
                    break
            record = waiting.popleft()
            if record.error() is not None:
                self._note(record)
                continue
            delivery = records.delivery(record, self.ids)
            place, (after, _) = delivery.receipt
            if after - 1 > self.next[place]:
                self.jumps.append((place, self.next[place], after - 1))
            self.next[place] = self.given[place] = after
            size += len(record) + len(delivery.message.key or b"")
            for header in delivery.message.headers:
                size += len(header.value or b"")
            found.append(delivery)
        self.behind = len(found) == limit or size >= BATCH_BYTES
        return found

    def _note(self, event: Any) -> None:
        error = event.error()
        if error.code() == KafkaError._PARTITION_EOF:
            # Transaction markers and compaction leave offsets at which there is no record.
            place = event.topic(), event.partition()
            if event.offset() > self.next[place]:
                self.jumps.append((place, self.next[place], event.offset()))
            self.next[place] = event.offset()
        elif error.code() not in _TOPIC_CHANGED:
            raise self.clients.explain(error, event.topic())

    def _find_gaps(self) -> None:
        starts = self.cluster.starts({place for place, _, _ in self.jumps})
        self.gaps += [
            survey.gap(place, offset, min(starts[place], until))
            for place, offset, until in self.jumps
            if offset < starts[place]
        ]
        self.jumps.clear()

    def _commit_passed(self) -> None:
        """Commit where there was nothing to acknowledge, so that a later gap is measured from there."""
        if self.gaps or self.jumps:  # The old offset is the only trace of a gap that is not stored yet.
            return
        passed = {
            at: offset
            for at, offset in self.next.items()
            if offset != self.done.get(at) and self.done.get(at, 0) >= self.given.get(at, 0)
        }
        self.done |= passed
        self._start_commit(passed)

    def _refresh(self, at_least: float = 0) -> None:
        topics = self.cluster.dead_letter_topics()
        ids = self.cluster.topic_ids(topics)
        if (topics, ids) != (self.topics, self.ids):
            with self.clients.explained():
                self._assign(topics, ids)
        self._commit_passed()
        now = time.monotonic()
        usual = PATTERN_REFRESH_SECONDS if self.cluster.settings.matches else REFRESH_SECONDS
        self.refresh_at = now + max(usual, at_least)
        if now >= self.recommit_at:
            self.recommit_at = now + RECOMMIT_SECONDS
            self._start_commit(self.done)

    def _assign(self, topics: dict[str, int], ids: dict[str, str]) -> None:
        if self.topics:
            # The old client holds records, and leader epochs, of topics that may be gone.
            self._finish_commit()
            self.consumer.close()
            self.consumer = self._consumer()
            self.waiting.clear()
        self.others = shares.Others()
        starts = self.cluster.starts(shares.of(places(topics), self.own_share))
        self.done, self.given = self.cluster.own_offsets(self.consumer, list(starts), ids), {}
        self.gaps += [survey.gap(at, done, starts[at]) for at, done in self.done.items() if done < starts[at]]
        self.next = {place: max(start, self.done.get(place, 0)) for place, start in starts.items()}
        records.assign(self.consumer, self.next)
        self.topics, self.ids = topics, ids

    def _start_commit(self, offsets: dict[Place, int]) -> None:
        self._finish_commit()
        commits = [TopicPartition(*place, offset, self.ids[place[0]]) for place, offset in offsets.items()]
        if commits:
            self.committing = self.committer.submit(self.cluster.commit, commits)

    def _finish_commit(self) -> None:
        committing, self.committing = self.committing, None
        if committing:
            committing.result()
