"""The answers that `triage.errors.sources` asks for: who owns each source, and what it holds of a group."""

from collections.abc import Iterable
from typing import Any

from django.db.models import QuerySet, Sum

from dlq.entries import causes, masking
from dlq.entries import queries as entries
from dlq.entries.models import DEPTH_STATES
from dlq.entries.queries import counts
from dlq.sources import queries as sources
from triage.access.scope import Scope
from triage.diagnosis.types import Error
from triage.errors import grouping


class GroupSources:
    def owners(self, scope: Scope) -> Iterable[tuple[int, str, int | None]]:
        return sources.sources(scope).values_list("pk", "name", "team_id")

    def team_ids(self, scope: Scope) -> Iterable[int | None]:
        return sources.sources(scope).order_by().values_list("team_id", flat=True).distinct()

    def depths(self, scope: Scope) -> QuerySet[Any, Any]:
        rows = counts.counters(scope).filter(state__in=DEPTH_STATES, group_id__gt=0)
        return rows.values("group_id").annotate(depth=Sum("count")).filter(depth__gt=0)

    def latest_error(self, scope: Scope, group_id: int) -> Error | None:
        newest = entries.entries(scope).filter(pk__in=entries.newest_ids(scope, group_id, 1))
        if not (entry := newest.order_by("-failed_at").first()):
            return None
        failure = entries.revisions(scope).get(entry=entry, number=entry.failure)
        error = causes.borrowed_error(failure) or failure.info.error
        return grouping.masked_error(error, masking.masker_of(entry)) if error else None
