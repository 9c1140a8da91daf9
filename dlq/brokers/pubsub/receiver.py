"""Collecting from Pub/Sub: pull, extend the deadlines, and acknowledge once stored."""

import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from google.api_core import exceptions
from google.pubsub_v1 import PullResponse, Subscription

from dlq.brokers.base import BrokerError, Delivery, Receiver
from dlq.brokers.locks import Locks
from dlq.brokers.pubsub.client import ONCE, Client
from dlq.conventions.pubsub import PROJECT
from dlq.wire.message import Header, Message

# The most that one pull returns. So many ids also stay below the 512 KB of an acknowledgement.
_MOST = 1_000
_PULL_SECONDS = 60
# Pub/Sub does not say that a subscription is empty. We take it to be once a pull has waited this long.
_QUIET_SECONDS = 0.5
# A pull that brings a message this old has come from a backlog, of which more may be left.
_BEHIND = timedelta(seconds=10)


class PubSubReceiver(Receiver):
    """A pull waits on a thread of its own, because giving one up may strand what it was about to return."""

    def __init__(self, client: Client, subscription: Subscription) -> None:
        self._client, self._path = client, subscription.name
        self._locks = Locks(subscription.ack_deadline_seconds or 10, self._extend)
        self.unseen_seconds = self._locks.seconds + _BEHIND.total_seconds()
        self._behind = False
        self._thread = ThreadPoolExecutor(1)
        self._pull: Future[list[Delivery]] | None = None
        self._pulled_at = 0.0
        self._ready: list[Delivery] = []

    def fetch(self, limit: int, seconds: float) -> list[Delivery]:
        self._start_pull(limit)
        self._take_pull(seconds)
        self._locks.renew_if_due()
        batch, self._ready = self._ready[:limit], self._ready[limit:]
        return batch

    def acknowledge(self, deliveries: Sequence[Delivery]) -> None:
        ids = [delivery.receipt for delivery in deliveries]
        with self._client.asking(self._path):
            self._client.subscriber.acknowledge(subscription=self._path, ack_ids=ids, **ONCE)
        self._locks.held.difference_update(ids)

    def hold(self, seconds: float) -> None:
        self._take_pull(0)
        self._locks.hold(seconds)

    def backlog(self) -> int:
        """Return how many the next pull brings, which is all that Pub/Sub tells at once."""
        self._start_pull(_MOST)
        self._take_pull(self._pulled_at + _QUIET_SECONDS - time.monotonic())
        old = datetime.now(UTC) - _BEHIND
        self._behind = len(self._ready) == _MOST or any(
            (each.arrived_at or old) < old for each in self._ready
        )
        return len(self._ready)

    def overtaken(self) -> int:
        return int(self._behind)

    def close(self) -> None:
        with suppress(BrokerError):
            self._take_pull(0)
        self._set_deadline(list(self._locks.held), 0)
        self._client.close()
        self._thread.shutdown(wait=False)

    def _start_pull(self, limit: int) -> None:
        if not (self._ready or self._pull):
            self._pull, self._pulled_at = (
                self._thread.submit(self._wait_for_messages, limit),
                time.monotonic(),
            )

    def _take_pull(self, seconds: float) -> None:
        if self._pull and wait([self._pull], max(seconds, 0)).done:
            pull, self._pull = self._pull, None
            self._ready = pull.result()
            self._locks.add((delivery.receipt for delivery in self._ready), self._pulled_at)

    def _wait_for_messages(self, limit: int) -> list[Delivery]:
        with self._client.asking(self._path):
            try:
                answer = self._client.subscriber.pull(
                    subscription=self._path, max_messages=min(limit, _MOST), retry=None, timeout=_PULL_SECONDS
                )
            except exceptions.DeadlineExceeded:
                # An idle subscription ends a pull in this way, and so does a dead connection.
                self._client.subscription(self._path)
                return []
        if not answer.received_messages:
            time.sleep(_QUIET_SECONDS)  # An empty answer may come at once, and each is billed.
        project = self._client.settings.project
        return [_delivery(each, project) for each in PullResponse.pb(answer).received_messages]

    def _extend(self, ids: list[str]) -> None:
        self._set_deadline(ids, int(self._locks.seconds))

    def _set_deadline(self, ids: list[str], seconds: int) -> None:
        """A message whose deadline cannot be set is delivered again, and known by its id."""
        with suppress(exceptions.GoogleAPICallError):
            for start in range(0, len(ids), _MOST):
                self._client.subscriber.modify_ack_deadline(
                    subscription=self._path,
                    ack_ids=ids[start : start + _MOST],
                    ack_deadline_seconds=seconds,
                    **ONCE,
                )


def _delivery(received: Any, project: str) -> Delivery:
    message = received.message
    # Attributes are a map, whose order changes from one delivery to the next.
    headers = [Header(name, value.encode(), "text") for name, value in sorted(message.attributes.items())]
    properties = {"message_id": message.message_id, PROJECT: project}
    return Delivery(
        Message(message.data, message.ordering_key.encode() or None, headers, properties),
        # An id is unique only within its topic, and a topic can be made anew.
        identity=f"{message.message_id} {message.publish_time.seconds}",
        arrived_at=message.publish_time.ToDatetime(UTC),
        receipt=received.ack_id,
    )
