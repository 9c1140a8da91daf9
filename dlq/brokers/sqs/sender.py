"""Requeueing to SQS."""

import re
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple

from dlq.brokers.base import SEND_SECONDS, BrokerError, Outgoing, Result, Sender
from dlq.brokers.sqs.client import BATCH, PARALLEL_CALLS, Client, UncertainError, is_fifo
from dlq.wire.message import ATTEMPT_HEADER, Header

MAX_ATTRIBUTES = 10
# The messages of one call share a size limit. This is the lowest that SQS and its look-alikes have.
CALL_BYTES = 2**18
_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_ATTRIBUTE_NAME = re.compile(r"(?!aws\.|amazon\.)[\w-]+(\.[\w-]+)*", re.ASCII | re.IGNORECASE)
_UNSETTLED = Result("unknown", "SQS did not confirm the message in time.")
_NO_TIME = Result("refused", "SQS was too slow to answer, so the message was not sent.")


class Queue(NamedTuple):
    url: str
    max_bytes: int


class Entry(NamedTuple):
    place: int  # in the batch
    fields: dict[str, Any]
    size: int


class UnfitError(Exception):
    """SQS cannot carry this message. Sending it anyway could get its nine neighbours refused too."""


class SQSSender(Sender):
    def __init__(self, client: Client) -> None:
        self.client = client
        self.pool = ThreadPoolExecutor(PARALLEL_CALLS)
        self.queues: dict[str, Queue] = {}

    def send(self, batch: Sequence[Outgoing]) -> list[Result]:
        deadline = time.monotonic() + SEND_SECONDS - 0.5
        results = [_NO_TIME] * len(batch)
        refusals = self._look_up({outgoing.destination for outgoing in batch})
        entries: dict[str, list[Entry]] = defaultdict(list)
        for place, outgoing in enumerate(batch):
            if outgoing.destination in refusals:
                results[place] = refusals[outgoing.destination]
                continue
            queue = self.queues[outgoing.destination]
            try:
                entries[queue.url].append(_entry(place, outgoing, queue))
            except UnfitError as unfit:
                results[place] = Result("refused", str(unfit), harmless=True)
        calls = {
            self.pool.submit(self._call, url, chunk): chunk
            for url in entries
            for chunk in _chunks(entries[url])
        }
        wait(calls, max(deadline - time.monotonic(), 0))
        for call, chunk in calls.items():
            if not call.cancel():
                answers = call.result() if call.done() else {}
                for entry in chunk:
                    results[entry.place] = answers.get(entry.place, _UNSETTLED)
        return results

    def close(self) -> None:
        self.pool.shutdown(wait=False, cancel_futures=True)

    def _look_up(self, destinations: set[str]) -> dict[str, Result]:
        """Learn the new destinations, and answer with the refusals of those that cannot be used."""
        asked: dict[str, Future[Queue]] = {
            name: self.pool.submit(self._queue, name) for name in destinations - self.queues.keys()
        }
        wait(asked.values(), SEND_SECONDS / 3)
        refusals = {}
        for name, answer in asked.items():
            try:
                self.queues[name] = answer.result(0)
            except BrokerError as error:
                refusals[name] = Result("refused", str(error), harmless=error.field == "queue")
            except TimeoutError:
                refusals[name] = _NO_TIME
        return refusals

    def _queue(self, name: str) -> Queue:
        url = self.client.queue_url(name)
        return Queue(url, int(self.client.attributes(url).get("MaximumMessageSize", 2**20)))

    def _call(self, url: str, chunk: list[Entry]) -> dict[int, Result]:
        try:
            answer = self.client.call(
                "send_message_batch", QueueUrl=url, Entries=[each.fields for each in chunk]
            )
        except BrokerError as error:
            refusal = Result("refused", str(error), harmless=error.field == "queue")
            result = Result("unknown", str(error)) if isinstance(error, UncertainError) else refusal
            return {entry.place: result for entry in chunk}
        # A call that succeeds can still have failed for some of its messages.
        sent = {
            int(each["Id"]): Result("sent", "", each["MessageId"]) for each in answer.get("Successful", ())
        }
        return sent | {int(each["Id"]): _failed(each) for each in answer.get("Failed", ())}


def _failed(item: dict[str, Any]) -> Result:
    reason = f"SQS answered {item['Code']}: {item.get('Message', '')}"
    if "Throttl" in item["Code"]:
        return Result("refused", reason)
    return Result("refused", reason, harmless=True) if item.get("SenderFault") else Result("unknown", reason)


def _chunks(entries: list[Entry]) -> Iterator[list[Entry]]:
    chunk: list[Entry] = []
    for entry in entries:
        if chunk and (len(chunk) == BATCH or sum(each.size for each in chunk) + entry.size > CALL_BYTES):
            yield chunk
            chunk = []
        chunk.append(entry)
    if chunk:
        yield chunk


def _entry(place: int, outgoing: Outgoing, queue: Queue) -> Entry:
    message = outgoing.message
    body = _text(message.body)
    if not body:
        raise UnfitError(
            "SQS takes only a body of text: not empty, and without control characters. Edit the body."
        )
    headers = message.headers
    if len(headers) > MAX_ATTRIBUTES or len({header.name for header in headers}) < len(headers):
        raise UnfitError(f"SQS takes at most {MAX_ATTRIBUTES} attributes, each under a name of its own.")
    size = len(message.body or b"") + sum(map(_size, headers))
    if size > queue.max_bytes:
        raise UnfitError(f"The message has {size:,} bytes, and the queue takes at most {queue.max_bytes:,}.")
    # Without room for our header, a bounce is still known by the id that SQS gives this send.
    ours = Header(ATTEMPT_HEADER, outgoing.attempt.encode(), "sqs:String")
    if len(headers) < MAX_ATTRIBUTES and size + _size(ours) <= queue.max_bytes:
        headers, size = [*headers, ours], size + _size(ours)
    attributes = {header.name: _attribute(header) for header in headers}
    fields = {"Id": str(place), "MessageBody": body, "MessageAttributes": attributes}
    return Entry(place, fields | _system_fields(outgoing, queue), size)


def _system_fields(outgoing: Outgoing, queue: Queue) -> dict[str, Any]:
    message = outgoing.message
    fields: dict[str, Any] = {}
    if is_fifo(queue.url):
        # The original id would be ignored for five minutes; this one makes only a resend harmless.
        fields["MessageDeduplicationId"] = outgoing.attempt
        fields["MessageGroupId"] = _text(message.key) or message.properties.get(
            "MessageGroupId", outgoing.attempt
        )
    elif group := message.properties.get("MessageGroupId"):
        fields["MessageGroupId"] = group
    if trace := message.properties.get("AWSTraceHeader"):
        fields["MessageSystemAttributes"] = {"AWSTraceHeader": {"DataType": "String", "StringValue": trace}}
    return fields


def _attribute(header: Header) -> dict[str, Any]:
    if not header.value or not _ATTRIBUTE_NAME.fullmatch(header.name):
        raise UnfitError(
            f"SQS cannot carry the header {header.name!r}: its name is not allowed, or its value is empty. "
            "Edit or remove it."
        )
    kind = _data_type(header)
    if kind.startswith("Binary"):
        return {"DataType": kind, "BinaryValue": header.value}
    return {"DataType": kind, "StringValue": header.value.decode(errors="replace")}


def _data_type(header: Header) -> str:
    if header.type.startswith("sqs:"):
        return header.type.removeprefix("sqs:")
    return "String" if _text(header.value) else "Binary"


def _size(header: Header) -> int:
    return len(header.name) + len(_data_type(header)) + len(header.value or b"")


def _text(value: bytes | None) -> str:
    """Return bytes as text, or empty unless SQS can carry them so."""
    try:
        text = (value or b"").decode()
    except UnicodeDecodeError:
        return ""
    return "" if _FORBIDDEN.search(text) else text
