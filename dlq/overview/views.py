"""The overview page, with depth, causes and next steps, and the guide for an empty installation."""

from collections.abc import Mapping
from heapq import nlargest
from typing import Any
from urllib.parse import urlencode

from django.conf import settings
from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from dlq.actions.views import actions
from dlq.entries.models import State
from dlq.entries.queries import counts
from dlq.overview import summaries, teams
from dlq.sources import queries as source_queries
from dlq.sources.views import connect
from triage.access.roles import Role, actor_of, requires
from triage.access.scope import Scope
from triage.alerts import queries as alert_queries
from triage.errors import queries as error_queries
from triage.ui.charts import time_range

TOP_SOURCES = 8


@requires(Role.VIEWER)
def overview(request: HttpRequest) -> HttpResponse:
    choice = teams.chosen(actor_of(request), request.GET.get("team"))
    scope = choice.scope
    ids = list(source_queries.sources(scope).order_by("name").values_list("pk", flat=True))
    if not ids and not (choice.names and source_queries.sources(actor_of(request).scope).exists()):
        return guide(request)
    span, depths = time_range(request.GET.get("range"), "6h"), counts.depths(scope)
    watched = dict(source_queries.watched_counts(scope).values_list("source", "depth"))
    ranks = {id_: (depths.get(id_, 0), watched.get(id_, 0)) for id_ in ids}
    deepest = summaries.all_sources(scope).filter(pk__in=nlargest(TOP_SOURCES, ids, key=ranks.__getitem__))
    context = {
        "teams": choice,
        "team_filter": urlencode({"team": choice.names}) if choice.names else "",
        "depth": sum(depths.values()),
        "watched": sum(watched.values()),
        "unknown": counts.total(scope, [State.UNKNOWN]),
        "with_depth": len(depths),
        "oldest": counts.oldest_of_all(scope),
        "unwell": _first_of(scope, Q(pk__in=source_queries.unhealthy_ids(scope)), depths),
        "stopped": _first_of(scope, Q(stopped=True), depths),
        "source_count": len(ids),
        "sources": summaries.source_rows(
            scope, sorted(deepest, key=lambda it: ranks[it.pk], reverse=True), span
        ),
        "causes": summaries.cause_rows(scope, span),
        "unfinished": actions.unfinished(scope),
        **summaries.arrivals(scope, span),
    }
    return render(request, "dlq/overview.html", context)


def _first_of(scope: Scope, wanted: Q, depths: Mapping[int, int]) -> dict[str, Any] | None:
    """Return the deepest such source, and how many more there are."""
    ids = source_queries.sources(scope).filter(wanted).order_by("name").values_list("pk", flat=True)
    if not ids:
        return None
    first = summaries.all_sources(scope).filter(pk=max(ids, key=lambda id_: depths.get(id_, 0))).first()
    return {"first": first, "more": len(ids) - 1}


@requires(Role.VIEWER)
def guide(request: HttpRequest) -> HttpResponse:
    scope = actor_of(request).scope
    context: dict[str, Any] = {
        "base_url": settings.BASE_URL,
        "brokers": connect.adapters(),
        "has_source": source_queries.sources(scope).exists(),
        "has_channel": alert_queries.channels(scope).exists(),
        "has_service": error_queries.services(scope).exists(),
    }
    return render(request, "dlq/guide.html", context)
