"""Looking at an Artemis queue by its counts and by browsing, neither of which changes a message."""

from collections.abc import Iterator

from dlq.brokers.artemis.link import Endpoint
from dlq.brokers.artemis.management import Management, Queue, Settings
from dlq.brokers.artemis.receiver import browse
from dlq.brokers.base import Delivery
from dlq.brokers.risks import named_for_dead_letters
from dlq.brokers.survey import Survey
from dlq.brokers.topology import failures_in
from dlq.brokers.watching import QueueStats, Watcher


class BrowsingWatcher(Watcher):
    def __init__(self, endpoint: Endpoint, queue: str) -> None:
        self._management, self._queue = Management(endpoint), queue

    def read(self) -> QueueStats:
        queue = self._management.queue(self._queue)
        return QueueStats(queue.message_count, added=queue.messages_added)

    def survey(self) -> Survey:
        return Survey(survey(self._management, self._queue, first=False).identities)

    def sample(self, limit: int) -> list[Delivery]:
        return browse(self._management, self._management.queue(self._queue), limit)

    def close(self) -> None:
        self._management.close()


def survey(management: Management, name: str, first: bool) -> Survey:
    queue = management.queue(name)
    dropping = _drop_warning(queue, management.settings(queue.address))
    ring = f"{queue.name} keeps only its last {queue.ring_size:,} messages." if queue.ring_size > 0 else ""
    return Survey(
        frozenset({f"artemis {management.node_id()} {queue.name}"}),
        consumers=queue.consumer_count,
        risks=tuple(filter(None, (*_work_queue_warnings(management, queue), dropping))) if first else (),
        loss_warning=ring or dropping,
    )


def _drop_warning(queue: Queue, settings: Settings) -> str:
    """Say so if collecting could lose a message. Artemis can count a broken connection as a delivery."""
    if settings.max_delivery_attempts < 0 or settings.dead_letter_address:
        return ""
    return (
        f"Artemis drops a message of {queue.name} after {settings.max_delivery_attempts} deliveries, and a "
        f"broken connection can count as one. Set max-delivery-attempts to -1 for {queue.address}."
    )


def _work_queue_warnings(management: Management, queue: Queue) -> Iterator[str]:
    settings = management.settings(queue.address)
    if named_for_dead_letters(queue.name) or queue.address in (
        settings.dead_letter_address,
        settings.expiry_address,
    ):
        return
    first = browse(management, queue, 1)
    if not (first and failures_in(queue.name, first[0].message)):
        hint = (
            f" Messages that fail in it go to {settings.dead_letter_address}."
            if settings.dead_letter_address
            else ""
        )
        yield f"{queue.name} may be a work queue: neither its name nor its messages suggest dead letters.{hint}"
