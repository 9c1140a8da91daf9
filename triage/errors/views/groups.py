"""The list of groups, and one group's page."""

from collections.abc import Callable
from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect, render
from django.views.decorators.http import require_http_methods, require_safe

from triage.access.roles import Actor, Role, actor_of, requires, scope_of
from triage.diagnosis.types import ErrorClass
from triage.errors import (
    active_rules,
    changes,
    details,
    grouping,
    learning,
    listing,
    own_parts,
    queries,
    tickets,
    trends,
)
from triage.errors.models import ErrorCode, Group
from triage.errors.services import groups, links, merging
from triage.errors.views import forms
from triage.ui.charts import time_range

_GROUPS_A_PAGE = 50
_EVENTS_SHOWN = 5
_NOTES_SHOWN = 100
_MERGE_CHOICES = 50


@requires(Role.VIEWER)
@require_safe
def group_list(request: HttpRequest) -> HttpResponse:
    asked = request.GET
    chosen = {
        "error_class": asked.get("class", ""),
        "state": asked.get("state") or "active",
        "owner": asked.get("owner", ""),
        "q": asked.get("q", ""),
        "sort": asked.get("sort") or "last_seen",
    }
    page = listing.groups_page(scope_of(request), _GROUPS_A_PAGE, asked.get("cursor"), **chosen)
    lines = trends.sparklines("group", [group.pk for group in page.items], scope=scope_of(request))
    context = {
        "page": page,
        "rows": [(group, lines[group.pk]) for group in page.items],
        "chosen": chosen,
        "classes": list(ErrorClass),
        "states": listing.STATES,
        "sorts": listing.SORTS,
        "none_at_all": not page.items and not queries.groups(scope_of(request)).exists(),
    }
    return render(request, "errors/groups.html", context)


@requires(Role.VIEWER)
@require_safe
def group_page(request: HttpRequest, group_id: int) -> HttpResponse:
    group = queries.group(scope_of(request), group_id)
    if group.pk != group_id:
        messages.info(request, f"Group {group_id} was merged into this one.")
        return redirect(group)
    events = listing.events_page(scope_of(request), _EVENTS_SHOWN, group=group.pk)
    if events.items:
        error, masker = events.items[0].report.error, details.masker_of(events.items[0])
    elif group.began_elsewhere:
        error, masker = own_parts.own_error(scope_of(request), group.pk), active_rules.masker()
    else:
        error, masker = grouping.samples_of([group]).get(group.pk), active_rules.masker()
    link_templates = queries.link_templates_of(scope_of(request), group)
    context = {
        "group": group,
        "link_templates": link_templates,
        "new_tickets": tickets.new_ticket_urls(link_templates, group).items(),
        "advice": group.advice,
        "learned": learning.summary(scope_of(request), group),
        "runbook": queries.runbook_of(group),
        "catalogued": ErrorCode.objects.filter(code=group.code).first() if group.code else None,
        "suspect": changes.changes_before([group], scope=scope_of(request))[group.pk],
        "chain": details.chain_of(error, masker),
        "events": details.summaries(events.items),
        "more_events": bool(events.next),
        "notes": queries.notes(scope_of(request), group)[:_NOTES_SHOWN],
        "classes": list(ErrorClass),
        "edits": forms.group_edits(request, group),
        "may_change_whole": groups.may_change_whole(actor_of(request), group),
        "handlings": group.handlings.filter(scope_of(request).of_teams()).select_related("team"),
        **_chart(request, group),
    }
    return render(request, "errors/group.html", context)


def _chart(request: HttpRequest, group: Group) -> dict[str, Any]:
    """Return a group's chart: of the range asked for, or else of the shortest that shows how it began."""
    spans = (time_range(name) for name in ("1h", "6h", "24h", "7d"))
    span = time_range(
        request.GET.get("range"), next((each.key for each in spans if each.start < group.began_at), "30d")
    )
    series = trends.by_kind(group.pk, span.times, span.step, scope=scope_of(request))
    return {
        "span": span,
        "series": series or {"failures": [0] * len(span.times)},
        "markers": changes.markers(span.start, span.end, scope=scope_of(request)),
    }


def _resolve(actor: Actor, group_id: int, form: QueryDict) -> None:
    words = (form.get(name, "") for name in ("note", "release", "root_cause", "class"))
    note, release, root_cause, error_class = words
    groups.resolve(actor, group_id, note, release, root_cause, error_class, "save_rule" in form)


STEPS: dict[str, Callable[[Actor, int, QueryDict], object]] = {
    "note": lambda actor, id_, form: groups.add_note(actor, id_, form.get("note", "")),
    "assign": lambda actor, id_, form: groups.assign(actor, id_, form.get("owner", "")),
    "ticket": lambda actor, id_, form: links.set_ticket(actor, id_, form.get("ticket", "")),
    "acknowledge": lambda actor, id_, form: groups.acknowledge(actor, id_),
    "reopen": lambda actor, id_, form: groups.reopen(actor, id_),
    "follow-rules": lambda actor, id_, form: groups.follow_rules(actor, id_),
    "resolve": _resolve,
    "reclassify": lambda actor, id_, form: groups.reclassify(
        actor, id_, form.get("class", ""), form.get("note", ""), "save_rule" in form
    ),
    "unmerge": lambda actor, id_, form: merging.undo(actor, id_, form.get("note", "")),
    "merge": lambda actor, id_, form: merging.merge(
        actor, [id_], forms.group_id("into", form.get("into", "")), form.get("note", "")
    ),
}


@requires(Role.OPERATOR)
@require_http_methods(["GET", "POST"])
def group_step(request: HttpRequest, group_id: int, step: str) -> HttpResponse:
    """Show or carry out one step on a group. A refused form comes back here with what was typed."""
    edits = forms.group_edits(request, queries.group(scope_of(request), group_id))
    _, problem = forms.submitted(
        request, lambda actor, form: STEPS[step](actor, group_id, form), edits.get(step)
    )
    group = queries.group(scope_of(request), group_id)
    if request.method == "POST" and not problem:
        return redirect(group)
    context = {
        "group": group,
        "step": step,
        "may_change_whole": groups.may_change_whole(actor_of(request), group),
        "problem": problem,
        "edits": edits,
        "typed": edits[step].data if step in edits else request.POST,
        "classes": list(ErrorClass),
    }
    if step == "merge":
        context["others"] = (
            queries.groups(scope_of(request))
            .unmerged()
            .exclude(pk=group.pk)
            .order_by("-last_seen", "-id")[:_MERGE_CHOICES]
        )
    return render(request, "errors/group_step.html", context, status=problem.status if problem else 200)
