"""Collecting from SQS: receive, keep invisible, and delete once stored."""

import math
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from dlq.brokers.base import BATCH_BYTES, BrokerError, Delivery, Receiver
from dlq.brokers.locks import Locks
from dlq.brokers.sqs.client import BATCH, LONGEST_POLL, PARALLEL_CALLS, Client, count, is_fifo
from dlq.brokers.sqs.monitor import AWS_LAG_SECONDS
from dlq.brokers.sqs.survey import is_aws
from dlq.conventions.aws import KEPT_ATTRIBUTES, ONLY_SOURCE, SOURCE_ARN
from dlq.wire.message import Header, Message

# A batch stops growing after this long, well within the time for which it is invisible.
GATHER_SECONDS = 1
SOURCES_SECONDS = 60


class SQSReceiver(Receiver):
    def __init__(self, client: Client, queue: str, visibility: int) -> None:
        self.client, self.visibility = client, visibility
        self.queue_url = client.queue_url(queue)
        self.pool = ThreadPoolExecutor(PARALLEL_CALLS)
        self.locks: Locks[str] = Locks(visibility, lambda handles: self._hide(handles, visibility))
        self.shared = False
        self.lag = AWS_LAG_SECONDS if is_aws(client) else 0
        # The count of messages in flight is too rough to tell from steady traffic what a dead collector holds.
        self.unseen_seconds = visibility + GATHER_SECONDS
        # When we last received messages, and when all that were in flight could last have been ours.
        self.received_at = self.alone_at = time.monotonic()
        self.only_source, self.ask_sources_at = "", 0.0

    def fetch(self, limit: int, seconds: float) -> list[Delivery]:
        received = self._receive(limit, min(math.ceil(seconds), LONGEST_POLL))
        started = time.monotonic()
        # By id, as a standard queue can deliver twice and only the newest handle deletes.
        found: dict[str, Delivery] = {}
        size = 0
        while received:
            for each in received:
                found[each["MessageId"]] = delivery = self._delivery(each)
                size += len(each["Body"]) + sum(len(h.value or b"") for h in delivery.message.headers)
            if len(found) >= limit or size >= BATCH_BYTES or time.monotonic() - started > GATHER_SECONDS:
                break
            received = self._receive(limit - len(found), 0)
        self.locks.add((delivery.receipt for delivery in found.values()), started)
        self.received_at = started if found else self.received_at
        return list(found.values())

    def acknowledge(self, deliveries: Sequence[Delivery]) -> None:
        handles = [delivery.receipt for delivery in deliveries]
        failed = self._for_each("delete_message_batch", handles)
        self.locks.held.difference_update(handles)
        if failed:
            raise BrokerError(f"SQS did not delete {len(failed)} stored messages: {failed[0]['Code']}.")

    def hold(self, seconds: float) -> None:
        self.locks.hold(seconds)

    def backlog(self) -> int:
        attributes = self.client.attributes(self.queue_url)
        # What a dead collector had received is invisible, but still to come.
        hidden = max(count(attributes, "NotVisible") - len(self.locks.held), 0)
        if not hidden or time.monotonic() < self.received_at + self.lag:
            self.alone_at = time.monotonic()
        self.shared = time.monotonic() > self.alone_at + 2 * self.visibility + self.lag
        return count(attributes) + count(attributes, "Delayed") + hidden

    def consumers(self) -> int | None:
        """Guess at other consumers, from messages that stay in flight for longer than a dead collector's would."""
        return 2 if self.shared else None

    def close(self) -> None:
        with suppress(BrokerError):
            self._hide(list(self.locks.held), 0)
        self.locks.held.clear()
        self.pool.shutdown(wait=False, cancel_futures=True)

    def _hide(self, handles: list[str], seconds: int) -> None:
        self._for_each("change_message_visibility_batch", handles, VisibilityTimeout=seconds)

    def _receive(self, wanted: int, seconds: int) -> list[dict[str, Any]]:
        answer = self.client.call(
            "receive_message",
            QueueUrl=self.queue_url,
            MaxNumberOfMessages=min(wanted, BATCH),
            WaitTimeSeconds=seconds,
            VisibilityTimeout=self.visibility,
            MessageSystemAttributeNames=["All"],
            MessageAttributeNames=["All"],
        )
        return list(answer.get("Messages", ()))

    def _for_each(self, operation: str, handles: list[str], **fields: int) -> list[dict[str, Any]]:
        """Apply an operation to messages, and return the entries that failed."""

        def call(start: int) -> list[dict[str, Any]]:
            chunk = enumerate(handles[start : start + BATCH])
            entries = [{"Id": str(index), "ReceiptHandle": handle, **fields} for index, handle in chunk]
            return list(
                self.client.call(operation, QueueUrl=self.queue_url, Entries=entries).get("Failed", ())
            )

        return [each for failed in self.pool.map(call, range(0, len(handles), BATCH)) for each in failed]

    def _delivery(self, received: dict[str, Any]) -> Delivery:
        system = received.get("Attributes", {})
        properties = {"message_id": received["MessageId"]}
        properties |= {name: system[name] for name in KEPT_ATTRIBUTES if name in system}
        if SOURCE_ARN not in system and (source := self._only_source()):
            properties[ONLY_SOURCE] = source
        group = system.get("MessageGroupId") if is_fifo(self.queue_url) else None
        headers = [_header(*attribute) for attribute in received.get("MessageAttributes", {}).items()]
        sent = system.get("SentTimestamp")
        return Delivery(
            Message(received["Body"].encode(), group and group.encode(), headers, properties),
            identity=received["MessageId"],
            arrived_at=datetime.fromtimestamp(int(sent) / 1000, UTC) if sent else None,
            receipt=received["ReceiptHandle"],
        )

    def _only_source(self) -> str:
        if time.monotonic() >= self.ask_sources_at:
            try:
                answer = self.client.call("list_dead_letter_source_queues", QueueUrl=self.queue_url)
                urls = answer.get("queueUrls", [])
            except BrokerError as error:
                if error.field != "queue":
                    raise
                urls = []  # the permission is optional
            self.only_source = urls[0].rpartition("/")[2] if len(urls) == 1 else ""
            self.ask_sources_at = time.monotonic() + SOURCES_SECONDS
        return self.only_source


def _header(name: str, attribute: dict[str, Any]) -> Header:
    value = attribute.get("BinaryValue") or attribute.get("StringValue", "").encode()
    return Header(name, value, f"sqs:{attribute['DataType']}")
