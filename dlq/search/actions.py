"""Which entries an action holds or has touched, and which have an attempt with some outcome."""

from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

from django.contrib.postgres.expressions import ArraySubquery
from django.db.models import BooleanField, Count, Exists, Func, Max, Min, OuterRef, Q, QuerySet, Sum

from dlq.actions.models import Attempt
from dlq.actions.queries import actions, attempt_counts, attempts, items, latest_attempts
from dlq.entries.queries import entries
from triage.access.scope import EVERYTHING

_FEW_ACTIONS = 1_000


class Extent(NamedTuple):
    """There are at most so many of those entries, and all first failed between these times, if they are known."""

    most: int
    first: datetime | None = None
    last: datetime | None = None


class _AnyOf(Func):
    """`= ANY` looks its values up in order, which is several times as quick as `IN` for a million."""

    template, arg_joiner, output_field = "%(expressions)s)", " = ANY(", BooleanField()


class ActedOn:
    """A filter's `action`, its `outcome`, or both. The entries that it is asked of are in a scope already."""

    def __init__(self, action: int | None, outcome: str | None) -> None:
        self._action, self._outcome = action, outcome

    def all(self) -> Q:
        return Q(id__in=self._ids())

    def found_first(self, most: int | None = None) -> Q:
        """Return the same filter, or one for only some of them, which begins by finding them.

        Given a limit, the planner would otherwise hope to meet them soon among millions of other entries.
        """
        if self._action_ids == []:
            return Q(id__in=[])
        return Q(_AnyOf("id", ArraySubquery(self._ids(most))))

    def each(self) -> Q:
        """Return the same filter as a test of each entry, which is quicker among a few."""
        if self._outcome:
            return Q(Exists(self._attempts().filter(entry=OuterRef("id"))))
        sent, changed = (
            Exists(rows(EVERYTHING).filter(action=self._action, entry=OuterRef("id")))
            for rows in (attempts, items)
        )
        return Q(action=self._action) | sent | changed

    @cached_property
    def extent(self) -> Extent:
        meant = actions(EVERYTHING).filter(Q() if self._action_ids is None else Q(pk__among=self._action_ids))
        most, first, last, unknown = meant.aggregate(
            most=Sum("total", default=0),
            first=Min("first_failed_at"),
            last=Max("last_failed_at"),
            unknown=Count("pk", filter=Q(last_failed_at=None, total__gt=0)),
        ).values()
        return Extent(most) if unknown else Extent(most, first, last)

    def _ids(self, most: int | None = None) -> QuerySet[Any, Any]:
        if self._outcome:
            return self._attempts().values("entry_id")[:most]
        touched = [
            rows(EVERYTHING).filter(action=self._action).values("entry_id")[:most]
            for rows in (attempts, items)
        ]
        return entries(EVERYTHING).filter(action=self._action).values("id")[:most].union(*touched, all=True)

    def _attempts(self) -> QuerySet[Attempt]:
        rows = latest_attempts(EVERYTHING) if self._action is None else attempts(EVERYTHING)
        return rows.filter(
            Q() if self._action_ids is None else Q(action__among=self._action_ids), outcome=self._outcome
        )

    @cached_property
    def _action_ids(self) -> list[int] | None:
        """Return the actions to look in, if they are few. An index of outcomes would slow every requeue."""
        if self._action is not None:
            return [self._action]
        counted = attempt_counts(EVERYTHING).filter(outcome=self._outcome).values_list("action_id")
        ids = [pk for pk, _ in counted.annotate(total=Sum("count")).filter(total__gt=0)[:_FEW_ACTIONS]]
        return ids if len(ids) < _FEW_ACTIONS else None
