"""Watching a requeue on NATS, by how far the stream's consumers have acknowledged."""

from collections.abc import Iterator

from dlq.brokers.base import BrokerError
from dlq.brokers.monitor import Destination, Evidence, Monitor, Progress, Sends, keep_waiting
from dlq.brokers.nats import api
from dlq.brokers.nats.advisories import KINDS
from dlq.brokers.nats.api import Consumer, StreamConfig
from dlq.brokers.nats.link import Link
from dlq.brokers.nats.sender import subject_for, usable
from dlq.wire.message import FailureInfo, Message

_NAMES_QUOTED = 5


class NATSMonitor(Monitor):
    def __init__(self, link: Link, own_stream: str) -> None:
        self._link, self._own_name = link, own_stream
        self._own = StreamConfig(own_stream)
        self._seen: dict[str, tuple[StreamConfig, list[Consumer]]] = {}

    def inspect(self, destination: str) -> Destination:
        try:
            self._own = api.stream(self._link, self._own_name).config
            config = usable(api.stream(self._link, destination).config)
            consumers = api.consumers(self._link, destination)
        except BrokerError as error:
            if error.field != "queue":
                raise
            return Destination(problem=str(error))
        if config.retention == "interest" and not consumers:
            return Destination(
                problem=(
                    f"{destination} has interest retention and no consumer, so it would drop the messages. "
                    "Add its consumer first."
                )
            )
        self._seen[destination] = config, consumers
        lengths = [each for each in (config.max_msgs, config.max_msgs_per_subject) if each > 0]
        return Destination(
            consumers=len(consumers),
            warnings=tuple(_warnings(config, consumers)),
            max_length=min(lengths, default=None),
            max_bytes=config.max_bytes if config.max_bytes > 0 else None,
        )

    def progress(self, destination: str, sends: Sends) -> Progress:
        stream, consumers = api.stream(self._link, destination), api.consumers(self._link, destination)
        positions = sends.take_positions()
        named = [each.name for each in consumers if each.name in sends.consumers]
        first = min(map(int, positions), default=0)
        # A consumer whose filter leaves ours out would never come to them.
        reading = [
            it for it in consumers if it.name in named or it.unfinished or it.delivered.stream_seq >= first
        ]
        if not reading:
            return Progress(Evidence.ACKNOWLEDGED, len(positions), not positions, stream.state.messages)
        waiting = {each.name: [at for at in positions if int(at) > each.finished_up_to] for each in reading}
        names, lagging = keep_waiting(sends, waiting, named)
        counted = [each for each in reading if each.name in names]
        # A full stream that drops its oldest messages harms only those that a consumer still needs.
        drops_read = stream.config.retention == "limits" and stream.config.discard == "old"
        return Progress(
            Evidence.EMPTIED
            if any(it.config.ack_policy == "none" for it in counted)
            else Evidence.ACKNOWLEDGED,
            waiting=len(sends.positions),
            finished=not sends.positions,
            depth=max(each.unfinished for each in consumers) if drops_read else stream.state.messages,
            cursor=str(sum(each.finished_up_to for each in counted)),
            lagging_group=lagging,
        )

    def shows_failure(self, destination: str, message: Message, info: FailureInfo, at_origin: bool) -> bool:
        if destination not in self._seen:
            return at_origin
        config, consumers = self._seen[destination]
        try:
            subject = subject_for(config, message)
        except BrokerError:
            return False
        takers = [each for each in consumers if each.takes(subject)]
        if at_origin:
            return any(info.consumer in ("", each.name) for each in takers)
        return bool(takers) and all(
            each.config.max_deliver > 0 and self._own.takes(f"{kind}.{destination}.{each.name}")
            for each in takers
            for kind in KINDS
        )

    def close(self) -> None:
        self._link.close()


def _warnings(config: StreamConfig, consumers: list[Consumer]) -> Iterator[str]:
    if len(consumers) > 1 and config.retention != "workqueue":
        names = ", ".join(sorted(each.name for each in consumers)[:_NAMES_QUOTED])
        more = f" and {len(consumers) - _NAMES_QUOTED:,} more" * (len(consumers) > _NAMES_QUOTED)
        yield (
            f"Every consumer of {config.name} that takes a message's subject gets it, even if it has handled it "
            f"before. The stream has {names}{more}."
        )
    if config.max_msgs_per_subject > 0:
        yield (
            f"{config.name} keeps {config.max_msgs_per_subject:,} messages per subject, so requeued messages "
            "may replace newer ones."
        )
