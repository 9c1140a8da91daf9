"""The interface for watching a dead-letter queue: with read-only credentials, removing and creating nothing."""

from abc import ABC, abstractmethod
from datetime import datetime
from typing import TYPE_CHECKING, ClassVar

from msgspec import Struct

if TYPE_CHECKING:
    from dlq.brokers.base import Delivery
    from dlq.brokers.survey import Survey

# A sample stops growing at this size.
SAMPLE_BYTES = 8 * 2**20


class QueueStats(Struct, frozen=True):
    """The broker's own figures for a queue."""

    depth: int
    oldest_at: datetime | None = None  # when its oldest message arrived, if the broker says
    # A count that rises with each arrival. It shows them where retention keeps the depth level. It may start again.
    added: int | None = None


class Price(Struct, frozen=True):
    """What taking a sample does to the messages. The default is nothing."""

    words: str = ""
    refused: bool = False  # it could drop or dead-letter a message, so it is never done

    @property
    def free(self) -> bool:
        return not self.words


class Watcher(ABC):
    """An open connection, used by one thread. Methods raise only `BrokerError`."""

    read_seconds: ClassVar[float] = 1  # the time between two readings

    @abstractmethod
    def read(self) -> QueueStats: ...

    @abstractmethod
    def survey(self) -> "Survey":
        """Say which queue this is. It reports no risks, since watching has none."""

    def price(self) -> Price:
        return Price()

    @abstractmethod
    def sample(self, limit: int) -> "list[Delivery]":
        """Return some of the messages, and leave all at the broker. It raises if the price is `refused`."""

    @abstractmethod
    def close(self) -> None:
        """Close the connection. It never raises."""
