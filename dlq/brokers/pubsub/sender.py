"""Requeueing to Pub/Sub. A message cannot be sent to one subscription, only to its topic."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from google.api_core import exceptions
from google.pubsub_v1 import PubsubMessage

from dlq.brokers.base import CONNECT_SECONDS, SEND_SECONDS, BrokerError, Outgoing, Result, Sender
from dlq.brokers.pubsub.client import Client
from dlq.wire.message import ATTEMPT_HEADER

_PARALLEL_CALLS = 16
_REQUEST_BYTES = 9_000_000  # Google takes 10 MB, with the request's own fields
_MOST_ATTRIBUTES, _NAME_BYTES, _VALUE_BYTES = 100, 256, 1024
_NO_TIME = Result("refused", "Pub/Sub was too slow to answer, so the message was not sent.")
# After any other error, the messages may have been published.
_ABOUT_MESSAGES = (exceptions.NotFound, exceptions.InvalidArgument, exceptions.FailedPrecondition)
_ABOUT_US = (exceptions.PermissionDenied, exceptions.Unauthenticated, exceptions.ResourceExhausted)

Placed = tuple[int, PubsubMessage]  # with its place in the batch


class PubSubSender(Sender):
    def __init__(self, client: Client) -> None:
        self._client = client

    def send(self, batch: Sequence[Outgoing]) -> list[Result]:
        deadline = time.monotonic() + SEND_SECONDS - 0.5
        results: dict[int, Result] = {}
        # All messages of one request must have the same ordering key.
        requests: defaultdict[tuple[str, str], list[Placed]] = defaultdict(list)
        with ThreadPoolExecutor(_PARALLEL_CALLS) as pool:
            names = list({each.destination for each in batch})
            topics = dict(zip(names, pool.map(lambda name: self._topic(name, deadline), names), strict=True))
            for place, outgoing in enumerate(batch):
                if isinstance(topic := topics[outgoing.destination], Result):
                    results[place] = topic
                elif isinstance(message := _message(outgoing), Result):
                    results[place] = message
                else:
                    requests[topic, message.ordering_key].append((place, message))
            calls = [
                pool.submit(self._publish, topic, chunk, deadline)
                for (topic, _), messages in requests.items()
                for chunk in _chunks(messages)
            ]
        for call in calls:
            results |= call.result()
        return [results[place] for place in range(len(batch))]

    def close(self) -> None:
        self._client.close()

    def _topic(self, destination: str, deadline: float) -> str | Result:
        """Asking for every batch also shows an outage before anything has left."""
        if time.monotonic() > deadline - 2 * CONNECT_SECONDS:
            return _NO_TIME
        try:
            return str(self._client.subscription(self._client.settings.path(destination)).topic)
        except BrokerError as error:
            return Result("refused", str(error), harmless=error.field == "queue")

    def _publish(self, topic: str, chunk: list[Placed], deadline: float) -> dict[int, Result]:
        places, messages = zip(*chunk, strict=True)
        if (seconds := deadline - time.monotonic()) < 2:
            return dict.fromkeys(places, _NO_TIME)
        try:
            answer = self._client.publisher.publish(
                topic=topic, messages=list(messages), retry=None, timeout=seconds
            )
        except exceptions.GoogleAPICallError as error:
            if isinstance(error, exceptions.InvalidArgument) and (half := len(chunk) // 2):
                # One message that does not fit the topic's schema gets its whole request refused.
                return self._publish(topic, chunk[:half], deadline) | self._publish(
                    topic, chunk[half:], deadline
                )
            reason, harmless = str(self._client.explain(error, topic)), isinstance(error, _ABOUT_MESSAGES)
            refused = harmless or isinstance(error, _ABOUT_US)
            return dict.fromkeys(
                places, Result("refused" if refused else "unknown", reason, harmless=harmless)
            )
        ids = dict(zip(places, answer.message_ids, strict=False))
        unanswered = Result("unknown", "Pub/Sub answered without confirming the message.")
        return {place: Result("sent", "", ids[place]) if place in ids else unanswered for place in places}


def _chunks(messages: list[Placed]) -> Iterator[list[Placed]]:
    chunk: list[Placed] = []
    total = 0
    for placed in messages:
        size = PubsubMessage.pb(placed[1]).ByteSize()
        if chunk and total + size > _REQUEST_BYTES:
            yield chunk
            chunk, total = [], 0
        chunk.append(placed)
        total += size
    yield chunk


def _message(outgoing: Outgoing) -> PubsubMessage | Result:
    """Return the message to publish, or the refusal of one that Pub/Sub cannot carry."""
    message = outgoing.message
    try:
        attributes = {header.name: (header.value or b"").decode() for header in message.headers}
        key = (message.key or b"").decode()
    except UnicodeDecodeError:
        return Result("refused", "Pub/Sub takes only text as an attribute or an ordering key.", harmless=True)
    fit = all(
        len(each.name.encode()) <= _NAME_BYTES and len(each.value or b"") <= _VALUE_BYTES
        for each in message.headers
    )
    if (
        not fit
        or len(attributes) < len(message.headers)
        or len(attributes | {ATTEMPT_HEADER: ""}) > _MOST_ATTRIBUTES
    ):
        limits = (
            f"{_MOST_ATTRIBUTES} attributes, counting the one that a requeue adds, each with its own name "
            f"and up to {_VALUE_BYTES:,} bytes"
        )
        return Result("refused", f"Pub/Sub takes at most {limits}.", harmless=True)
    attributes[ATTEMPT_HEADER] = outgoing.attempt
    return PubsubMessage(data=message.body or b"", attributes=attributes, ordering_key=key)
