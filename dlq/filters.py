"""Which entries are meant: one filter for the list, the API, actions, exports and the command line."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec
from django.db.models import QuerySet

from dlq.models import DEPTH_STATES, Attempt, Entry, EntryCount, Item, Source, State
from dlq.search.query import narrow
from triage import shapes
from triage.diagnosis.types import ErrorClass
from triage.errors import policy
from triage.errors.models import Group
from triage.paging import RowId
from triage.problems import Problem

Text = Annotated[str, msgspec.Meta(max_length=1_000, pattern=shapes.NO_NUL)]
NAMES = ("source", "state", "group", "class", "q", "action")


class Filter(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    source: Text | None = None
    # "unresolved" stands for the states that count toward depth.
    state: Literal["open", "queued", "unknown", "requeued", "skipped", "unresolved"] | None = None
    group: RowId | None = None
    error_class: ErrorClass | None = msgspec.field(default=None, name="class")
    q: Text | None = None
    action: RowId | None = None  # the entries that an action holds or has touched

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> "Filter":
        """An unknown key or a blank value is refused, since ignoring either would select more."""
        given = {name: value.strip() if isinstance(value, str) else value for name, value in values.items()}
        if unknown := sorted(given.keys() - set(NAMES)):
            raise Problem(f"filter: {unknown[0]!r} is not one of {', '.join(NAMES)}.", field="filter")
        if blank := [name for name, value in given.items() if value in ("", None)]:
            raise Problem(f"filter: {blank[0]} is blank; give it a value or leave it out.", field="filter")
        try:
            return msgspec.json.decode(msgspec.json.encode(given), type=cls, strict=False)
        except (msgspec.ValidationError, UnicodeError, RecursionError) as error:
            raise Problem(f"filter: {error}", field="filter") from None

    @classmethod
    def from_query(cls, query: Mapping[str, Any]) -> "Filter":
        """The filter within a query string that holds other things too, such as a form's empty fields."""
        return cls.parse({name: query[name] for name in NAMES if str(query.get(name) or "").strip()})

    def __bool__(self) -> bool:
        return bool(self.as_dict())

    def as_dict(self) -> dict[str, Any]:
        return dict(msgspec.to_builtins(self))

    def describe(self) -> str:
        words = {name: f"{name} {value}" for name, value in self.as_dict().items()}
        for title in (
            Group.objects.filter(pk=self.group).values_list("title", flat=True) if self.group else ()
        ):
            words["group"] = f"“{title}”"
        return policy.masker().text(", ".join(words.values()))

    @property
    def states(self) -> tuple[str, ...]:
        if self.state is None:
            return tuple(State.values)
        return DEPTH_STATES if self.state == "unresolved" else (self.state,)

    def entries(self) -> QuerySet[Entry]:
        """All that match."""
        return narrow(self.unsearched(), self.q, None) if self.q else self.unsearched()

    def unsearched(self) -> QuerySet[Entry]:
        """All that match, leaving `q` aside."""
        return self.within(self.group_ids())

    def within(self, group_ids: list[int] | QuerySet[Group, int] | None) -> QuerySet[Entry]:
        """The same, for a caller that already has `group_ids()`."""
        entries = Entry.objects.filter(state__in=self.states) if self.state else Entry.objects.all()
        if self.source:
            entries = entries.filter(source_id__in=self.source_ids())
        if group_ids is not None:
            entries = entries.filter(group_id__in=group_ids)
        if self.action is not None:
            touched = [
                model.objects.filter(action=self.action).values("entry_id") for model in (Attempt, Item)
            ]
            queued = Entry.objects.filter(action=self.action).values("id")
            entries = entries.filter(id__in=queued.union(*touched, all=True))
        return entries

    def source_ids(self) -> list[int]:
        """Ids rather than a join, so that the planner knows how many entries to expect."""
        return list(Source.objects.filter(name=self.source).values_list("id", flat=True))

    def group_ids(self) -> list[int] | QuerySet[Group, int] | None:
        if self.error_class is None:
            return None if self.group is None else [self.group]
        groups = Group.objects.filter(error_class=self.error_class)
        if self.group is not None:
            groups = groups.filter(id=self.group)
        ids = groups.filter(id__in=EntryCount.objects.values("group_id")).values_list("id", flat=True)
        few = list(ids[:200])
        return few if len(few) < 200 else groups.values_list("id", flat=True)
