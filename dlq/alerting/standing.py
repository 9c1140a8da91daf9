"""How sources stand, read from the counters."""

from collections.abc import Collection

from django.db.models import Exists, OuterRef, Q

from dlq import counts
from dlq.models import DEPTH_STATES, Action, Attempt, Entry, Item, Source, State
from triage import sql
from triage.alerts.sources import Holding, Remedy, Standing
from triage.errors import policy

MOST_REMEDIES = 3
# Of each state, the newest entries of a group that are searched for the actions on them.
_SAMPLE = 200
_HOLDING = """
    SELECT s.id, s.name, c.group_id, sum(c.count)::int8 FROM dlq_entrycount c JOIN dlq_source s ON s.id = c.source_id
    WHERE c.state = ANY(%s) AND c.group_id > 0 AND {only} GROUP BY s.id, c.group_id HAVING sum(c.count) > 0
"""


def _holding(only: str, *values: object) -> list[Holding]:
    return [Holding(*row) for row in sql.rows(_HOLDING.format(only=only), [list(DEPTH_STATES), *values])]


def with_depth(names: Collection[str] | None = None, *, aged: bool = True) -> dict[str, Standing]:
    """The sources that have any, by name."""
    found: dict[str, Standing] = {}
    by_id = {}
    for held in _holding("true") if names is None else _holding("s.name = ANY(%s)", list(names)):
        standing = by_id[held.source_id] = found.get(held.source) or found.setdefault(held.source, Standing())
        standing.depth += held.depth
        standing.causes[held.group_id] = held.depth
    for source_id, oldest in counts.oldest(list(by_id)).items() if aged and by_id else ():
        by_id[source_id].oldest = oldest
    return found


class Standings:
    def exists(self, name: str) -> bool:
        return Source.objects.filter(name=name).exists()

    def standing(self, names: Collection[str]) -> dict[str, Standing]:
        return {name: Standing() for name in names} | with_depth(names)

    def holding(self, group_ids: Collection[int]) -> list[Holding]:
        return _holding("c.group_id = ANY(%s::int8[])", sql.id_array(group_ids)) if group_ids else []

    def watched(self) -> set[str]:
        active = Action.objects.filter(finished_at=None, state__in=Action.ACTIVE).only("kind", "source_ids")
        ids = {source_id for action in active if action.sends for source_id in action.source_ids}
        return set(Source.objects.filter(pk__in=ids).values_list("name", flat=True))

    def remedies(self, group_id: int) -> list[Remedy]:
        entries = (
            Entry.objects.filter(group=group_id).order_by("-failed_at", "-id").values_list("id", flat=True)
        )
        ids = [id_ for state in State.values for id_ in entries.filter(state=state)[:_SAMPLE]]
        sent = Attempt.objects.filter(entry__in=ids, action=OuterRef("pk"))
        changed = Item.objects.filter(entry__in=ids, action=OuterRef("pk"))
        actions = Action.objects.filter(Q(Exists(sent)) | Q(Exists(changed)), automatic=False).order_by("-pk")
        return [
            Remedy(
                f"/actions/{action.pk}/",
                f"{action.get_kind_display()} of {action.total:,}, {action.state}",
                action.actor,
                policy.masker().text(action.note),
                action.created_at,
            )
            for action in actions[:MOST_REMEDIES]
        ]
