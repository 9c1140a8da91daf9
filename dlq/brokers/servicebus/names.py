"""The paths of Service Bus entities. It ignores their case."""

import re
from typing import NamedTuple

from dlq.brokers.base import BrokerError

DEAD_LETTERS = "/$DeadLetterQueue"
_PATH = re.compile(
    r"(\w[\w./~-]{0,259}?)(?:/subscriptions/([\w.-]{1,50}))?(/\$deadletterqueue)?", re.ASCII | re.IGNORECASE
)


class Path(NamedTuple):
    name: str  # of a queue or a topic, which is also where messages are sent
    subscription: str = ""
    dead_letters: bool = False

    @property
    def entity(self) -> str:
        return f"{self.name}/Subscriptions/{self.subscription}" if self.subscription else self.name

    def __str__(self) -> str:
        return self.entity + DEAD_LETTERS * self.dead_letters


def parse(path: str) -> Path:
    match = _PATH.fullmatch(path.strip().strip("/"))
    if not match or ".." in path:
        raise BrokerError(
            f"{path} is not a valid name in Service Bus. A dead-letter queue is named like orders{DEAD_LETTERS}, "
            f"or events/Subscriptions/billing{DEAD_LETTERS}.",
            "queue",
        )
    return Path(match[1], match[2] or "", bool(match[3]))
