"""Google Pub/Sub. A source is a subscription of a dead-letter topic, and an origin is the subscription that failed."""

from collections.abc import Iterator, Mapping
from contextlib import closing, suppress

from google.pubsub_v1 import Subscription

from dlq.brokers.base import Broker, BrokerError, Receiver, Sender
from dlq.brokers.monitor import Monitor
from dlq.brokers.permissions import Permissions
from dlq.brokers.pubsub import metrics, topology
from dlq.brokers.pubsub.client import (
    ENDPOINT,
    EXAMPLE,
    KEY,
    METRICS,
    Client,
    NotAllowed,
    Settings,
    delivers_itself,
)
from dlq.brokers.pubsub.monitor import PubSubMonitor
from dlq.brokers.pubsub.permissions import PubSubPermissions
from dlq.brokers.pubsub.receiver import PubSubReceiver
from dlq.brokers.pubsub.sender import PubSubSender
from dlq.brokers.pubsub.watcher import PubSubWatcher
from dlq.brokers.risks import named_for_dead_letters
from dlq.brokers.survey import Survey
from dlq.brokers.topology import Topology
from dlq.brokers.watching import Watcher


class PubSub(Broker):
    label = "Google Pub/Sub"
    example_url = EXAMPLE
    queue_label = "Subscription of the dead-letter topic"
    collecting_note = (
        "Collecting acknowledges messages once they are stored here, so this subscription loses them and an alert "
        "on its backlog goes quiet. Other subscriptions of the dead-letter topic keep their copies."
    )
    known_options = (KEY, ENDPOINT, METRICS)
    batch_size = 200  # each ordering key takes a request of its own

    def __init__(self, url: str, queue: str, options: Mapping[str, str]) -> None:
        super().__init__(url, queue, options)
        self.settings = Settings(url, options)
        self.path = self.settings.path(queue) if queue else ""

    @property
    def borrows_identity(self) -> bool:
        return not (self.settings.key or self.settings.emulated)

    def check(self) -> None:
        self._subscription()

    def identities(self) -> frozenset[str]:
        return frozenset({f"pubsub {self.settings.server} {self.path}"})

    def survey(self, first: bool) -> Survey:
        subscription = self._subscription()
        doubtful = first and not named_for_dead_letters(self.path.rpartition("/")[2])
        risks = tuple(self._work_queue(subscription)) if doubtful else ()
        return Survey(self.identities(), risks=risks, loss_warning=self._loss_warning(subscription))

    def receiver(self) -> Receiver:
        subscription = self._subscription()
        return PubSubReceiver(Client(self.settings), subscription)

    def watcher(self) -> Watcher:
        return PubSubWatcher(Client(self.settings), self.path, lambda: self.survey(first=False))

    def sender(self) -> Sender:
        return PubSubSender(Client(self.settings))

    def topology(self) -> Topology:
        with closing(Client(self.settings)) as client:
            return topology.read(client)

    def permissions(self) -> Permissions:
        return PubSubPermissions(Client(self.settings), self.path)

    def monitor(self) -> Monitor:
        return PubSubMonitor(Client(self.settings), self.path)

    def plain_name(self, name: str) -> str:
        return name.rpartition("/")[2]

    def is_own_queue(self, destination: str) -> bool:
        with suppress(BrokerError):
            return self.settings.path(destination) == self.path
        return False

    def blind_spots(self) -> str:
        if self.settings.metrics_url:
            return ""
        return "An emulator keeps no counts, so a requeue cannot see whether its messages were consumed."

    def _subscription(self) -> Subscription:
        with closing(Client(self.settings)) as client:
            found = client.subscription(self.path)
        if delivers_itself(found):
            problem = f"{self.queue} pushes or exports its messages. Add a pull subscription to its topic."
            raise BrokerError(problem, "queue")
        return found

    def _loss_warning(self, subscription: Subscription) -> str:
        """Warn when the oldest message is in the last quarter of its time. The longer of two settings holds."""
        raw = Subscription.pb(subscription)
        kept = max(
            raw.message_retention_duration.seconds or 7 * 86_400, raw.topic_message_retention_duration.seconds
        )
        with suppress(
            BrokerError
        ):  # Collecting needs no counts, and the permission check names what is missing.
            age = metrics.latest(self.settings, metrics.OLDEST_AGE, self.path)
            if age and age.value >= 0.75 * kept:
                return (
                    f"Pub/Sub deletes a message of {self.queue} after {kept / 3600:.3g} hours, "
                    f"and the oldest has waited {age.value / 3600:.3g}."
                )
        return ""

    def _work_queue(self, subscription: Subscription) -> Iterator[str]:
        """Pub/Sub does not list subscribers, so these signs are in the settings."""
        if subscription.dead_letter_policy.dead_letter_topic:
            yield f"{self.queue} has a dead-letter topic of its own, so it may be an application's subscription."
        elif not named_for_dead_letters(subscription.topic.rpartition("/")[2]):
            with closing(Client(self.settings)) as client, suppress(NotAllowed):
                targets = {each.dead_letter_policy.dead_letter_topic for each in client.subscriptions()}
                if subscription.topic in targets:
                    return
            yield f"No subscription was found that sends its dead letters to the topic of {self.queue}."
