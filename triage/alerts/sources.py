"""What alerts need to know about sources. The app that holds them answers: see `provide`."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple, Protocol


@dataclass
class Standing:
    depth: int = 0
    oldest: datetime | None = None
    causes: dict[int, int] = field(default_factory=dict)  # depth, by group id


class Holding(NamedTuple):
    source_id: int
    source: str
    group_id: int
    depth: int


class Remedy(NamedTuple):
    """An earlier action on a cause."""

    link: str
    what: str
    actor: str
    note: str
    at: datetime


class Sources(Protocol):
    def exists(self, name: str) -> bool: ...

    def standing(self, names: Collection[str]) -> dict[str, Standing]: ...

    def holding(self, group_ids: Collection[int]) -> list[Holding]:
        """Where these groups have depth."""

    def watched(self) -> set[str]:
        """The sources with a requeue whose messages may still bounce."""

    def remedies(self, group_id: int) -> list[Remedy]:
        """Newest first."""


_provided: list[Sources] = []


def provide(sources: Sources) -> None:
    _provided[:] = [sources]


def get() -> Sources:
    return _provided[0]
