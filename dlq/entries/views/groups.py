"""A group's dead letters, for the group's page and the overview."""

from typing import Any

from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from dlq.actions.views import actions
from dlq.entries.models import State
from dlq.entries.queries import counts, entries
from dlq.entries.views.tables import EntryTable
from dlq.overview import summaries
from dlq.search import listing
from dlq.search.filters import Filter
from dlq.search.traits import in_common
from dlq.sources import queries as source_queries
from triage.access.roles import Role, actor_of, requires
from triage.access.scope import Scope
from triage.alerts import sources as alert_sources
from triage.errors import queries as error_queries
from triage.errors.models import Group

LATEST = 5
MOST_SOURCES = 10
QUEUED_LOOKED_AT = 500  # to find the actions that hold them


def held(scope: Scope, group: Group) -> dict[str, Any]:
    """Return a group's entries by source and state, from the counters. Empty if it has only events."""
    counted = counts.by_source(scope, group.pk)
    holding = [pk for pk, each in counted.items() if any(each.by_state.values())]
    if not holding:
        return {}
    totals = counts.Counts(
        {state: sum(counted[pk].by_state[state] for pk in holding) for state in State.values}
    )
    deepest = sorted(holding, key=lambda pk: -counted[pk].depth)[:MOST_SOURCES]
    sources = source_queries.sources(scope).only("name").in_bulk(deepest)
    queued = entries(scope).filter(group=group, state=State.QUEUED).order_by("failed_at", "id")
    holders = Q(pk__in=queued.values("action")[:QUEUED_LOOKED_AT])
    return {
        "totals": totals,
        "sources": [(sources[pk], counted[pk]) for pk in deepest if pk in sources],
        "more_sources": len(holding) - len(deepest),
        "next_step": summaries.next_step(group),
        "unfinished": actions.unfinished(scope, holders) if totals.by_state[State.QUEUED] else None,
    }


@requires(Role.VIEWER)
def latest(request: HttpRequest, group_id: int) -> HttpResponse:
    scope = actor_of(request).scope
    group = error_queries.group(scope, group_id)
    context = {
        "group": group,
        "past": alert_sources.get().actions_on_group(scope, group.pk),
        "table": EntryTable(
            scope, listing.page(scope, Filter(group=group.pk), LATEST).items, exclude=("tick",)
        ),
    }
    return render(request, "dlq/group_entries.html", context)


@requires(Role.VIEWER)
def common(request: HttpRequest, group_id: int) -> HttpResponse:
    scope = actor_of(request).scope
    group = error_queries.group(scope, group_id)
    return render(request, "dlq/in_common.html", {"group": group, "traits": in_common(scope, group)})
