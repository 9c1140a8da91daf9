"""The entry list: the page and its htmx fragment, from one URL that holds the filter."""

import html
from typing import Any
from urllib.parse import urlencode

from django import forms
from django.contrib import messages
from django.db.models import Q
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect, render
from django.utils.safestring import mark_safe
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST

from dlq.actions.models import Kind, Outcome
from dlq.actions.request import role_for
from dlq.entries import queries, services
from dlq.entries.models import Entry, State
from dlq.entries.views import columns
from dlq.entries.views.tables import EntryTable
from dlq.search import listing
from dlq.search.filters import Filter
from dlq.search.queries import Count
from dlq.sources import queries as source_queries
from triage.access.queries import teams
from triage.access.roles import Actor, Role, actor_of, requires
from triage.access.scope import Scope
from triage.core.paging import Page
from triage.core.problems import Problem
from triage.diagnosis.types import ErrorClass
from triage.ui import refusals
from triage.ui.templatetags.ui import state_name

PAGE_SIZE = 50
ANY = "any"
TABS = [
    ("unresolved", "Unresolved"),
    *((state, state_name(state).capitalize()) for state in State.values),
    (ANY, "All"),
]
# What can be done to the entries of each tab, beside annotating them.
_BULK: dict[str, list[Kind]] = {
    State.QUEUED: [],
    State.REQUEUED: [Kind.SEND_AGAIN, Kind.ERASE],
    State.SKIPPED: [Kind.REOPEN, Kind.ERASE],
    State.UNKNOWN: [Kind.RESEND, Kind.MARK_SENT, Kind.SKIP],
}
_KEYS = {Kind.REQUEUE: "r", Kind.SKIP: "s", Kind.ANNOTATE: "a"}


def _state(query: QueryDict) -> str:
    """Return the chosen tab. A search covers every state unless one is chosen."""
    searching = any(query.get(name, "").strip() for name in ("q", "action", "outcome"))
    return query.get("state") or (ANY if searching else "unresolved")


@requires(Role.VIEWER)
@never_cache
def entry_list(request: HttpRequest) -> HttpResponse:
    state = _state(request.GET)
    if request.headers.get("HX-Target") == "offered-fields":
        return _column_choices(request, state)
    context: dict[str, Any] = {"state": state, "tabs": TABS}
    try:
        context |= _results(request, state)
    except Problem as problem:
        context["problem"] = problem.sentence
        if problem.extra.get("field") == "q" and (position := problem.extra.get("position")):
            q = request.GET["q"].strip()
            context["mistake"] = {
                "before": q[: position - 1],
                "at": q[position - 1 : position],
                "after": q[position:],
            }
    if request.headers.get("HX-Target") == "entries":
        return render(request, "dlq/entry_results.html", context)
    context["sources"] = _source_options(actor_of(request).scope, request.GET.get("source"))
    context |= {
        "classes": list(ErrorClass),
        "outcomes": Outcome.values,
        **_saved_views(actor_of(request)),
    }
    return render(request, "dlq/entries.html", context, status=422 if "problem" in context else 200)


def _saved_views(actor: Actor) -> dict[str, Any]:
    """Return the person's views, and the teams that they can save one for. Other teams' would only be clutter."""
    return {
        "views": queries.saved_views(actor.scope).filter(Q(team=None) | Q(team__in=actor.teams)),
        "view_teams": teams(actor.scope).filter(pk__in=actor.teams_as(Role.OPERATOR)),
    }


def _source_options(scope: Scope, chosen: str | None) -> str:
    """Render the sources' options. A template's loop takes ten times as long, and there may be a thousand."""
    names = source_queries.sources(scope).order_by("name").values_list("name", flat=True)
    options = (f"<option{' selected' * (name == chosen)}>{html.escape(name)}</option>" for name in names)
    return mark_safe("".join(options))


def _page(request: HttpRequest, state: str) -> tuple[listing.EntryList, Page[Entry]]:
    wanted = Filter.from_query({**request.GET.dict(), "state": "" if state == ANY else state})
    found = listing.EntryList(
        actor_of(request).scope, wanted, oldest_first=request.GET.get("sort") == "oldest"
    )
    return found, found.page(PAGE_SIZE, request.GET.get("cursor"))


def _column_choices(request: HttpRequest, state: str) -> HttpResponse:
    pinned = columns.pinned(request)
    context = {
        "pinned": pinned,
        "offered": columns.offered(actor_of(request).scope, _page(request, state)[1].items, pinned).items(),
        "kept": [(name, value) for name, value in request.GET.items() if name != "field"],
    }
    return render(request, "dlq/entry_columns.html", context)


def _results(request: HttpRequest, state: str) -> dict[str, Any]:
    actor, pinned, (found, page) = actor_of(request), columns.pinned(request), _page(request, state)
    wanted = found.wanted
    kinds = [*_BULK.get(state, [Kind.REQUEUE, Kind.SKIP]), Kind.ANNOTATE]
    allowed = [kind for kind in kinds if actor.has_somewhere(role_for(kind))]
    all_shown = not (page.next or request.GET.get("cursor") or wanted.has_counters)
    total = Count(len(page.items), True) if all_shown else found.total()
    return {
        "wanted": wanted,
        "query": urlencode(wanted.as_dict()),
        "page": page,
        "table": EntryTable(actor.scope, page.items, pinned, exclude=() if allowed else ("tick",)),
        "total": total.number if total.exact else None,
        "at_least": max(total.number, len(page.items)),
        "group": wanted.current_group(actor.scope),
        "bulk": [(kind, _KEYS.get(kind, "")) for kind in allowed],
        "sort": "oldest" if request.GET.get("sort") == "oldest" else "newest",
        "pinned": pinned,
        "most_pinned": columns.MOST_PINNED,
    }


class ViewForm(forms.Form):
    name = forms.CharField(max_length=60)
    query = forms.CharField(max_length=services.LONGEST_VIEW, required=False)
    team = forms.CharField(max_length=100, required=False)


@requires(Role.OPERATOR)
@require_POST
def save_view(request: HttpRequest) -> HttpResponse:
    typed = refusals.cleaned(ViewForm(request.POST))
    name, given = typed["name"], QueryDict(typed["query"])
    sort = {"sort": "oldest"} if given.get("sort") == "oldest" else {}
    fields = {"field": columns.cleaned(given.getlist("field"))}
    query = urlencode(
        {"state": ANY, **Filter.from_query(given.dict()).as_dict(), **sort, **fields}, doseq=True
    )
    services.save_view(actor_of(request), name, query, typed["team"])
    messages.success(request, f"The view “{name}” is saved for the whole team.")
    return redirect(f"/entries/?{query}")


@requires(Role.OPERATOR)
@require_POST
def delete_view(request: HttpRequest, view_id: int) -> HttpResponse:
    services.delete_view(actor_of(request), view_id)
    return redirect("/entries/")
