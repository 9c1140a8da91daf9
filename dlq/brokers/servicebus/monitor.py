"""Watching Service Bus queues and subscriptions during a requeue, by their counts of active messages."""

import time
from collections.abc import Iterator

from dlq.brokers.backlog import STATISTICS_LAG, Backlog
from dlq.brokers.base import BrokerError
from dlq.brokers.monitor import Destination, Evidence, Monitor, Progress, Sends
from dlq.brokers.servicebus import names
from dlq.brokers.servicebus.client import Client, close
from dlq.brokers.servicebus.entities import Entities, Entity, Target
from dlq.brokers.servicebus.names import Path
from dlq.brokers.servicebus.sender import look_up
from dlq.conventions.amqp1 import FIRST_MESSAGE_ID
from dlq.wire.message import FailureInfo, Message

_LOOK_SECONDS = 0.25  # Each look counts against the namespace's limit on requests.
_NAMED = 10
_NEW_ID = f"each message gets a new message id, and carries its old one as {FIRST_MESSAGE_ID}."


class CountingMonitor(Monitor):
    def __init__(self, client: Client, own: Path) -> None:
        self._client, self._own = client, own
        self._entities = Entities(client)
        self._receivers: dict[str, list[Entity]] = {}  # those of each destination whose consumers count
        self._next_look = 0.0

    def inspect(self, destination: str) -> Destination:
        self._receivers[destination] = []
        try:
            path, target = names.parse(destination), look_up(self._client, destination)
            if not target:
                close(self._client.sender(path))
        except BrokerError as error:
            if error.field != "queue":
                raise
            return Destination(problem=str(error))
        if target:
            wanted = path.subscription.lower()
            self._receivers[destination] = [
                each for each in target.receivers if wanted in ("", each.path.subscription.lower())
            ]
        return Destination(warnings=tuple(_warnings(path, target)))

    def progress(self, destination: str, sends: Sends) -> Progress:
        receivers = self._receivers.get(destination)
        if not receivers or any(each.forward_to for each in receivers):
            return super().progress(destination, sends)
        time.sleep(max(0, self._next_look - time.monotonic()))
        self._next_look = time.monotonic() + _LOOK_SECONDS
        path = names.parse(destination)
        now = [self._entities.get(path)] if len(receivers) == 1 and receivers[0].path == path else None
        counted = {each.path for each in receivers}
        now = now or [each for each in self._entities.target(path).receivers if each.path in counted]
        if not now:
            raise BrokerError(f"{destination} no longer exists.", "queue")
        sent, lag = sends.take_count(), STATISTICS_LAG * self._client.at_azure
        backlogs = [sends.backlogs.setdefault(each.path.entity, Backlog()) for each in now]
        for backlog, each in zip(backlogs, now, strict=True):
            backlog.update(sent, each.active, 0, time.time(), lag)
        slowest = max(backlogs, key=lambda backlog: backlog.waiting)
        return Progress(
            Evidence.ACKNOWLEDGED,
            waiting=slowest.waiting,
            finished=not any(backlog.batches for backlog in backlogs),
            handled=min(backlog.handled for backlog in backlogs),
            cursor=str(sum(backlog.handled for backlog in backlogs)),
        )

    def shows_failure(self, destination: str, message: Message, info: FailureInfo, at_origin: bool) -> bool:
        if not (receivers := self._receivers.get(destination)):
            return at_origin
        return at_origin or all(self._leads_here(each) for each in receivers)

    def close(self) -> None:
        self._entities.close()

    def _leads_here(self, entity: Entity) -> bool:
        place = entity.dead_letters_to or str(entity.path._replace(dead_letters=True))
        return not entity.forward_to and place.lower() == str(self._own).lower()


def _warnings(path: Path, target: Target | None) -> Iterator[str]:
    if not target:
        yield f"{path.name} may drop duplicates, which cannot be checked without the Manage right, so {_NEW_ID}"
        if path.subscription:
            yield f"These are sent to the topic {path.name}, so every subscription of it gets them again."
        return
    if target.may_drop_duplicates:
        yield f"{path.name} may drop a message whose id it has seen, so {_NEW_ID}"
    if target.entity.is_topic:
        listed = sorted(each.path.subscription for each in target.receivers)
        more = f" and {len(listed) - _NAMED:,} more" if len(listed) > _NAMED else ""
        yield (
            f"These are sent to the topic {path.name}, so every subscription whose rules match gets them again: "
            f"{', '.join(listed[:_NAMED])}{more}. One that no rule matches is dropped."
        )
