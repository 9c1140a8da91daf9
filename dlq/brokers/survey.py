"""What a broker says about a source's own queue: which one it is, who else uses it, and what it has lost."""

from msgspec import Struct

from dlq.brokers.watching import QueueStats


class Gap(Struct, frozen=True):
    """Messages that the broker removed before they were collected."""

    place: str  # the stream, or the topic and partition
    after: str  # how far we had read there; a gap that is seen again, or has grown, has the same value
    lost: int | None  # None if the broker does not tell


class Survey(Struct, frozen=True):
    """One look at a queue, which takes and changes nothing."""

    # Two sources that share one of these read the same queue.
    identities: frozenset[str] = frozenset()
    # The same, except that two brokers may have been given one name.
    likely_identities: frozenset[str] = frozenset()
    # The consumers that compete for its messages, with our own collectors. None if they cannot be counted.
    consumers: int | None = None
    risks: tuple[str, ...] = ()  # a sentence for each other sign that it is not a dead-letter queue
    gaps: tuple[Gap, ...] = ()
    loss_warning: str = ""  # why unread messages may soon be removed
    blind_spots: str = ""  # like `Broker.blind_spots`, for a setting that is given but does not work
    reading: QueueStats | None = None  # what the queue held; adapters leave it to the caller
