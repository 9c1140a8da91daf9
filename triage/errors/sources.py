"""What groups need to know about sources. The app that holds them answers: see `provide`."""

from collections.abc import Iterable
from typing import Any, Protocol

from django.db.models import QuerySet

from triage.access.scope import Scope
from triage.diagnosis.types import Error


class Sources(Protocol):
    def owners(self, scope: Scope) -> Iterable[tuple[int, str, int | None]]:
        """Return each source's id, name and team id."""

    def team_ids(self, scope: Scope) -> Iterable[int | None]:
        """Return the teams that own these sources, with None for one that no team owns."""

    def depths(self, scope: Scope) -> QuerySet[Any, Any]:
        """Return rows of `group_id` and `depth`, for the groups that have depth in these sources."""

    def latest_error(self, scope: Scope, group_id: int) -> Error | None:
        """Return the error of one of a group's newest entries in these sources, masked."""


_provided: list[Sources] = []


def provide(sources: Sources) -> None:
    _provided[:] = [sources]


def get() -> Sources:
    return _provided[0]
