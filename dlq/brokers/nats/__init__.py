"""NATS JetStream. A source is a stream that keeps advisories, and an origin is the stream that they point into."""

from collections.abc import Mapping, Sequence
from contextlib import closing, suppress

from dlq.brokers import network
from dlq.brokers.base import Broker, BrokerError, Receiver, Sender
from dlq.brokers.monitor import Monitor
from dlq.brokers.nats import api, topology
from dlq.brokers.nats.advisories import CONSUMER, KINDS, captured_streams
from dlq.brokers.nats.link import CREDENTIALS, EXAMPLE, Link, NotAllowed, Settings
from dlq.brokers.nats.monitor import NATSMonitor
from dlq.brokers.nats.permissions import NATSPermissions
from dlq.brokers.nats.receiver import NATSReceiver, gaps
from dlq.brokers.nats.sender import NATSSender, find
from dlq.brokers.nats.watcher import NATSWatcher
from dlq.brokers.permissions import Permissions
from dlq.brokers.risks import named_for_dead_letters
from dlq.brokers.survey import Survey
from dlq.brokers.topology import Topology
from dlq.brokers.watching import Watcher
from dlq.wire.options import Option

ACK_WAIT = Option(
    "ack_wait_seconds",
    "Acknowledgement wait",
    "If a collector crashes, its messages are delivered again after this many seconds. Default: 30.",
    per_source=True,
)


class NATS(Broker):
    label = "NATS JetStream"
    example_url = EXAMPLE
    queue_label = "Stream that keeps the advisories"
    collecting_note = (
        f"Collecting adds the consumer {CONSUMER} to this stream, and copies each message that an advisory points "
        f"at. The failed messages stay where they are. The stream should take {KINDS[0]}.> and {KINDS[1]}.>"
    )
    known_options = (CREDENTIALS, *network.TLS_OPTIONS, ACK_WAIT)
    takes_back = False

    def __init__(self, url: str, queue: str, options: Mapping[str, str]) -> None:
        super().__init__(url, queue and api.checked(queue), options)
        self.settings = Settings(url, options)
        seconds = options.get(ACK_WAIT.name, "").strip() or "30"
        if not (seconds.isdecimal() and len(seconds) < 5 and 2 <= int(seconds) <= 3600):
            raise BrokerError("Give a number of seconds from 2 to 3600.", ACK_WAIT.name)
        self.ack_seconds = int(seconds)

    def check(self) -> None:
        with closing(Link(self.settings)) as link:
            api.stream(link, self.queue)

    def identities(self) -> frozenset[str]:
        places = (network.spelling(*address) for address in self.settings.addresses)
        return frozenset(f"nats {place} {self.settings.account} {self.queue}" for place in places)

    def survey(self, first: bool) -> Survey:
        with closing(Link(self.settings)) as link:
            stream, ours = api.stream(link, self.queue), None
            with suppress(NotAllowed):  # A user who may only watch has no consumer.
                ours = api.consumer(link, self.queue, CONSUMER)
        doubtful = first and not (captured_streams(stream.config) or named_for_dead_letters(self.queue))
        risk = (
            f"{self.queue} may be a work stream: it keeps no advisories, and its name does not suggest dead "
            "letters. Connect the stream that keeps its advisories."
        )
        return Survey(
            self.identities() | {f"nats {self.queue} {stream.created.isoformat()}"},
            risks=(risk,) * doubtful,
            gaps=gaps(stream, ours),
        )

    def receiver(self) -> Receiver:
        link = Link(self.settings)
        try:
            return NATSReceiver(link, self.queue, self.ack_seconds)
        except BrokerError:
            link.close()
            raise

    def watcher(self) -> Watcher:
        return NATSWatcher(
            Link(self.settings), self.queue, lambda: Survey(self.survey(first=False).identities)
        )

    def sender(self) -> Sender:
        return NATSSender(Link(self.settings), self.queue)

    def topology(self) -> Topology:
        with closing(Link(self.settings)) as link:
            return topology.read(link)

    def permissions(self) -> Permissions:
        return NATSPermissions(Link(self.settings), self.queue)

    def monitor(self) -> Monitor:
        return NATSMonitor(Link(self.settings), self.queue)

    def find(self, mark: str, attempts: Sequence[str]) -> dict[str, str]:
        with closing(Link(self.settings)) as link:
            return find(link, mark, attempts)
