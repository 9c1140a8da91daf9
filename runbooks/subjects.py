"""What runbooks need to know about the sources, groups and alerts that they are for. A higher app answers."""

from collections.abc import Collection, Iterable
from typing import Any, Protocol

from django.db.models import Q


class Subjects(Protocol):
    """`user` limits an answer to what that person may see. None stands for the command line."""

    def visible(self, user: Any) -> Q:
        """Return a filter for the runbooks and revisions that may be read."""

    def may_write(self, user: Any, team_id: int | None) -> bool:
        """Say whether a team's runbooks may be changed or, for None, the installation's."""

    def teams(self, user: Any) -> dict[int, str]:
        """Return the names of the teams whose runbooks may be changed."""

    def may_tick(self, user: Any, alert_id: int) -> bool | None:
        """Say whether an alert's steps may be ticked, or None if the alert may not even be seen."""

    def names(self, user: Any) -> list[str]:
        """Return the names of sources and services."""

    def group_titles(self, user: Any, ids: Collection[int] | None = None) -> dict[int, str]:
        """Return the titles of those of these groups that exist, or else of the latest to fail."""

    def merged_into(self, group_ids: Collection[int]) -> Iterable[int]:
        """Return the groups that were merged into these."""

    def merge_targets(self, group_ids: Iterable[int]) -> Iterable[int]:
        """Return the groups that these were merged into."""

    def cause_of(self, user: Any, alert_id: int) -> int | None:
        """Return an alert's top cause at this moment."""


_provided: list[Subjects] = []


def provide(subjects: Subjects) -> None:
    _provided[:] = [subjects]


def get() -> Subjects:
    return _provided[0]
