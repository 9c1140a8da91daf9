"""Watching a stream of advisories. Reading a message by its number changes nothing."""

from collections.abc import Callable

from dlq.brokers.base import Delivery
from dlq.brokers.nats import advisories, api
from dlq.brokers.nats.advisories import Captured
from dlq.brokers.nats.link import Link
from dlq.brokers.survey import Survey
from dlq.brokers.watching import SAMPLE_BYTES, QueueStats, Watcher


class NATSWatcher(Watcher):
    def __init__(self, link: Link, stream: str, survey: Callable[[], Survey]) -> None:
        self._link, self._name, self._survey = link, stream, survey

    def read(self) -> QueueStats:
        state = api.stream(self._link, self._name).state
        return QueueStats(state.messages, state.first_ts if state.messages else None, state.last_seq)

    def survey(self) -> Survey:
        return self._survey()

    def sample(self, limit: int) -> list[Delivery]:
        stream, size = api.stream(self._link, self._name), 0
        found: list[Delivery] = []
        numbers = range(max(stream.state.first_seq, 1), stream.state.last_seq + 1)[::-1][:limit]
        for stored in filter(None, api.messages(self._link, [(self._name, number) for number in numbers])):
            if advisories.is_about_a_collector(stored.data):
                continue
            found += advisories.resolve(self._link, stream, [Captured(stored.seq, stored.time, stored.data)])
            if (size := size + len(found[-1].message.body or b"")) >= SAMPLE_BYTES:
                break
        return found

    def close(self) -> None:
        self._link.close()
