"""Watching a Redis stream or Celery queue, by commands that only read."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from dlq.brokers.base import Delivery
from dlq.brokers.redis import streams, tasks
from dlq.brokers.redis.link import Endpoint, Link, Rejected, pairs
from dlq.brokers.survey import Survey
from dlq.brokers.watching import SAMPLE_BYTES, QueueStats, Watcher


class RedisWatcher(Watcher):
    def __init__(self, endpoint: Endpoint, link: Link, key: str, options: Mapping[str, str]) -> None:
        self._endpoint, self._link, self._key = endpoint, link, key
        self._fields = streams.EntryCodec(options)

    def read(self) -> QueueStats:
        if self._link.kind(self._key) != "stream":
            return QueueStats(self._link.call("LLEN", self._key))  # An empty list has no key.
        with suppress(Rejected):  # The permission is optional.
            info = dict(pairs(self._link.call("XINFO", "STREAM", self._key)))
            first = info[b"first-entry"]
            return QueueStats(
                info[b"length"], streams.time_of(first[0]) if first else None, info.get(b"entries-added")
            )
        first = self._link.call("XRANGE", self._key, "-", "+", "COUNT", 1)
        return QueueStats(self._link.call("XLEN", self._key), streams.time_of(first[0][0]) if first else None)

    def survey(self) -> Survey:
        return Survey(self._endpoint.identities(self._key, self._endpoint.names(self._link)))

    def sample(self, limit: int) -> list[Delivery]:
        found: list[Delivery] = []
        size = 0
        for each in self._entries() if self._link.kind(self._key) == "stream" else self._tasks(limit):
            found.append(each)
            size += len(each.message.body or b"") + sum(len(it.value or b"") for it in each.message.headers)
            if len(found) == limit or size >= SAMPLE_BYTES:
                break
        return found

    def close(self) -> None:
        self._link.close()

    def _entries(self) -> Iterator[Delivery]:
        """Yield the newest entries first, a few at a time, since any of them may be large."""
        end = b"+"
        while page := self._link.call("XREVRANGE", self._key, end, "-", "COUNT", streams.FIRST_PAGE):
            for position, flat in page:
                yield Delivery(self._fields.to_message(flat), arrived_at=streams.time_of(position))
            end = b"(" + page[-1][0]

    def _tasks(self, limit: int) -> Iterator[Delivery]:
        for index in range(limit):
            if (item := self._link.call("LINDEX", self._key, index)) is None:
                return
            yield tasks.delivery(item)
