"""What a worker keeps from one batch of an action to the next: its connections, and a thread that sends."""

import time
from concurrent.futures import Future, ThreadPoolExecutor

from dlq.brokers.base import Result, Sender
from dlq.models import Source
from dlq.requeue.batch import Batch

# A broker may drop a quiet connection, and a send on a dead one would count as unknown.
_IDLE_SECONDS = 3


class Turn:
    def __init__(self) -> None:
        self._senders: dict[int, tuple[Sender, float]] = {}
        self._thread = ThreadPoolExecutor(1)

    def sender(self, source: Source) -> Sender:
        sender = self._senders[source.pk][0] if source.pk in self._senders else source.broker.sender()
        self._senders[source.pk] = (sender, time.monotonic())
        return sender

    def send(self, batch: Batch) -> Future[list[Result]]:
        if not batch.messages:
            return self._thread.submit(list)
        return self._thread.submit(self.sender(batch.source).send, list(batch.messages.values()))

    def disconnect(self, source_id: int) -> None:
        if source_id in self._senders:
            self._senders.pop(source_id)[0].close()

    def close_idle(self) -> None:
        for source_id, (_, used_at) in list(self._senders.items()):
            if time.monotonic() - used_at > _IDLE_SECONDS:
                self.disconnect(source_id)

    def close(self) -> None:
        self._thread.shutdown()
        for source_id in list(self._senders):
            self.disconnect(source_id)
