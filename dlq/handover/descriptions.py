"""The lines that describe incidents, groups and actions, wherever in the report they appear."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from django.db.models import Case, QuerySet, When

from dlq.actions import queries
from dlq.actions.models import Action
from dlq.handover.report import Line, Words, counted, listed, say
from triage.access.scope import Scope
from triage.alerts import queries as alert_queries
from triage.alerts.models import RANK, Incident, Step
from triage.core.amounts import exact_duration
from triage.diagnosis.types import class_name
from triage.errors import active_rules
from triage.errors import queries as error_queries
from triage.errors.models import Group

MOST_LINES = 50
MOST_NAMED = 5
# Incidents and sources come by the hundred in a wide outage, and have pages that list them all.
MOST_ALIKE = 20


def masked(text: str) -> str:
    """Mask stored text again: people paste payloads into notes, and a mask may be newer than the text."""
    return text and active_rules.masker().text(text)


def lasting(span: timedelta) -> Words:
    """Write a length of time, to the nearest minute once it has one."""
    minutes = round(span / timedelta(minutes=1))
    return say(exact_duration(60 * minutes if minutes else span))


def left_out(shown: int, total: int, what: str, link: str) -> list[Line]:
    """Return a line that says how much of a list was left out, if any was."""
    return [Line(say("And {} more " + what + ".", total - shown), link)] if total > shown else []


def count_all(shown: int, most: int, rows: QuerySet[Any]) -> int:
    """Count rows of which up to `most` were read. Fewer than that were all of them."""
    return shown if shown < most else rows.count()


def of_incidents(scope: Scope, start: datetime, end: datetime, *, until_now: bool) -> list[Line]:
    """Describe the most important incidents of a period: the most severe, and among those the largest."""
    found = alert_queries.incidents_during(scope, start, end)
    severity = Case(*(When(severity=name, then=rank) for name, rank in RANK.items()))
    shown = list(
        error_queries.with_own_groups(scope, found.defer("memory")).order_by(severity.desc(), "-peak", "pk")[
            :MOST_ALIKE
        ]
    )
    ids = [each.pk for each in shown]
    steps = alert_queries.steps(scope).filter(incident__among=ids, kind=Step.Kind.ACKNOWLEDGED, at__lte=end)
    answers = {step.incident_id: step for step in steps}
    subjects = defaultdict(list)
    alerts = (
        alert_queries.alerts(scope)
        .filter(incident__among=ids, fired_at__lte=end)
        .order_by("-peak_count", "pk")
    )
    for incident_id, source, service in alerts.values_list("incident", "source", "service"):
        subjects[incident_id].append(source or service)
    lines = [_incident(each, subjects[each.pk], answers.get(each.pk), until_now) for each in shown]
    return lines + left_out(len(lines), count_all(len(lines), MOST_ALIKE, found), "incidents", "/incidents/")


def _incident(incident: Incident, subjects: list[str], answer: Step | None, until_now: bool) -> Line:
    # The summary of one that is still open has today's depth.
    summary = masked(incident.summary) if until_now or incident.ended_at else ""
    words = say(f"Incident {incident.pk}: {{}}", summary) if summary else say(f"Incident {incident.pk}")
    line = Line(words, incident.get_absolute_url(), incident.state)
    ending = "ended after {}." if incident.ended_at else "open for {} by now."
    line.add(
        f"{incident.get_severity_display()}. Began {{}}; {ending}",
        incident.opened_at,
        lasting(incident.lasted),
    )
    if names := [name for name in dict.fromkeys(subjects) if name]:
        line.add("In {}.", first_few([say("{}", name) for name in names[:MOST_NAMED]], len(names)))
    line.add("Top cause: {}", masked(incident.group.title) if incident.group else "")
    if answer:
        note = say(": {}", masked(answer.text)) if answer.text else say(".")
        line.add("Acknowledged by {} at {}{}", answer.actor, answer.at, note)
    if until_now and not incident.ended_at:
        line.add("{} is on it.", incident.assignee)
        if incident.silenced:
            line.add("It is silenced.")
    return line


def first_few(parts: list[Words], total: int) -> Words:
    more = total - len(parts)
    return listed(parts + ([say("{} more", more)] if more > 0 else []))


def of_group(group: Group, amount: Words) -> Line:
    words = say(f"{{}}: {{}} (group {group.pk})", amount, masked(group.title))
    line = Line(words, group.get_absolute_url(), class_name(group.error_class))
    line.add("Owned by {}.", group.owner)
    if group.state == Group.State.RESOLVED:
        line.add("Resolved by {}.", group.resolved_by)
        line.add("Root cause: {}", masked(group.root_cause)).add("Fix: {}", masked(group.resolution))
    return line


def of_actions(actions: Sequence[Action]) -> list[Line]:
    counts = queries.counts_of(actions)
    return [_action(action, counts[action.pk]) for action in actions]


def _action(action: Action, counts: dict[str, int]) -> Line:
    template = "{}, {}: " + action.get_kind_display().lower() + " of {} (action " + f"{action.pk})"
    words = say(template, action.created_at, action.actor, counted(action.total, "entry", "entries"))
    outcomes = [say("{} " + name.replace("_", " "), count) for name, count in counts.items() if count]
    line = Line(words, f"/actions/{action.pk}/", action.state)
    line.add("Why: {}", masked(action.note)).add("Selection: {}", masked(action.description))
    line.add("Outcome: {}.", listed(outcomes) if outcomes else "")
    return line.add("State: {}", masked(action.reason))
