"""The first page: what is burning, why, and what to do next."""

from typing import Any

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from dlq import counts
from dlq.models import Source
from dlq.pages import actions, connect, summaries
from triage.access.roles import Role, requires
from triage.alerts.models import Channel
from triage.charts import time_range
from triage.errors.models import Service

TOP_SOURCES = 8


@requires(Role.VIEWER)
def overview(request: HttpRequest) -> HttpResponse:
    sources = list(summaries.all_sources())
    if not sources:
        return guide(request)
    span, counted = time_range(request.GET.get("range"), "6h"), counts.by_source()
    sources.sort(key=lambda source: -counted[source.pk].depth)
    burning = [source for source in sources if counted[source.pk].depth]
    context = {
        "depth": sum(counted[source.pk].depth for source in burning),
        "unknown": sum(counted[source.pk].by_state["unknown"] for source in burning),
        "burning": burning,
        "oldest": min(counts.oldest([source.pk for source in burning]).values(), default=None),
        "unwell": [source for source in sources if not source.healthy],
        "stopped": [source for source in sources if source.stopped],
        "source_count": len(sources),
        "sources": summaries.source_rows(sources[:TOP_SOURCES], counted, span),
        "causes": summaries.cause_rows(span),
        "unfinished": actions.unfinished(),
        **summaries.arrivals(span),
    }
    return render(request, "dlq/overview.html", context)


@requires(Role.VIEWER)
def guide(request: HttpRequest) -> HttpResponse:
    context: dict[str, Any] = {
        "base_url": settings.BASE_URL,
        "brokers": connect.adapters(),
        "has_source": Source.objects.exists(),
        "has_channel": Channel.objects.exists(),
        "has_service": Service.objects.exists(),
    }
    return render(request, "dlq/guide.html", context)
