"""Which entries are meant: one filter for the list, the API, actions, exports and the command line."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal

import msgspec
from django.db.models import Q, QuerySet
from django.utils import timezone

from dlq.actions.models import Outcome
from dlq.entries.models import DEPTH_STATES, Entry, State
from dlq.entries.queries import counts, entries
from dlq.search import incidents, language, terms
from dlq.search.actions import ActedOn
from dlq.search.conditions import All, Condition, negate
from dlq.search.masked import HIDDEN_ORIGIN
from dlq.search.queries import Search
from dlq.sources.queries import sources
from triage.access.queries import teams_named
from triage.access.scope import EVERYTHING, Scope
from triage.core import sql, validation, wording
from triage.core.paging import RowId
from triage.core.problems import Problem, invalid
from triage.diagnosis.types import ErrorClass, class_name
from triage.errors import active_rules, own_parts
from triage.errors.models import Group
from triage.errors.queries import current_group_id, groups

Text = Annotated[str, msgspec.Meta(max_length=1_000, pattern=validation.NO_NUL)]
NAMES = (
    "source",
    "team",
    "state",
    "group",
    "class",
    "q",
    "action",
    "incident",
    "outcome",
    "origin",
    "since",
    "until",
)
_FEW_GROUPS = 200
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


class Filter(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    source: Text | None = None
    team: Text | None = None  # the owner of their source; commas separate several
    # "unresolved" stands for the states that count toward depth.
    state: Literal["open", "queued", "unknown", "requeued", "skipped", "unresolved"] | None = None
    group: RowId | None = None
    error_class: ErrorClass | None = msgspec.field(default=None, name="class")
    q: Text | None = None
    action: RowId | None = None  # the entries that an action holds or has touched
    incident: RowId | None = None
    outcome: Outcome | None = None  # of the entry's latest attempt or, with `action`, of that action's
    origin: Text | None = None
    # Of the first failure. They are kept as typed, so that a saved view of "2h" moves with the clock.
    since: Text | None = None
    until: Text | None = None

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> "Filter":
        """Read a filter. An unknown key or a blank value is refused, since ignoring either would select more."""
        given = {name: value.strip() if isinstance(value, str) else value for name, value in values.items()}
        if unknown := sorted(given.keys() - set(NAMES)):
            raise Problem(f"filter: {unknown[0]!r} is not one of {', '.join(NAMES)}.", field="filter")
        if blank := [name for name, value in given.items() if value in ("", None)]:
            raise Problem(f"filter: {blank[0]} is blank; give it a value or leave it out.", field="filter")
        try:
            wanted = msgspec.json.decode(msgspec.json.encode(given), type=cls, strict=False)
        except (msgspec.ValidationError, UnicodeError, RecursionError) as error:
            raise Problem(f"filter: {wording.of_decoding(error)}.", field="filter") from None
        since, until = wanted.period()
        if since and until and since >= until:
            raise invalid("until", "it must be later than since.")
        if wanted.origin and active_rules.masker().text(wanted.origin) != wanted.origin:
            raise invalid("origin", "part of it is masked, and masked text cannot be searched for.")
        return wanted

    @classmethod
    def from_query(cls, query: Mapping[str, Any]) -> "Filter":
        """Read the filter within a query string that holds other things too, such as a form's empty fields."""
        return cls.parse({name: query[name] for name in NAMES if str(query.get(name) or "").strip()})

    def __bool__(self) -> bool:
        return bool(self.as_dict())

    def as_dict(self) -> dict[str, Any]:
        return dict(msgspec.to_builtins(self))

    def current_group(self, scope: Scope) -> Group | None:
        """Return the group that is named, or the one that it has been merged into."""
        return groups(scope).filter(pk=current_group_id(self.group)).first() if self.group else None

    def describe(self, scope: Scope) -> str:
        """Put it in words that are stored, and shown to every team that has a part in what it selects."""
        words = {name: _in_words(name, value) for name, value in self.as_dict().items()}
        of_one_team = len(scope.team_ids or ()) == 1
        if (group := self.current_group(scope)) and (of_one_team or own_parts.has_one_title(group)):
            words["group"] = f"“{group.title}”"
        return active_rules.masker().text(", ".join(words.values()))

    @property
    def states(self) -> tuple[str, ...]:
        if self.state is None:
            return tuple(State.values)
        return DEPTH_STATES if self.state == "unresolved" else (self.state,)

    @property
    def has_counters(self) -> bool:
        """Whether it names only what entries are counted by."""
        return self.as_dict().keys() <= {"source", "team", "state", "group", "class"}

    @property
    def is_by_actions(self) -> bool:
        return self.action is not None or self.outcome is not None

    def period(self) -> tuple[datetime | None, datetime | None]:
        """Return the first moment that is meant, and the first after it that is not."""
        return _moment("since", self.since), _moment("until", self.until)

    def within(self, start: datetime, end: datetime) -> "Filter":
        since, until = self.period()
        start, end = max(since or start, start), min(until or end, end)
        return msgspec.structs.replace(self, since=start.isoformat(), until=end.isoformat())

    def condition(self) -> Condition | None:
        """Return what has to be searched for. A masked origin matches nothing, or a guess could be confirmed."""
        parts = [language.parse(self.q)] if self.q else []
        parts += [negate(terms.has_type(*HIDDEN_ORIGIN))] if self.origin else []
        return All(tuple(parts)) if parts else None

    def entries(self, scope: Scope, *among: Q) -> QuerySet[Entry]:
        """Return all that match, or refuse. With `among`, only those entries are searched."""
        found = self.unsearched(scope).filter(*among)
        if condition := self.condition():
            return found.filter(pk__in=sql.ids_subquery(Search(condition).all(found)))
        return found

    def unsearched(self, scope: Scope) -> QuerySet[Entry]:
        """Return those that match, leaving `condition` aside."""
        since, until = self.period()
        lookups = {
            "state__in": self.state and self.states,
            "source_id__in": self.source_ids(scope) if self.source or self.team else None,
            "group_id__in": self.group_ids(scope),
            "origin": self.origin,
            "failed_at__gte": since,
            "failed_at__lt": until,
        }
        found = entries(scope).filter(**{name: each for name, each in lookups.items() if each is not None})
        if self.incident is not None:
            found = found.filter(incidents.of_incident(scope, self.incident))
        return found.filter(ActedOn(self.action, self.outcome).all()) if self.is_by_actions else found

    def source_ids(self, scope: Scope) -> list[int] | None:
        """Return the sources that are meant, or None for all. With ids, the planner knows how much to expect."""
        if not (self.source or self.team):
            return None if scope.source_ids is None else list(scope.source_ids)
        found = sources(scope).filter(name=self.source) if self.source else sources(scope)
        if self.team:
            found = found.filter(team__in=teams_named(scope, self.team.split(",")))
        return list(found.values_list("pk", flat=True))

    def group_ids(self, scope: Scope) -> list[int] | QuerySet[Group, int] | None:
        """Return the ids of the groups that are meant: as a list if they are few, for the same reason."""
        group = None if self.group is None else current_group_id(self.group)
        if self.error_class is None:
            return None if group is None else [group]
        found = groups(EVERYTHING).filter(error_class=self.error_class)
        ids = (found if group is None else found.filter(id=group)).values_list("id", flat=True)
        few = list(ids.filter(id__in=counts.counters(scope).values("group_id"))[:_FEW_GROUPS])
        return few if len(few) < _FEW_GROUPS else ids


def _in_words(name: str, value: object) -> str:
    if value == "unknown" and name in ("class", "state", "outcome"):
        return class_name(value) if name == "class" else "outcome unknown"
    phrases = {
        "state": "{} entries",
        "q": "matching “{}”",
        "since": "failed since {}",
        "until": "failed before {}",
    }
    return phrases.get(name, name + " {}").format(value)


def _moment(name: str, text: str | None) -> datetime | None:
    """Read a time, a date or an age such as 2h. As `until`, a date includes the whole of its day."""
    if text is None:
        return None
    try:
        if age := re.fullmatch(r"([0-9]{1,6}) ?([smhdw])", text):
            return timezone.now() - timedelta(**{_UNITS[age[2]]: int(age[1])})
        # A + that was not escaped in an address arrives as a space.
        found = datetime.fromisoformat(re.sub(r"(:[0-9.]+) (\d\d:?\d\d)$", r"\1+\2", text.upper()))
        if name == "until" and len(text) <= len("2026-03-01"):
            found += timedelta(days=1)
        return found.astimezone(UTC) if found.tzinfo else found.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise invalid(name, "give a time such as 2026-03-01T03:02Z, a date, or an age such as 2h.") from None
