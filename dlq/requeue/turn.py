"""What a worker keeps from one batch of an action to the next: connections, and messages read ahead."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import takewhile

from dlq.brokers.base import Outgoing, Result, Sender
from dlq.message import Message, Reading
from dlq.models import Source
from dlq.requeue import outgoing
from dlq.requeue.queue import Queued
from triage.problems import DATABASE_DOWN

# A broker may drop a quiet connection, and a send on a dead one would count as unknown.
_IDLE_SECONDS = 3


class Turn:
    def __init__(self) -> None:
        self._senders: dict[int, tuple[Sender, float]] = {}
        self._thread = ThreadPoolExecutor(1)
        # By entry id and revision number. A revision that can be sent never changes, so this cannot go stale.
        self._read_ahead: dict[tuple[int, int], tuple[Message, Reading]] = {}

    def contents(self, entries: Sequence[Queued]) -> list[tuple[Message, Reading]]:
        """Of these entries, in order, or of as many of the first as make a batch."""
        revisions = [(entry.id, entry.revision) for entry in entries]
        ready = [self._read_ahead[each] for each in takewhile(self._read_ahead.__contains__, revisions)]
        return ready or outgoing.load(revisions)

    def sender(self, source: Source) -> Sender:
        sender = self._senders[source.pk][0] if source.pk in self._senders else source.broker.sender()
        self._senders[source.pk] = (sender, time.monotonic())
        return sender

    def send(self, sender: Sender, messages: list[Outgoing], following: Sequence[Queued]) -> list[Result]:
        """While the broker works on these messages, the database reads those that follow."""
        sending = self._thread.submit(sender.send, messages)
        revisions = [(entry.id, entry.revision) for entry in following]
        self._read_ahead = {}
        with suppress(LookupError, *DATABASE_DOWN):  # the results matter more; reading is tried again anyway
            self._read_ahead = dict(
                zip(revisions, outgoing.load(revisions) if revisions else [], strict=False)
            )
        return sending.result()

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
