"""The answers to `runbooks.subjects`."""

from collections.abc import Collection, Iterable
from typing import Any

from django.db.models import Q

from dlq.sources import queries as source_queries
from triage.access.queries import teams
from triage.access.roles import Role
from triage.access.scope import EVERYTHING, Scope
from triage.alerts.queries import alerts
from triage.errors.queries import groups, runbook_filter, service_names

_OFFERED_GROUPS = 200


class RunbookSubjects:
    def visible(self, user: Any) -> Q:
        return runbook_filter(_scope(user))

    def may_write(self, user: Any, team_id: int | None) -> bool:
        return not user or user.actor.has_in(Role.OPERATOR, team_id)

    def teams(self, user: Any) -> dict[int, str]:
        scope = user.actor.scope_as(Role.OPERATOR) if user else EVERYTHING
        return dict(teams(scope).values_list("pk", "name"))

    def may_tick(self, user: Any, alert_id: int) -> bool | None:
        alert = alerts(_scope(user)).filter(pk=alert_id).only("team").first()
        if not alert and not _scope(user).is_everything:
            return None
        return self.may_write(user, alert.team_id if alert else None)

    def names(self, user: Any) -> list[str]:
        return sorted({*source_queries.names(_scope(user)).values(), *service_names(_scope(user)).values()})

    def group_titles(self, user: Any, ids: Collection[int] | None = None) -> dict[int, str]:
        found = groups(_scope(user))
        found = found.unmerged().order_by("-last_seen") if ids is None else found.filter(pk__in=ids)
        return {group.pk: group.title for group in found[:_OFFERED_GROUPS]}

    def merged_into(self, group_ids: Collection[int]) -> Iterable[int]:
        return groups(EVERYTHING).filter(merged_into__in=group_ids).values_list("pk", flat=True)

    def merge_targets(self, group_ids: Iterable[int]) -> Iterable[int]:
        merged = groups(EVERYTHING).filter(pk__in=group_ids)
        return filter(None, merged.values_list("merged_into", flat=True))

    def cause_of(self, user: Any, alert_id: int) -> int | None:
        return alerts(_scope(user)).filter(pk=alert_id).values_list("group", flat=True).first()


def _scope(user: Any) -> Scope:
    return user.actor.scope if user else EVERYTHING
