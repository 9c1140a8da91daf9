"""Showing people only their own part of a group that several teams share."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar, cast

from django.db.models import QuerySet
from django.db.models.expressions import RawSQL
from django.db.models.query import ModelIterable

from triage.access.scope import Scope
from triage.core import sql
from triage.diagnosis.diagnose import diagnose
from triage.diagnosis.types import Error
from triage.errors import active_rules, details, grouping, sources
from triage.errors.models import Event, Group, Handling, Service, TeamHandling

Rows = TypeVar("Rows", bound=QuerySet[Any])

_COLUMNS = "group_id, source_id, service_id, failures, first_seen, last_seen, release"
_PARTS = f"(SELECT {_COLUMNS} FROM errors_grouppart UNION ALL SELECT {_COLUMNS} FROM errors_tally)"
_OWN = "(source_id = ANY(%s::int8[]) OR service_id = ANY(%s::int8[]))"
_TOTALS = f"""
    SELECT group_id, coalesce(sum(failures) FILTER (WHERE service_id <> 0), 0)::int8, min(first_seen), max(last_seen),
           coalesce((array_agg(release ORDER BY last_seen DESC) FILTER (WHERE release <> ''))[1], ''),
           (array_agg(source_id - service_id ORDER BY first_seen))[1]
    FROM {_PARTS} p WHERE group_id = ANY(%s::int8[]) AND {_OWN} GROUP BY 1
"""
_REPORTERS = f"""
    SELECT source_id - service_id FROM {_PARTS} p WHERE group_id = ANY(%s::int8[]) GROUP BY 1 HAVING sum(failures) > 0
"""
_OWN_GROUPS = f"SELECT group_id FROM {_PARTS} p WHERE failures > 0 AND {_OWN}"
_BY_CLASS = f"""
    SELECT error_class, sum(failures)::int8 FROM {_PARTS} p JOIN errors_group g ON g.id = group_id
    WHERE {_OWN} GROUP BY 1
"""
# Those with no variant, or with a group merged into them that learning did not merge.
_UNLIKE = """
    SELECT id FROM unnest(%s::int8[]) g (id)
    WHERE NOT EXISTS (SELECT FROM errors_groupvariant WHERE group_id = g.id) OR EXISTS (
        SELECT FROM errors_group m LEFT JOIN errors_groupvariant v ON v.group_id = m.id
        WHERE m.merged_into_id = g.id AND v.part_of_id IS NULL
    )
"""


class Reporter(NamedTuple):
    """A source or a service."""

    kind: str
    name: str
    team_id: int | None

    @property
    def subject(self) -> tuple[str, str]:
        return (self.name, "") if self.kind == "source" else ("", self.name)

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"  # as in `Group.reporter`


def reporters(scope: Scope) -> dict[int, Reporter]:
    """Return the sources and services by `source_id - service_id`, so that a service's key is negative."""
    if scope.is_everything:
        return _read_reporters(scope)
    # A limited scope is a reading of what teams own that lasts for one request, so this may last as long.
    if "reporters" not in vars(scope):
        vars(scope)["reporters"] = _read_reporters(scope)
    return cast(dict[int, Reporter], vars(scope)["reporters"])


def _read_reporters(scope: Scope) -> dict[int, Reporter]:
    services = Service.objects.filter(scope.of_services("pk")).values_list("pk", "name", "team_id")
    found = {id_: Reporter("source", name, team_id) for id_, name, team_id in sources.get().owners(scope)}
    return found | {-id_: Reporter("service", name, team_id) for id_, name, team_id in services}


def group_ids(scope: Scope) -> RawSQL:
    """Return a subquery of the groups that a limited scope's sources and services have reported."""
    return RawSQL(_OWN_GROUPS, [sql.id_array(ids or ()) for ids in (scope.source_ids, scope.service_ids)])


def failures_by_class(scope: Scope, only: str | None) -> dict[str, int]:
    """Count all the entries, events or both that a limited scope's sources and services have ever reported."""
    owned = {"entries": scope.source_ids, "events": scope.service_ids}
    ids = [sql.id_array(each or () if only in (kind, None) else ()) for kind, each in owned.items()]
    return dict(sql.rows(_BY_CLASS, ids))


def teams_in(group_ids: Collection[int]) -> set[int | None]:
    """Return the teams that have a part in these groups, with None for a part that no team owns."""
    keys = [key for (key,) in sql.rows(_REPORTERS, [sql.id_array(group_ids)])]
    return teams_of(
        Scope(frozenset(key for key in keys if key > 0), frozenset(-key for key in keys if key < 0))
    )


def teams_of(scope: Scope) -> set[int | None]:
    """Return the teams that own a scope's sources and services, with None for one that no team owns."""
    services = Service.objects.filter(scope.of_services("pk")).order_by().values_list("team_id", flat=True)
    return {*sources.get().team_ids(scope), *services.distinct()}


def handling_for(group: Group, own: Iterable[TeamHandling]) -> Handling:
    """Return the handling that holds for some teams, given the rows that they have: the least settled of those."""
    if rows := sorted(own, key=lambda row: (Handling.State.values.index(row.state), row.pk)):
        return rows[0]
    return TeamHandling() if group.handled_by_team else group


def as_seen(scope: Scope, groups: Iterable[Group | None]) -> None:
    """Rewrite loaded groups in place, so that they say only what the scope's own failures and people have."""
    if scope.is_everything or not (loaded := [group for group in groups if group]):
        return
    ids, own = {group.pk for group in loaded}, reporters(scope)
    _count(scope, loaded, own)
    handlings = defaultdict(list)
    for row in TeamHandling.objects.filter(scope.of_teams(), group__among=ids):
        handlings[row.group_id].append(row)
    for group in loaded:
        vars(group).update(handling_for(group, handlings[group.pk]).handling)
    elsewhere = [group for group in loaded if group.began_elsewhere]
    errors = {id_: own_error(scope, id_) for id_ in _with_unlike_errors({group.pk for group in elsewhere})}
    for group in elsewhere:
        group.dependency = ""  # it may be a host that only the first error named
        if group.pk in errors:
            error = errors[group.pk]
            group.title = (
                diagnose(error, masker=active_rules.masker()).title if error else f"Group {group.pk}"
            )
            group.code = error.code if error else ""


def _count(scope: Scope, groups: Collection[Group], own: dict[int, Reporter]) -> None:
    ids, names = {group.pk for group in groups}, {str(each) for each in own.values()}
    values = [
        sql.id_array(each)
        for each in (ids, (key for key in own if key > 0), (-key for key in own if key < 0))
    ]
    totals = {group_id: rest for group_id, *rest in sql.rows(_TOTALS, values)}
    depths = {
        row["group_id"]: row["depth"] for row in sources.get().depths(scope).filter(group_id__among=ids)
    }
    for group in groups:
        events, first, last, group.last_release, key = totals.get(group.pk, (0, None, None, "", 0))
        group.depth = group.exact_depth = depths.get(group.pk, 0)
        group.events = group.exact_events = events
        group.first_seen = first or group.created_at
        group.last_seen = group.exact_last_seen = last or group.first_seen
        if group.reporter not in names:
            group.began_elsewhere, group.reporter = True, str(own.get(key, ""))


def _with_unlike_errors(ids: Collection[int]) -> list[int]:
    """Return the groups whose errors may not all have their title, since a person or a sender chose to join them."""
    return [id_ for (id_,) in sql.rows(_UNLIKE, [sql.id_array(ids)])] if ids else []


def has_one_title(group: Group) -> bool:
    """Say whether every team in a group sees the title that it was loaded with, which may quote one team's error."""
    if not _with_unlike_errors([group.pk]):
        return True
    scopes = (Scope.for_teams([team]) for team in teams_in([group.pk]) if team)
    whole = Group.objects.filter(pk=group.pk)
    return all(loading_as_seen(scope, whole).get().title == group.title for scope in scopes)


def own_error(scope: Scope, group_id: int) -> Error | None:
    """Return a recent error of a group that comes from the scope, masked."""
    if error := sources.get().latest_error(scope, group_id):
        return error
    event = Event.objects.filter(scope.of_services(), fingerprint__group=group_id).order_by("-pk").first()
    error = event.report.error if event else None
    return grouping.masked_error(error, details.masker_of(event)) if event and error else None


def loading_as_seen(
    scope: Scope, rows: Rows, group_of: Callable[[Any], Group | None] = lambda group: group
) -> Rows:
    """Return a query set that passes each row's group through `as_seen` as it is loaded. `.values()` does not."""
    if scope.is_everything:
        return rows

    class Loader(ModelIterable):  # type: ignore[type-arg]
        def __iter__(self) -> Iterator[Any]:
            loaded = list(super().__iter__())
            as_seen(scope, map(group_of, loaded))
            return iter(loaded)

    rows = rows.all()
    rows._iterable_class = Loader
    return rows
