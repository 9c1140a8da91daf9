"""Working through a selection: claiming its entries for sending, or changing them on the spot."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from django.db.models import Q
from django.utils import timezone

from dlq.actions.models import Action, Kind, Selection
from dlq.actions.selection import FROM_STATES, MOVES
from dlq.entries import queries as entry_queries
from dlq.entries import revisions, transitions
from dlq.entries import services as entry_services
from triage.access.scope import EVERYTHING
from triage.core import sql
from triage.errors.services import explanations

CHUNK = 10_000
_ERASE_CHUNK = 500
_MOST_CHUNKS = 200  # each reads the whole array of ids
SUPERSEDED = "Its key has a newer record in a compacted topic, which sending it would replace."


def claim_next(action: Action) -> None:
    """Call this while holding the action's row, so that its notes and the entries change together."""
    kind = Kind(action.kind)
    size = _ERASE_CHUNK if kind == Kind.ERASE else max(CHUNK, action.total // _MOST_CHUNKS)
    end = min(action.total, (not action.read and _oldest(action)) or action.read + size)
    query = "SELECT entry_ids[%s:%s], frozen_at FROM dlq_selection WHERE id = %s"
    ((ids, frozen_at),) = sql.binary_rows(query, [action.read + 1, end, action.selection_id])
    sql.lock("claiming entries")  # or two actions that overlap could deadlock
    if kind == Kind.MARK_UNKNOWN:  # It must miss none, even if the original's clock was ahead of ours.
        frozen_at = datetime.max.replace(tzinfo=UTC)
    if kind in MOVES:
        taken = transitions.move_unchanged(MOVES[kind], ids, frozen_at, action.pk)
    else:
        unchanged = Q(changed_at__lte=frozen_at, state__in=FROM_STATES[kind]) if kind == Kind.ERASE else Q()
        taken = entry_services.lock(ids, unchanged)
    if not kind.sends:
        _note(action, taken)
    if kind == Kind.ERASE:
        _erase(taken)
    action.read, action.taken = end, action.taken + len(taken)
    action.save(update_fields=["read", "taken"])


def has_only_oldest(action: Action) -> bool:
    """Say whether all that is claimed is older than all that is not, so that sending it keeps the order."""
    return 0 < action.read < action.total and action.read == _oldest(action)


def _oldest(action: Action) -> int:
    return Selection.objects.filter(action=action).values_list("oldest", flat=True).first() or 0


def release_next(action: Action) -> None:
    """Give back the next unsent entries of a cancelled action."""
    transitions.release(
        list(entry_queries.entries(EVERYTHING).filter(action=action).values_list("id", flat=True)[:CHUNK]),
        action.pk,
    )


def leave_superseded(action: Action, ids: Sequence[int]) -> None:
    """Give these back unsent, and say why. An automatic retry would only meet the same record again."""
    count = transitions.release(ids, action.pk, retry_at=timezone.now() + timedelta(days=365))
    _note(action, ids)
    action.taken -= count
    action.left_out[SUPERSEDED] = action.left_out.get(SUPERSEDED, 0) + count
    action.save(update_fields=["taken", "left_out"])


def forget_edits(entry_ids: Sequence[int]) -> None:
    """Drop the edits of finished actions that sent these entries, since an edit may quote their contents."""
    actions = Action.objects.filter(
        attempts__entry__among=entry_ids, finished_at__isnull=False, edit__isnull=False
    )
    finished = list(actions.values_list("id", flat=True).distinct())
    Selection.objects.filter(action__in=finished).update(edit=None)
    Action.objects.filter(id__in=finished).update(edit=None)


def _note(action: Action, ids: Sequence[int]) -> None:
    query = "INSERT INTO dlq_item (entry_id, action_id) SELECT unnest(%s::int8[]), %s"
    sql.run(query, [sql.id_array(ids), action.pk])


def _erase(entry_ids: list[int]) -> None:
    revisions.erase(entry_ids)
    explanations.delete(entry_ids)
    forget_edits(entry_ids)
