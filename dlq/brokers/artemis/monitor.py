"""Watching Artemis queues during a requeue, by their counts of messages and acknowledgements."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from dlq.brokers.artemis.link import Endpoint
from dlq.brokers.artemis.management import Management, Queue, Reconnecting, Settings
from dlq.brokers.artemis.sender import why_dropped
from dlq.brokers.backlog import Backlog
from dlq.brokers.base import BrokerError
from dlq.brokers.monitor import Destination, Progress, RoutedMonitor, Sends


class QueueMonitor(RoutedMonitor):
    def __init__(self, endpoint: Endpoint, own_queue: str) -> None:
        super().__init__()
        self._kept, self._own_queue = Reconnecting(endpoint), own_queue

    def inspect(self, destination: str) -> Destination:
        try:
            with self._asking() as management:
                queue = management.queue(destination)
                settings = management.settings(queue.address)
                self.leads_here[destination] = self._sends_failures_here(management, queue, settings)
        except BrokerError as error:
            if error.field != "queue":
                raise
            return Destination(problem=str(error))
        pages = settings.address_full_message_policy == "PAGE"
        lengths = [
            limit for limit in (queue.ring_size, -1 if pages else settings.max_size_messages) if limit > 0
        ]
        return Destination(
            problem=why_dropped(queue),
            consumers=queue.consumer_count,
            warnings=tuple(_warnings(queue, settings)),
            max_length=min(lengths, default=None),
            max_bytes=None if pages or settings.max_size_bytes <= 0 else settings.max_size_bytes,
        )

    def progress(self, destination: str, sends: Sends) -> Progress:
        with self._asking() as management:
            queue = management.queue(destination)
        backlog = sends.backlogs.setdefault("all", Backlog())
        # What a consumer has prefetched counts as being delivered, and ours wait behind it.
        backlog.update(sends.take_count(), queue.message_count, 0, time.time(), counter=queue.messages_acked)
        return Progress.of(backlog, depth=queue.message_count)

    def close(self) -> None:
        self._kept.close()

    def _sends_failures_here(self, management: Management, queue: Queue, settings: Settings) -> bool:
        try:
            return settings.sends_failures(queue, management.queue(self._own_queue))
        except BrokerError as error:
            if error.field != "queue":
                raise
            return False  # Artemis deletes a dead-letter queue that it made, once it is empty and unused.

    @contextmanager
    def _asking(self) -> Iterator[Management]:
        try:
            yield self._kept.get()
        except BrokerError:
            self.close()
            raise


def _warnings(queue: Queue, settings: Settings) -> Iterator[str]:
    if queue.paused:
        yield f"{queue.name} is paused, and delivers nothing."
    if queue.filter:
        yield f"{queue.name} silently drops any message that does not match its filter: {queue.filter}"
    if queue.last_value_key:
        yield (
            f"{queue.name} is a last-value queue: a requeued message replaces a newer one with the same "
            f"{queue.last_value_key}."
        )
    if settings.address_full_message_policy == "DROP":
        yield f"{queue.address} silently drops messages when it or the broker's memory is full."
    if settings.address_full_message_policy == "PAGE" and settings.page_full_message_policy == "DROP":
        yield f"{queue.address} silently drops messages when it reaches its limit for paging."
    if settings.disk_full_message_policy == "DROP":
        yield f"{queue.address} silently drops messages when the broker's disk is full."
