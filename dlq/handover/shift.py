"""Writing the report of a period."""

import re
from datetime import datetime

from django.db.models import Count, Sum

from dlq.actions import queries as action_queries
from dlq.actions.models import Kind
from dlq.handover import depths, descriptions, outstanding
from dlq.handover.depths import MOST_GROUPS
from dlq.handover.descriptions import MOST_LINES, MOST_NAMED, count_all, left_out, masked
from dlq.handover.report import Line, Report, Section, Words, counted, say
from dlq.policies import queries as policy_queries
from dlq.sources import queries as source_queries
from triage.access.models import AuditRecord
from triage.access.queries import audit_records
from triage.access.scope import Scope
from triage.alerts import queries as alert_queries
from triage.budgets.services import FIRST_TOTALS
from triage.errors import changes, trends
from triage.errors import queries as error_queries

# The audit trail is for admins. Viewers may read its records of what their own pages show.
_SHOWN_TARGETS = (
    r"^(action|incident|alert|group|silence|source|policy|rule|channel|SLO|class rule|mask rule|error code) "
    r"|^all sources$"
)
# A rule that was saved from a group is named after its title, and the audit trail is never masked again.
_SAVED_RULE = re.compile(r"^class rule .* \((group \d+)\)$")


def report(scope: Scope, start: datetime, end: datetime, *, until_now: bool) -> Report:
    fired, since = alert_queries.incidents_during(scope, start, end), start.replace(second=0, microsecond=0)
    entries, events = (
        sum(trends.totals(only, since, end, scope=scope).values()) for only in ("entries", "events")
    )
    if until_now:
        held: depths.Depths | None = (present := depths.now(scope))
        remaining = Section("What remains", outstanding.now(scope, present), "Nothing.")
    else:
        held = depths.recorded(scope, end)
        remaining = Section("What remained at its end", outstanding.then(scope, end, held), "Nothing.")
    summary = say(
        "In this period: {}, {} (bounces included) and {}. {}",
        counted(fired.count(), "incident"),
        counted(entries, "dead letter"),
        counted(events, "error event"),
        _ending(alert_queries.incidents_during(scope, end, end).count(), held, until_now),
    )
    sections = [
        remaining,
        Section("Silences that will expire", outstanding.silences(scope, end), "Nothing is silenced."),
        Section(
            "What fired", descriptions.of_incidents(scope, start, end, until_now=until_now), "No alert fired."
        ),
        Section("Causes", _causes(scope, since, end, entries + events, until_now), "Nothing failed."),
        *_policies(scope, start, end),
        Section("Changes", _changes(scope, start, end), "No deploy, config change or flag was recorded."),
        Section(
            "Who did what", _activity(scope, start, end), "No action or change by a person was recorded."
        ),
    ]
    return Report(start, end, summary, sections)


def _ending(still_open: int, held: depths.Depths | None, until_now: bool) -> Words:
    incidents = counted(still_open, "open incident")
    if held is None:
        return say("At its end: {}. States, top causes and outcomes are today's.", incidents)
    waiting = counted(sum(held.sources.values()), "entry", "entries")
    if until_now:
        return say("Now: {} and {} waiting.", incidents, waiting)
    return say(
        "At its end: {} and, as of {}, {} waiting. States, top causes and outcomes are today's.",
        incidents,
        held.at,
        waiting,
    )


def _causes(scope: Scope, start: datetime, end: datetime, total: int, until_now: bool) -> list[Line]:
    top = trends.top_groups(MOST_GROUPS, start, end, scope=scope)
    suspects = changes.changes_before([group for group, _ in top if group.began_at <= end], scope=scope)
    found, places = [], _where_and_when(scope, [group.pk for group, _ in top], start, end)
    for group, count in top:
        line = descriptions.of_group(group, counted(count, "failure"))
        line.details[:0] = places[group.pk]
        if suspect := suspects.get(group.pk):
            line.add("It {}.", masked(suspect.words))
        if until_now:
            line.add("Now {} waiting.", group.exact_depth or say("none"))
        found.append(line)
    if len(top) < MOST_GROUPS:
        return found
    return found + left_out(sum(count for _, count in top), total, "failures, of other causes", "/groups/")


def _where_and_when(
    scope: Scope, group_ids: list[int], start: datetime, end: datetime
) -> dict[int, list[Words]]:
    """Say in which sources and services each group failed during a period, how often in each, and when."""
    parts = trends.top_reporters(group_ids, MOST_NAMED, start, end, scope=scope)
    shown = [each for part in parts.values() for each in part.largest]
    sources = source_queries.names(scope, [source for source, _, _ in shown])
    services = error_queries.service_names(scope) if any(service for _, service, _ in shown) else {}

    def place(source: int, service: int, total: int) -> Words:
        kind, name = ("source", sources.get(source)) if source else ("service", services.get(service))
        return say(kind + " {} ({})", name or say("since removed"), total)

    found: dict[int, list[Words]] = {group_id: [] for group_id in group_ids}
    for pk, part in parts.items():
        places = descriptions.first_few([place(*each) for each in part.largest], part.number)
        found[pk].append(say("In {}, from {} to {}.", places, part.first, part.last))
    return found


def _changes(scope: Scope, start: datetime, end: datetime) -> list[Line]:
    made = error_queries.changes(scope).filter(at__range=(start, end))
    found = [
        Line(say("{}: {}", change.at, masked(str(change)))).add("{}", masked(change.note))
        for change in list(made.select_related("service").order_by("-at")[:MOST_LINES])[::-1]
    ]
    return found + left_out(
        len(found), count_all(len(found), MOST_LINES, made), "changes, earlier", "/errors/"
    )


def _policies(scope: Scope, start: datetime, end: datetime) -> list[Section]:
    """Sum up what each policy did, and name those that have stopped. With neither, there is no section."""
    visible = policy_queries.policies(scope)
    lines = [
        Line(say("The policy {} has stopped itself.", each.name), each.get_absolute_url(), "stopped").add(
            "{}", masked(each.stopped_reason)
        )
        for each in visible.filter(enabled=True).exclude(stopped_reason="")[:MOST_LINES]
    ]
    made = action_queries.actions(scope).filter(created_at__range=(start, end), policy_id__isnull=False)
    sums = made.values_list("policy_id", "actor", "kind").annotate(n=Count("*"), entries=Sum("total"))
    rows = list(sums.order_by("-entries")[:MOST_LINES])
    known = visible.in_bulk([row[0] for row in rows]) if rows else {}
    for policy_id, actor, kind, actions, entries in rows:
        words = say(
            f"{{}}: {kind} of {{}}, in {{}}",
            actor,
            counted(entries, "entry", "entries"),
            counted(actions, "action"),
        )
        line = Line(words, known[policy_id].get_absolute_url() if policy_id in known else "")
        lines.append(line.add("Why: {}", masked(known[policy_id].note) if policy_id in known else ""))
    return [Section("What policies did", lines, "")] if lines else []


def _activity(scope: Scope, start: datetime, end: datetime) -> list[Line]:
    """List what people did last: actions with their outcomes, and the rest from the audit trail."""
    started = action_queries.actions(scope).filter(created_at__range=(start, end)).defer("edit")
    by_people = started.filter(automatic=False, policy_id=None).order_by("-pk")
    records = audit_records(scope).filter(at__range=(start, end), target__regex=_SHOWN_TARGETS)
    records = records.exclude(verb__in=Kind.values).exclude(actor=FIRST_TOTALS.name).order_by("-pk")
    actions, recorded = list(by_people[:MOST_LINES]), list(records[:MOST_LINES])
    subjects = _subjects(scope, recorded)
    timed = list(
        zip([action.created_at for action in actions], descriptions.of_actions(actions), strict=True)
    )
    timed += [(record.at, _audit_line(record, subjects)) for record in recorded]
    found = [line for _, line in sorted(timed, key=lambda pair: pair[0])]
    steps = count_all(len(actions), MOST_LINES, by_people) + count_all(len(recorded), MOST_LINES, records)
    found += left_out(len(found), steps, "steps, earlier", "/audit/")
    if retried := started.filter(automatic=True).aggregate(total=Sum("total"))["total"]:
        found.append(Line(say("Automatic: {}.", counted(retried, "retry", "retries")), "/actions/"))
    return found


def _subjects(scope: Scope, records: list[AuditRecord]) -> dict[str, str]:
    """Return the causes of the groups, incidents and alerts that the audit trail names only by number."""
    targets = [record.target.partition(" ") for record in records]
    about = {f"group {name}": int(name) for kind, _, name in targets if kind == "group"}
    for kind, rows in (("incident", alert_queries.incidents), ("alert", alert_queries.alerts)):
        if ids := [name for each, _, name in targets if each == kind]:
            causes = rows(scope).filter(pk__in=ids).values_list("pk", "group")
            about |= {f"{kind} {pk}": group_id for pk, group_id in causes if group_id}
    groups = error_queries.groups(scope).in_bulk(about.values())
    return {target: groups[pk].title for target, pk in about.items() if pk in groups}


def _audit_line(record: AuditRecord, subjects: dict[str, str]) -> Line:
    kind = record.target.partition(" ")[0]
    verb = record.verb.partition(f" {kind}")[0]  # "resolve group" and "group 7" make "resolve group 7"
    target = _SAVED_RULE.sub(r"class rule for \1", record.target)
    what = target if verb == kind else f"{verb} {target}"
    line = Line(say("{}, {}: {}", record.at, record.actor, masked(what)))
    line.add("Concerning {}", masked(subjects.get(record.target) or record.details.get("of", "")))
    return line.add("Why: {}", masked(record.reason))
