"""The interface that every broker adapter implements. Callers ask what a broker can do, never which it is."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, ClassVar, Literal

from msgspec import Struct

from dlq.brokers.monitor import Monitor
from dlq.brokers.permissions import Permissions
from dlq.brokers.survey import Gap, Survey
from dlq.brokers.topology import Topology
from dlq.brokers.watching import Watcher
from dlq.wire.message import FailureInfo, Message
from dlq.wire.options import Option

CONNECT_SECONDS = 5
# One call of `Sender.send` ends within this time, so that an action's lease outlasts it.
SEND_SECONDS = 15
# A fetch stops growing at this size, which keeps a collector's memory flat.
BATCH_BYTES = 32 * 2**20
# Each fetch writes counts for every group in it, so larger ones are cheaper. They are for brokers whose
# redeliveries are recognised, and that hold a delivery for as long as we like.
LARGE_FETCH = 2_500
# The reason of a `sent` result, when a client library's own retry could not be stopped. Its action's page shows it.
# Stored attempts are found by this very text, so rewording it needs a migration.
PERHAPS_TWICE = "The broker's client repeated a request of its batch, so it may have arrived twice."
# Why a job is no longer where it failed. "removed" is also for one that may have been retried and left no trace.
Gone = Literal["trimmed", "retried", "removed"]


class BrokerError(Exception):
    """A broker cannot do what was asked. The text is for a person, and holds no credential."""

    def __init__(self, problem: str, field: str = "url") -> None:
        super().__init__(problem)
        self.field = field  # the setting to correct: "url", "queue" or an option's name


class Delivery(Struct, gc=False):
    message: Message
    identity: str | None = None  # the broker's own identity for this delivery, if it has one
    redelivered: bool = False
    arrived_at: datetime | None = None  # when it reached the dead-letter queue, if the broker says
    receipt: Any = None  # whatever `Receiver.acknowledge` needs


class Departure(Struct, frozen=True, gc=False):
    """A job that was collected and left in place, and that something other than a requeue has taken away."""

    identity: str  # of its delivery
    gone: Gone


class Share(Struct, frozen=True, gc=False):
    """A collector's place among those of its source, counted from 0."""

    number: int = 0
    of: int = 1


class Outgoing(Struct, gc=False):
    """One attempt. The message has lost its bookkeeping headers; the adapter adds the attempt header."""

    attempt: str
    message: Message
    destination: str
    info: FailureInfo  # its partition and exchange hold only if `destination` is its origin
    # These are for a broker that retries `in_place`, whose `message` is the job's latest failure.
    edited: bool = False  # the body replaces the job's own
    may_restore: bool = False  # if the job is gone, it is made again from this copy


class Result(Struct, frozen=True, gc=False):
    outcome: Literal["sent", "refused", "unknown"]
    reason: str = ""
    position: str = ""  # the position or id that the broker gave this send
    # A refusal that no consumer saw and that says nothing about other messages: no such queue, too large.
    harmless: bool = False
    gone: Gone | None = None  # a refusal because the job is no longer where it failed


class OtherShares(Struct, frozen=True, gc=False):
    backlog: int
    read_until: datetime | None  # all that had arrived there by then has been acknowledged


def poll_interval(usual: float, wait: float) -> float:
    """Return the time between two polls. A collector that waits long does so to make few requests."""
    return usual if wait <= 1 else wait


class Receiver(ABC):
    """An open subscription to a dead-letter queue, used by one thread."""

    # The most deliveries to store in one transaction.
    fetch_size: ClassVar[int] = 1_000
    # If the broker does not show what another collector holds: how soon after that one's end it is delivered again.
    unseen_seconds: float = 0

    @abstractmethod
    def fetch(self, limit: int, seconds: float) -> list[Delivery]:
        """Wait up to `seconds` for a first delivery, then take what follows without a pause."""

    @abstractmethod
    def acknowledge(self, deliveries: Sequence[Delivery]) -> None:
        """Release the whole of the oldest fetch, which PostgreSQL has committed. A later one may be held."""

    @abstractmethod
    def hold(self, seconds: float) -> None:
        """Keep the connection and the unacknowledged deliveries alive for a while, fetching nothing."""

    @abstractmethod
    def backlog(self) -> int:
        """Return how many messages of its share have not been returned by `fetch` yet."""

    def overtaken(self) -> int:
        """Return how many that the last `backlog` counted may be unfetched even if later arrivals were fetched.

        That is 0 where the queue is delivered oldest first. It makes no request.
        """
        return 0

    def share(self, share: Share) -> None:  # noqa: B027
        """Read only this share of the queue, unless the broker itself spreads messages. No fetch is held.

        Collectors learn of a change at different moments, so shares may overlap or leave a hole for a while.
        """

    def other_shares(self) -> OtherShares | None:
        """Ask the broker how far the rest of the queue has been collected. None if it reads all of it."""
        return None

    def consumers(self) -> int | None:
        """Return the consumers that competed for the queue at the last `backlog`, with this one. None if unknown."""
        return None

    def take_gaps(self) -> list[Gap]:
        """Return the gaps that fetching has passed over since the last call."""
        return []

    def departures(self) -> list[Departure]:
        """Return those that fetching has found. Until `forget`, any later receiver finds them again."""
        return []

    def forget(self, departures: Sequence[Departure]) -> None:  # noqa: B027
        """Stop reporting departures that PostgreSQL has committed."""

    @abstractmethod
    def close(self) -> None:
        """Close the connection. It never raises."""


class Sender(ABC):
    """An open connection for requeueing, used by one thread at a time."""

    def mark(self, batch: Sequence[Outgoing]) -> str:
        """Return a note, stored before the batch is sent, from which `Broker.find` can look for it."""
        return ""

    @abstractmethod
    def send(self, batch: Sequence[Outgoing]) -> list[Result]:
        """Send a batch, and return one result per message, in order. No two of its messages share a key.

        It never raises `BrokerError` and never sends twice: what may have left is `unknown`, and what
        certainly did not is `refused`. After an `unknown` result the caller opens a new sender.
        """

    @abstractmethod
    def close(self) -> None:
        """Close the connection. It never raises."""


class Broker(ABC):
    """Making one does no I/O, but refuses a malformed URL or option. Methods raise only `BrokerError`."""

    label: ClassVar[str]
    example_url: ClassVar[str]
    queue_label: ClassVar[str] = "Dead-letter queue"
    default_queue: ClassVar[str] = ""  # what the connect form starts with
    collecting_note: ClassVar[str]  # what collecting changes at the broker, for the connect form
    known_options: ClassVar[tuple[Option, ...]] = ()
    pushed: ClassVar[bool] = False  # entries arrive over our API, and requeues go to the source's URL
    # Collecting leaves each job where it failed, and a requeue retries that job. It is never given back.
    in_place: ClassVar[bool] = False
    # The most attempts that are sent at once. One crash can leave two batches unknown.
    batch_size: ClassVar[int] = 500
    survey_seconds = 300  # the time between two surveys of a connected source

    def __init__(self, url: str, queue: str, options: Mapping[str, str]) -> None:
        self.url = url
        self.queue = queue
        self.options = options

    @property
    def borrows_identity(self) -> bool:
        """Whether it logs in as this server, and not with credentials from its URL and options."""
        return False

    @property
    def takes_back(self) -> bool:
        """Whether collected messages can be put back into the dead-letter queue."""
        return not self.in_place

    @abstractmethod
    def check(self) -> None:
        """Connect and look at the queue, without taking or creating anything."""

    def identities(self) -> frozenset[str]:
        """Return those of `Survey.identities` that the settings show without any I/O."""
        return frozenset()

    def survey(self, first: bool) -> Survey:
        """Look at the source's own queue.

        The `first` survey of a queue also asks what is costly to ask, and reports signs of a work queue
        that are enough to question a person's choice but not to pause a source.
        """
        return Survey()

    def receiver(self) -> Receiver:
        raise BrokerError("Entries of this source are pushed to it; there is nothing to collect.")

    def watcher(self) -> Watcher:
        raise BrokerError(f"{self.label} sources cannot be watched, only collected.", "mode")

    @abstractmethod
    def sender(self) -> Sender: ...

    def topology(self) -> Topology:
        """Read all of the broker's queues and their routes, without taking or creating anything. It needs no queue."""
        raise BrokerError(f"{self.label} cannot list its queues. Connect each one by name.")

    def permissions(self) -> Permissions:
        raise BrokerError(f"{self.label} has no permissions that can be checked.")

    def monitor(self) -> Monitor:
        return Monitor()

    def plain_name(self, name: str) -> str:
        """Return what all the ways to name one queue have in common, such as its name, URL and ARN."""
        return name

    def is_own_queue(self, destination: str) -> bool:
        """Say whether this name means the dead-letter queue itself."""
        return self.plain_name(destination) == self.plain_name(self.queue)

    def edit_problem(self, body: bytes | None) -> str:
        """Return why an edit may not give a message this body, if it may not."""
        return ""

    def blind_spots(self) -> str:
        """Return what a requeue cannot see with these settings, and which setting would show it."""
        return ""

    def find(self, mark: str, attempts: Sequence[str]) -> dict[str, str]:
        """Return the positions of those attempts that reached the broker. Absence proves nothing."""
        return {}

    def deduplicates(self, destination: str, idempotent: bool) -> float:
        """Return for how many seconds the receiver ignores a second send of one attempt."""
        return 0
