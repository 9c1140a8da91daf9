"""Collecting from a stream of advisories, through a durable consumer of our own."""

import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

from nats.aio.msg import Msg

from dlq.brokers.base import BATCH_BYTES, CONNECT_SECONDS, BrokerError, Delivery, Receiver
from dlq.brokers.locks import Locks
from dlq.brokers.nats import advisories, api
from dlq.brokers.nats.advisories import CONSUMER, Captured
from dlq.brokers.nats.link import Link, Request, encode, status_of
from dlq.brokers.survey import Gap

_MOST_PENDING = 10_000  # enough for several collectors, each with two batches


class NATSReceiver(Receiver):
    def __init__(self, link: Link, stream: str, ack_seconds: int) -> None:
        self._link, self._name = link, stream
        self._locks: Locks[str] = Locks(ack_seconds, lambda receipts: self._answer(receipts, b"+WPI"))
        self._pulled: list[Captured] = []  # held, and not returned yet
        self._held_by_others = 0
        self._gaps: list[Gap] = []
        self._stream = api.stream(link, stream)
        self._note_gaps()  # Updating the consumer may move it past them.
        config = _create_consumer(link, stream, ack_seconds).config
        self._most = min(
            limit for limit in (config.max_ack_pending, config.max_batch, _MOST_PENDING) if limit > 0
        )

    def fetch(self, limit: int, seconds: float) -> list[Delivery]:
        self._pulled = self._pulled or self._pull_failures(min(limit, self._most), seconds)
        batch, size = [], 0
        for delivery in advisories.resolve(self._link, self._stream, self._pulled[:limit]):
            batch.append(delivery)
            self._locks.renew_if_due()
            if (size := size + len(delivery.message.body or b"")) >= BATCH_BYTES:
                break
        del self._pulled[: len(batch)]
        return batch

    def acknowledge(self, deliveries: Sequence[Delivery]) -> None:
        *earlier, last = receipts = [delivery.receipt for delivery in deliveries]
        self._answer(earlier, b"+ACK")
        # The server takes acknowledgements in order, so its answer to the last stands for all.
        self._link.ask_all([Request(last, b"+ACK")])
        self._locks.held.difference_update(receipts)

    def hold(self, seconds: float) -> None:
        self._locks.hold(seconds)

    def backlog(self) -> int:
        self._stream = api.stream(self._link, self._name)
        if not (consumer := self._note_gaps()):
            raise BrokerError(f"The consumer {CONSUMER} of {self._name} was deleted.")
        self._held_by_others = max(0, consumer.num_ack_pending - len(self._locks.held))
        return consumer.num_pending + self._held_by_others + len(self._pulled)

    def overtaken(self) -> int:
        return self._held_by_others

    def take_gaps(self) -> list[Gap]:
        gaps, self._gaps = self._gaps, []
        return gaps

    def close(self) -> None:
        with suppress(BrokerError):
            self._answer(list(self._locks.held), b"-NAK")
        self._link.close()

    def _note_gaps(self) -> api.Consumer | None:
        consumer = api.consumer(self._link, self._name, CONSUMER)
        self._gaps += [gap for gap in gaps(self._stream, consumer) if gap not in self._gaps]
        return consumer

    def _answer(self, receipts: list[str], word: bytes) -> None:
        if receipts:
            self._link.tell([Request(receipt, word) for receipt in receipts])

    def _pull_failures(self, limit: int, seconds: float) -> list[Captured]:
        """Pull, and acknowledge unstored the advisories that are about a collector's own consumer."""
        pulled = self._pull(limit, seconds)
        ours = {each.receipt for each in pulled if advisories.is_about_a_collector(each.data)}
        self._answer(list(ours), b"+ACK")
        self._locks.held.difference_update(ours)
        return [each for each in pulled if each.receipt not in ours]

    def _pull(self, limit: int, seconds: float) -> list[Captured]:
        pulled: list[Captured] = []
        notices: list[Msg] = []

        def take(_: int, answer: Msg) -> bool:
            if status_of(answer):
                notices.append(answer)
            else:
                pulled.append(_captured(answer))
            return bool(notices) or len(pulled) == limit

        # With both `no_wait` and `expires`, the server waits for a first message and then for no more.
        most_bytes, started = max(BATCH_BYTES, 2 * self._link.open()), time.monotonic()
        fields = encode(
            batch=limit, max_bytes=most_bytes, no_wait=True, expires=int(max(seconds, 0.05) * 10**9)
        )
        request = Request(f"{api.API}.CONSUMER.MSG.NEXT.{self._name}.{CONSUMER}", fields)
        self._link.exchange([request], take, seconds + CONNECT_SECONDS)
        self._locks.add((each.receipt for each in pulled), started)
        if not (pulled or notices):
            raise self._link.no_answer([request])
        if not pulled and (status := status_of(notices[0])) not in ("404", "408"):
            reason = (notices[0].headers or {}).get("Description", status)
            raise BrokerError(f"JetStream stopped delivering from {self._name}: {reason}.")
        return pulled


def _create_consumer(link: Link, stream: str, ack_seconds: int) -> api.Consumer:
    def create(**more: int) -> api.Consumer:
        config = {"durable_name": CONSUMER, "ack_policy": "explicit", "deliver_policy": "all", **more}
        subject = f"CONSUMER.DURABLE.CREATE.{stream}.{CONSUMER}"
        return api.call(link, subject, stream, api.Consumer, stream_name=stream, config=config)

    try:
        return create(ack_wait=ack_seconds * 10**9, max_ack_pending=_MOST_PENDING)
    except api.Refusal as refusal:
        if refusal.code != api.TOO_MANY_PENDING:
            raise
        # The server, the account and the stream can each set a limit. The server's own choice keeps to all three.
        return create(ack_wait=ack_seconds * 10**9)


def gaps(stream: api.Stream, consumer: api.Consumer | None) -> tuple[Gap, ...]:
    """Return what the stream's limits removed before our consumer had come to it."""
    read = consumer.delivered.stream_seq if consumer else stream.state.last_seq
    lost = stream.state.first_seq - 1 - read
    return (Gap(stream.config.name, str(read), lost),) if lost > 0 else ()


def _captured(message: Msg) -> Captured:
    # The reply subject ends with numbers, and in its longer form perhaps with a token after them.
    words = message.reply.split(".")
    _, number, _, nanoseconds = words[4:8] if len(words) == 9 else words[6:10]
    return Captured(
        int(number),
        datetime.fromtimestamp(int(nanoseconds) // 10**6 / 1000, UTC),
        message.data,
        message.reply,
    )
