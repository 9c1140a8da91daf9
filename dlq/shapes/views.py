"""The shapes on a group's page."""

from typing import Any
from urllib.parse import urlencode

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone

from dlq.shapes import queries
from triage.access.roles import Role, actor_of, requires
from triage.core.problems import Problem
from triage.errors import queries as error_queries


@requires(Role.VIEWER)
def panel(request: HttpRequest, group_id: int) -> HttpResponse:
    scope = actor_of(request).scope
    group, sample = error_queries.group(scope, group_id), request.POST.get("sample", "")
    context: dict[str, Any] = {"group": group, "sample": sample}
    try:
        found = queries.shapes(scope, group.pk, sample)
    except Problem as problem:
        context["problem"] = str(problem).removeprefix("sample: ")
    else:
        context |= {"compared_with": found.compared_with, "counted_at": timezone.now()}
        context["shapes"] = [
            {
                "count": shape.count,
                "words": shape.summary.split("`"),  # every second one is a field's name
                "jq": shape.jq,
                "filter": urlencode({"group": group.pk, "state": "unresolved", "q": shape.q}),
            }
            for shape in found.items
        ]
    return render(request, "dlq/shapes.html", context)
