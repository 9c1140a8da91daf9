"""The broker connections of one worker's turn."""

import time

from dlq.brokers.base import Sender
from dlq.models import Source

# A broker may drop a quiet connection, and a send on a dead one would count as unknown.
_IDLE_SECONDS = 3


class Senders:
    def __init__(self) -> None:
        self._open: dict[int, tuple[Sender, float]] = {}

    def get(self, source: Source) -> Sender:
        sender = self._open[source.pk][0] if source.pk in self._open else source.broker.sender()
        self._open[source.pk] = (sender, time.monotonic())
        return sender

    def drop(self, source_id: int) -> None:
        if source_id in self._open:
            self._open.pop(source_id)[0].close()

    def close_idle(self) -> None:
        for source_id, (_, used_at) in list(self._open.items()):
            if time.monotonic() - used_at > _IDLE_SECONDS:
                self.drop(source_id)

    def close(self) -> None:
        for source_id in list(self._open):
            self.drop(source_id)
