"""Requeueing to Service Bus, one message after another, so that each has an outcome of its own."""

import time
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import NamedTuple

import msgspec
from azure.servicebus import ServiceBusSender, exceptions

from dlq.brokers.base import SEND_SECONDS, BrokerError, Outgoing, Result, Sender
from dlq.brokers.servicebus import names, raw
from dlq.brokers.servicebus.client import Client, NotAllowed, close, within, words_of
from dlq.brokers.servicebus.entities import Entities, Target
from dlq.conventions.amqp1 import FIRST_MESSAGE_ID
from dlq.wire import amqp1
from dlq.wire.message import ATTEMPT_HEADER, Header, Message

NO_WAY_BACK = "Service Bus lets nobody send to {}. Requeue the entries, or export them."
# Service Bus closes an idle connection after four minutes, and a send on it would have an unknown outcome.
_IDLE_SECONDS = 60
_LEAST_SECONDS = 5  # No send starts with less time left for its answer.
_NOT_SENT = Result("refused", "Service Bus failed or did not answer in time, so the message was not sent.")
_UNSETTLED = Result("unknown", "Service Bus did not confirm the message in time.")
_REFUSALS = (
    exceptions.ServiceBusQuotaExceededError,
    exceptions.ServiceBusServerBusyError,
    exceptions.ServiceBusAuthorizationError,
    exceptions.MessagingEntityDisabledError,
    exceptions.MessagingEntityNotFoundError,
)
# Service Bus rejects an invalid message with these, and the SDK has no error class for them.
_INVALID = ("amqp:not-allowed", "com.microsoft:argument-error", "com.microsoft:argument-out-of-range")


class Route(NamedTuple):
    link: ServiceBusSender
    target: Target | None  # None if we may not read its settings


class OneByOneSender(Sender):
    def __init__(self, client: Client) -> None:
        self._client = client
        self._routes: dict[str, Route] = {}
        self._used_at: dict[str, float] = {}  # Each destination has a connection of its own.
        self._working = False

    def mark(self, batch: Sequence[Outgoing]) -> str:
        return msgspec.json.encode(sorted({each.destination for each in batch})).decode()

    def send(self, batch: Sequence[Outgoing]) -> list[Result]:
        results = [_NOT_SENT] * len(batch)
        if self._working:
            return results
        deadline = time.monotonic() + SEND_SECONDS - 1
        self._working = True
        with suppress(TimeoutError):
            within(SEND_SECONDS - 0.5, lambda: self._send_all(batch, results, deadline))
        return list(results)

    def close(self) -> None:
        while self._routes:
            close(self._routes.popitem()[1].link)

    def _send_all(self, batch: Sequence[Outgoing], results: list[Result], deadline: float) -> None:
        """Keep `results` true at every moment, since the caller stops waiting at the deadline."""
        refusals: dict[str, Result] = {}
        try:
            for place, each in enumerate(batch):
                if each.destination not in refusals and (refusal := self._open(each.destination)):
                    refusals[each.destination] = refusal
                if time.monotonic() > deadline - _LEAST_SECONDS:
                    return
                results[place] = refusals.get(each.destination, _UNSETTLED)
                results[place] = result = refusals.get(each.destination) or self._send(each, deadline)
                if result.outcome != "sent" and not result.harmless:
                    refusals[each.destination] = result if result.outcome == "refused" else _NOT_SENT
        finally:
            self._working = False

    def _open(self, destination: str) -> Result | None:
        """Attach to a destination, or return why nothing can be sent there."""
        if destination in self._routes and time.monotonic() > self._used_at[destination] + _IDLE_SECONDS:
            close(self._routes.pop(destination).link)
        self._used_at[destination] = time.monotonic()
        try:
            if destination not in self._routes:
                target = look_up(self._client, destination)
                self._routes[destination] = Route(self._client.sender(names.parse(destination)), target)
        except BrokerError as error:
            return Result("refused", str(error), harmless=error.field == "queue")
        return None

    def _send(self, outgoing: Outgoing, deadline: float) -> Result:
        link, target = self._routes[outgoing.destination]
        try:
            data = amqp1.write(_as_sent(outgoing, target))
        except ValueError as error:
            return Result("refused", str(error), harmless=True)
        try:
            link.send_messages(raw.Outgoing(data), timeout=deadline - time.monotonic())
        except Exception as error:  # noqa: BLE001
            # Service Bus may have detached the link, and the next send on it would have an unknown outcome.
            self._routes.pop(outgoing.destination, None)
            close(link)
            return _failed(error)
        return Result("sent")


def look_up(client: Client, destination: str) -> Target | None:
    """Return a destination's settings, or None if we may not read them. Raises if a message would be lost there."""
    path = names.parse(destination)
    if path.dead_letters:
        raise BrokerError(NO_WAY_BACK.format(destination), "queue")
    try:
        with closing(Entities(client)) as entities:
            target = entities.target(path)
    except NotAllowed:
        return None
    wanted = [each for each in target.receivers if each.path.entity.lower() == path.entity.lower()]
    if path.subscription and not wanted:
        raise BrokerError(f"There is no queue or topic named {destination} in {client.host}.", "queue")
    if not target.receivers:
        raise BrokerError(
            f"The topic {path.name} has no subscription, so it would drop the message.", "queue"
        )
    for each in (target.entity, *wanted):
        if each.status in ("Disabled", "SendDisabled"):
            raise BrokerError(f"{each.path} is disabled, and takes no messages.", "queue")
    return target


def _failed(error: Exception) -> Result:
    if isinstance(error, exceptions.MessageSizeExceededError):
        return Result("refused", f"The message is too large: {words_of(error)}", harmless=True)
    invalid = getattr(error, "_condition", None) in _INVALID
    if invalid or isinstance(error, _REFUSALS):
        return Result("refused", f"Service Bus refused the message: {words_of(error)}", harmless=invalid)
    return Result("unknown", f"Service Bus did not confirm the message: {words_of(error)}")


def _as_sent(outgoing: Outgoing, target: Target | None) -> Message:
    """Add the attempt, and a new id where duplicate detection could accept the message and drop it."""
    message = outgoing.message
    if message.key is None and target and all(each.sessions for each in target.receivers):
        raise ValueError(
            f"{outgoing.destination} takes only messages with a session id. Give this one a key."
        )
    # A partition key must equal the session id, which an edit may have changed.
    headers = [each for each in message.headers if not (message.key and each.name == "x-opt-partition-key")]
    properties = message.properties | {"absolute_expiry_time": None}
    if not target or target.may_drop_duplicates:
        if properties.get("message_id") and not message.header(FIRST_MESSAGE_ID):
            headers.append(Header(FIRST_MESSAGE_ID, str(properties["message_id"]).encode(), "text"))
        properties |= {"message_id": outgoing.attempt, "_message_id_type": None}
    headers.append(Header(ATTEMPT_HEADER, outgoing.attempt.encode(), "text"))
    return Message(message.body, message.key, headers, properties)
