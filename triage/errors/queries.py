"""Reads of groups, events, services, changes and rules. `listing` has their pages, and `trends` their charts."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import cache
from operator import attrgetter
from typing import Any

from django.db.models import Q, QuerySet
from django.shortcuts import get_object_or_404

from runbooks import queries as runbook_queries
from runbooks.matching import Subject, runbooks_for
from runbooks.models import Runbook
from triage.access.scope import EVERYTHING, Scope
from triage.core import sql
from triage.core.problems import Problem
from triage.errors import links, own_parts
from triage.errors.models import (
    Change,
    ClassRule,
    ErrorCode,
    Event,
    Explanation,
    Fingerprint,
    Group,
    GroupNote,
    GroupPart,
    GroupVariant,
    LinkTemplate,
    MaskRule,
    Rollup,
    Service,
    TeamHandling,
)
from triage.errors.models.groups import GroupQuerySet
from triage.errors.own_parts import as_seen as as_seen
from triage.errors.own_parts import teams_of as teams_of

# Subqueries for other packages' SQL to join. They apply no scope.
GROUPS = "(SELECT id, error_class, dependency, resolved_at, merged_into_id FROM errors_group)"
GROUPS_KEPT_APART = "(SELECT group_id FROM errors_groupvariant WHERE apart)"
ROLLUPS = "(SELECT minute, group_id, source_id, service_id, count FROM errors_rollup)"
EXPLANATIONS = "(SELECT entry_id, revision, event_id, fingerprint_id, matched_by FROM errors_explanation)"
# Without the saga steps that went well. `+ 0` keeps the planner off the index on fingerprints, which has every event.
FAILED_EVENTS = """(
    SELECT id, service_id, fingerprint_id, occurred_at, message_id, trace_id, correlation_id
    FROM errors_event WHERE fingerprint_id + 0 IS NOT NULL
)"""


def group_of_fingerprint(expression: str) -> str:
    """Return SQL for the id of the group that a fingerprint's id leads to."""
    return f"(SELECT group_id FROM errors_fingerprint WHERE id = {expression})"


def groups_of_fingerprints(fingerprint_ids: list[int]) -> dict[int, int]:
    return dict(Fingerprint.objects.filter(pk__in=fingerprint_ids).values_list("pk", "group"))


def groups(scope: Scope) -> GroupQuerySet:
    """Return the groups that a source or service of the scope has reported, each loaded as the scope may see it.

    Filters and `.values()` read the whole group's columns.
    """
    if scope.is_everything:
        return Group.objects.all()
    return own_parts.loading_as_seen(scope, Group.objects.filter(pk__in=own_parts.group_ids(scope)))


def parts(scope: Scope, model: Any = GroupPart) -> QuerySet[Any]:
    """Return a limited scope's rows of `GroupPart`, or of the `Tally` that is yet to be added to them."""
    found: QuerySet[Any] = model.objects.filter(scope.of_sources() | scope.of_services(), failures__gt=0)
    return found


def with_own_groups(scope: Scope, rows: own_parts.Rows) -> own_parts.Rows:
    """Return rows whose `group` is loaded as the scope may see it."""
    return own_parts.loading_as_seen(scope, rows.select_related("group"), attrgetter("group"))


def notes(scope: Scope, group: Group) -> QuerySet[GroupNote]:
    """Return a group's history, the newest first."""
    found = GroupNote.objects.filter(group=group).order_by("-id")
    if scope.team_ids is None:
        return found
    return found.filter(Q(team_ids=None) | Q(team_ids__overlap=list(scope.team_ids)))


def owners(scope: Scope) -> dict[tuple[str, str], int | None]:
    """Return the team id of each (source, service), of which one name is empty."""
    return {each.subject: each.team_id for each in own_parts.reporters(scope).values()}


def handlings_of_recent_groups(since: datetime) -> dict[int, list[TeamHandling]]:
    """Return by group id the teams' handlings of the groups that began, or came back for anyone, since a time."""
    recent = Q(regressed_at__gt=since) | Q(group__created_at__gt=since) | Q(group__regressed_at__gt=since)
    found = defaultdict(list)
    for row in TeamHandling.objects.filter(
        group__in=TeamHandling.objects.filter(recent).values("group")
    ).select_related("group"):
        found[row.group_id].append(row)
    return dict(found)


def group(scope: Scope, group_id: int) -> Group:
    """Return a group with exact counts, or raise a 404. A merged group's id leads to the one that remains."""
    found = groups(scope).counted().filter(pk=current_group_id(group_id)).first()
    if found is None:
        raise Problem(f"There is no group {group_id}.", code="not_found", status=404)
    return found


def visible_group_id(scope: Scope, group_id: int) -> int:
    """Return the id of what `group` would return, without loading it."""
    found = groups(scope).filter(pk=current_group_id(group_id)).values_list("pk", flat=True).first()
    return found or group(scope, group_id).pk


def current_group_id(group_id: int) -> int:
    """Return the id of the group that this one was merged into, or else its own."""
    return Group.objects.filter(pk=group_id).values_list("merged_into", flat=True).first() or group_id


def learned_parts(group: Group) -> QuerySet[GroupVariant]:
    """Return the variants that learning has merged into a group, or into one that a person then merged into it."""
    leaders = Group.objects.filter(Q(pk=group.pk) | Q(merged_into=group.pk))
    return GroupVariant.objects.filter(part_of__in=leaders).order_by("pk")


def deepest_group_ids(limit: int) -> list[int]:
    """Return the groups with the most depth as last folded, and all whose counts have changed since."""
    query = (
        "(SELECT id FROM errors_group ORDER BY depth DESC LIMIT %s) UNION SELECT group_id FROM errors_tally"
    )
    return [group_id for (group_id,) in sql.rows(query, [limit])]


def rollups(scope: Scope) -> QuerySet[Rollup]:
    """Return the counts of failures per minute, but for deleted services. One minute may have several rows."""
    of_services = Q(service_id__in=services(scope).values("pk"))
    return Rollup.objects.filter((scope.of_sources() & Q(service_id=0)) | of_services)


def events(scope: Scope) -> QuerySet[Event]:
    return Event.objects.filter(scope.of_services())


def explanations() -> QuerySet[Explanation]:
    """Return the links from entries to the events that explain them. The caller limits them by entry."""
    return Explanation.objects.all()


def services(scope: Scope) -> QuerySet[Service]:
    return Service.objects.filter(scope.of_services("pk"))


def service_ids_owned_by(team_ids: Iterable[int]) -> Iterable[int]:
    return Service.objects.filter(team_id__in=team_ids).values_list("pk", flat=True)


def service(scope: Scope, service_id: int) -> Service:
    return get_object_or_404(services(scope), pk=service_id)


def service_named(scope: Scope, name: str) -> Service | None:
    """Return the service that has this name in any case, or had it before it was renamed."""
    name, found = name.strip(), services(scope)
    # Release 0.1.0 could make both `Billing` and `billing`, so the exact name comes first.
    return (
        found.filter(name=name).first()
        or found.filter(name__iexact=name).first()
        or found.filter(former_names__contains=[name.lower()]).first()
    )


def service_names(scope: Scope) -> dict[int, str]:
    """Return each service's name by its id, in the order of the names."""
    return dict(services(scope).order_by("name").values_list("pk", "name"))


def changes(scope: Scope) -> QuerySet[Change]:
    return Change.objects.filter(scope.of_services()).select_related("service")


def class_rules(scope: Scope = EVERYTHING) -> QuerySet[ClassRule]:
    """Return the class rules. Those that were saved from a group quote it, so only the whole installation sees them."""
    found = ClassRule.objects.all()
    return found if scope.is_everything else found.exclude(name__regex=r"\(group \d+\)$")


def mask_rules(scope: Scope = EVERYTHING) -> QuerySet[MaskRule]:
    found = MaskRule.objects.select_related("team")
    return found if scope.is_everything else found.filter(Q(team=None) | scope.of_teams())


def link_templates(scope: Scope) -> QuerySet[LinkTemplate]:
    found = LinkTemplate.objects.select_related("team")
    return found if scope.is_everything else found.filter(Q(team=None) | scope.of_teams())


def link_templates_of(scope: Scope, group: Group) -> list[LinkTemplate]:
    """Return the templates of the scope's teams that have a part in a group, and the installation's."""
    return links.templates_for(filter(scope.has_team, own_parts.teams_in([group.pk])))


def error_codes() -> QuerySet[ErrorCode]:
    return ErrorCode.objects.all()


def runbook_filter(scope: Scope) -> Q:
    """Match the runbooks of the scope's teams, and the installation's that are not for something outside it."""
    if scope.is_everything:
        return Q()
    names = [each.name for each in own_parts.reporters(scope).values()]
    of_group = Q(group=None) | Q(group__in=groups(scope).values("pk"))
    return scope.of_teams() | (Q(team=None, source__in=["", *names]) & of_group)


def runbooks(scope: Scope) -> QuerySet[Runbook]:
    return runbook_queries.runbooks().filter(runbook_filter(scope))


def runbook_of(group: Group, source: str = "") -> Runbook:
    return runbooks_of([group], source)[0]


def runbooks_of(groups: Sequence[Group], source: str = "") -> list[Runbook]:
    """Return each group's most specific runbook.

    Without a `source`, that is the one which saw the group first. The runbooks of its team are among the choices.
    """
    wanted = [_runbook_subject(group, source) for group in groups]
    return list(map(_catalogued_or, runbooks_for(wanted), wanted))


def _runbook_subject(group: Group, source: str) -> Subject:
    kind, _, name = f"source {source}".partition(" ") if source else group.reporter.partition(" ")
    team_id = cache(lambda: owners(EVERYTHING).get(own_parts.Reporter(kind, name, None).subject))
    return Subject(group.pk, group.code, name if kind == "source" else "", group.error_class, team_id=team_id)


def _catalogued_or(best: Runbook, subject: Subject) -> Runbook:
    """Return the catalogue's page for the code. It gives way only to one for this very group."""
    if best.group or not subject.code:
        return best
    listed = ErrorCode.objects.filter(code=subject.code).values("runbook")
    page = runbook_queries.runbooks().filter(slug__in=listed).first()
    return page if page and (not page.team_id or page.team_id == subject.team_id()) else best
