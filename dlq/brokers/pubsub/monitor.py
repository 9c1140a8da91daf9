"""Watching a requeue on Pub/Sub, by Cloud Monitoring's count of a subscription's unacknowledged messages."""

import time
from itertools import islice

from google.pubsub_v1 import Subscription

from dlq.brokers.backlog import Backlog, Batch
from dlq.brokers.base import BrokerError
from dlq.brokers.monitor import Destination, Evidence, Progress, RoutedMonitor, Sends
from dlq.brokers.pubsub import metrics
from dlq.brokers.pubsub.client import ONCE, Client, NotAllowed

_NAMES_QUOTED = 5
_LOOK_SECONDS = 10  # Google bills each look, and has a new count only once a minute


class PubSubMonitor(RoutedMonitor):
    def __init__(self, client: Client, own_path: str) -> None:
        super().__init__()
        self._client, self._settings, self._own_path = client, client.settings, own_path
        self._counts: dict[str, tuple[metrics.Sample | None, float]] = {}  # with the time to ask again

    def inspect(self, destination: str) -> Destination:
        try:
            path, own_topic = (
                self._settings.path(destination),
                self._client.subscription(self._own_path).topic,
            )
            found = self._client.subscription(path)
            receivers, transforms = self._receivers(found.topic), self._transforms(found.topic)
        except BrokerError as error:
            if error.field != "queue":
                raise
            return Destination(problem=str(error))
        if found.topic == own_topic and path != self._own_path:
            return Destination(
                problem=(
                    f"{destination} subscribes to the dead-letter topic itself. Choose the subscription in "
                    "which the messages failed."
                )
            )
        policy = found.dead_letter_policy
        self.leads_here[destination] = policy.dead_letter_topic == own_topic and not found.filter
        warnings = [self._fan_out(found, receivers), transforms]
        if found.filter:
            warnings.append(f"{destination} drops messages that do not match its filter: {found.filter}")
        seconds = policy.max_delivery_attempts * found.ack_deadline_seconds
        return Destination(warnings=tuple(filter(None, warnings)), watch_seconds=seconds)

    def progress(self, destination: str, sends: Sends) -> Progress:
        sample = self._count(self._settings.path(destination))
        backlog, now = sends.backlogs.setdefault("all", Backlog()), time.time()
        if not sample and backlog.first_look is not None:
            raise BrokerError(f"Cloud Monitoring has stopped counting {destination}.")
        if not sample:
            # Counts may begin later, and must then not find that nothing of ours is waiting.
            if count := sends.take_count():
                backlog.batches = [Batch(count + sum(each.count for each in backlog.batches), now)]
            return Progress(Evidence.NONE)
        backlog.update(sends.take_count(), sample.value, 0, now, max(now - sample.at.timestamp(), 0.001))
        return Progress.of(backlog)

    def close(self) -> None:
        self._client.close()

    def _count(self, path: str) -> metrics.Sample | None:
        sample, due = self._counts.get(path, (None, 0))
        if time.time() >= due and self._settings.metrics_url:
            try:
                sample = metrics.latest(self._settings, metrics.UNACKNOWLEDGED, path)
            except NotAllowed:
                sample = None
            # A fresh sample shows a server that has new ones at any time.
            fresh = sample and time.time() - sample.at.timestamp() < _LOOK_SECONDS
            self._counts[path] = sample, time.time() + (0 if fresh else _LOOK_SECONDS)
        return sample

    def _receivers(self, topic: str) -> list[str] | None:
        """Return the subscriptions of a topic, or None if we may not list them."""
        try:
            with self._client.asking(topic):
                return list(
                    islice(self._client.publisher.list_topic_subscriptions(topic=topic, **ONCE), 10_000)
                )
        except NotAllowed:
            return None

    def _transforms(self, topic: str) -> str:
        """Warn of a topic's transforms. They run as a message is published, so a dead letter has been through them."""
        name = self._settings.short(topic)
        try:
            with self._client.asking(topic):
                transforms = self._client.publisher.get_topic(topic=topic, **ONCE).message_transforms
        except NotAllowed:
            return (
                f"This login may not read {name}. If it has message transforms, they will run on these "
                "messages again."
            )
        if all(each.disabled for each in transforms):
            return ""
        return f"{name} has message transforms. They will run on these messages again, and may change or drop them."

    def _fan_out(self, found: Subscription, receivers: list[str] | None) -> str:
        sent = (
            f"Pub/Sub can only send to {self._settings.short(found.topic)}, so every subscription of it gets "
            "these messages"
        )
        if receivers is None:
            return f"{sent}. This login may not list those subscriptions."
        if not (others := sorted(self._settings.short(each) for each in receivers if each != found.name)):
            return ""
        more = f" and {len(others) - _NAMES_QUOTED:,} more" * (len(others) > _NAMES_QUOTED)
        return f"{sent}, even if it has handled them before: also {', '.join(others[:_NAMES_QUOTED])}{more}."
