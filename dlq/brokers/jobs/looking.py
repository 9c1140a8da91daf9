"""Looking without changing anything: watching a failed set, and following a requeue."""

import time
from typing import TYPE_CHECKING

from dlq.brokers.base import Delivery
from dlq.brokers.monitor import Destination, Monitor, Progress, Sends
from dlq.brokers.redis.link import Link
from dlq.brokers.survey import Survey
from dlq.brokers.watching import SAMPLE_BYTES, QueueStats, Watcher
from dlq.wire.message import FailureInfo, Message

if TYPE_CHECKING:
    from dlq.brokers.jobs.base import JobBroker

_AT_ONCE = 8  # any job may be large


def size_of(delivery: Delivery) -> int:
    message = delivery.message
    return len(message.body or b"") + sum(len(header.value or b"") for header in message.headers)


class JobWatcher(Watcher):
    def __init__(self, broker: "JobBroker", link: Link) -> None:
        self._broker, self._link, self._set = broker, link, broker.failed_set(link)

    def read(self) -> QueueStats:
        """Count this hour's failures too, which rise while a full set's size stays level."""
        broker, extent = self._broker, self._set.extent()
        hour = int(time.time()) // 3600 * 3600 * broker.scores_per_second
        added = self._link.call("ZCOUNT", broker.failed_key, hour, "inf") if hour else None
        return QueueStats(extent.size, broker.moment_of(extent.lowest), added)

    def survey(self) -> Survey:
        endpoint = self._broker.endpoint
        return Survey(endpoint.identities(self._broker.failed_key, endpoint.names(self._link)))

    def sample(self, limit: int) -> list[Delivery]:
        found: list[Delivery] = []
        for skip in range(0, limit, _AT_ONCE):
            page = self._set.newest(skip, min(_AT_ONCE, limit - skip))
            found += self._broker.read(self._link, page)
            if not page or sum(map(size_of, found)) >= SAMPLE_BYTES:
                break
        return found

    def close(self) -> None:
        self._link.close()


class JobMonitor(Monitor):
    def __init__(self, broker: "JobBroker", link: Link) -> None:
        self._broker, self._link = broker, link

    def inspect(self, destination: str) -> Destination:
        return self._broker.destination(self._link, destination)

    def progress(self, destination: str, sends: Sends) -> Progress:
        return self._broker.progress(self._link, destination, sends)

    def shows_failure(self, destination: str, message: Message, info: FailureInfo, at_origin: bool) -> bool:
        return not self._broker.is_own_queue(destination) and self._broker.shows_failure(message, at_origin)

    def close(self) -> None:
        self._link.close()
