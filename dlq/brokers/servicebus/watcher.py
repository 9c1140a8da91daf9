"""Looking at a Service Bus queue by counting and peeking, neither of which changes a message."""

from collections.abc import Iterator
from contextlib import closing

from dlq.brokers.base import BrokerError, Delivery
from dlq.brokers.risks import named_for_dead_letters
from dlq.brokers.servicebus.client import Client, NotAllowed, close
from dlq.brokers.servicebus.entities import Entities, Entity
from dlq.brokers.servicebus.names import DEAD_LETTERS, Path
from dlq.brokers.servicebus.receiver import COUNT_SECONDS, peek
from dlq.brokers.survey import Survey
from dlq.brokers.watching import SAMPLE_BYTES, QueueStats, Watcher

MOST_PEEKED = 1_000
_WITHOUT_MANAGE = (
    f"Without the Manage right, watching counts at most {MOST_PEEKED:,} messages or {SAMPLE_BYTES // 2**20} MiB, "
    "and a requeue cannot see its messages being consumed and gives each a new message id."
)


class PeekingWatcher(Watcher):
    read_seconds = COUNT_SECONDS

    def __init__(self, client: Client, path: Path) -> None:
        self._client, self._path = client, path
        self._link = client.receiver(path)
        self._entities = Entities(client)

    def read(self) -> QueueStats:
        try:
            entity = self._entities.get(self._path)
        except NotAllowed:
            entity = None
        first = self.sample(1 if entity else MOST_PEEKED)
        depth = (entity.dead if self._path.dead_letters else entity.active) if entity else len(first)
        return QueueStats(depth, first[0].arrived_at if first else None)

    def survey(self) -> Survey:
        return survey(self._client, self._path, first=False)

    def sample(self, limit: int) -> list[Delivery]:
        return list(peek(self._client, self._link, self._path, limit, SAMPLE_BYTES))

    def close(self) -> None:
        self._entities.close()
        close(self._link)


def identities(client: Client, path: Path) -> frozenset[str]:
    return frozenset({f"servicebus {client.place} {path}".lower()})


def survey(client: Client, path: Path, first: bool) -> Survey:
    """Service Bus does not list consumers, so this goes by names and settings."""
    with closing(Entities(client)) as entities:
        try:
            entity = entities.get(path)
        except NotAllowed:
            entity = None
        if entity and path.dead_letters and entity.dead_letters_to:
            problem = (
                f"{path.entity} forwards its dead letters to {entity.dead_letters_to}. Connect that instead."
            )
            raise BrokerError(problem, "queue")
        risks = tuple(_work_queue(path, entities if entity else None)) if first else ()
    return Survey(identities(client, path), risks=risks, blind_spots="" if entity else _WITHOUT_MANAGE)


def _work_queue(path: Path, entities: Entities | None) -> Iterator[str]:
    if path.dead_letters or named_for_dead_letters(path.subscription or path.name):
        return
    try:
        queues: list[Entity] = list(entities.queues()) if entities else []
    except NotAllowed:  # The policy is for one entity.
        queues = []
    if not any(each.dead_letters_to.lower() == path.name.lower() for each in queues):
        yield f"{path} looks like a work queue. Did you mean {path}{DEAD_LETTERS}?"
