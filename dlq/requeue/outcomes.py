"""Recording what became of attempts, and moving their entries to match."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import msgspec
from django.db import transaction

from dlq.actions.selecting import TAKES
from dlq.brokers.base import PERHAPS_TWICE, Result
from dlq.collecting.tracing import attempt_keys
from dlq.models import Action, Attempt, Outcome, Source, State
from triage import sql

_BECOMES = {Outcome.SENT: State.REQUEUED, Outcome.CONFIRMED: State.REQUEUED, Outcome.UNKNOWN: State.UNKNOWN}

# A bounce or a receipt may have come first; those attempts, and so their entries, are left alone.
# A receipt that comes later keeps what was said of the sending.
# Adding 0 to an id keeps the planner on the primary keys: statistics know nothing of a new action.
_SETTLE = f"""
    WITH settled AS (
        UPDATE dlq_attempt a SET
            outcome = %(outcome)s, mark = %(mark)s, finished_at = statement_timestamp(),
            reason = CASE WHEN a.outcome = 'sent' THEN a.reason ELSE %(reason)s END,
            position = coalesce((%(positions)s::jsonb) ->> a.entry_id::text, a.position),
            wave = CASE WHEN %(harmless)s THEN 0 ELSE a.wave END
        WHERE a.entry_id = {sql.any_id("%(ids)s")} AND a.action_id + 0 = %(action)s
            AND a.outcome = ANY(%(before)s)
        RETURNING a.entry_id, a.number
    )
    UPDATE dlq_entry SET
        state = %(state)s, action_id = NULL, held = false, changed_at = clock_timestamp(),
        attempt_count = attempt_count + (action_id IS NOT DISTINCT FROM %(action)s)::int
    WHERE id = ANY(ARRAY(SELECT entry_id FROM settled)) AND state || '' IN ('queued', 'unknown')
        AND (action_id + 0 = %(action)s OR (id, attempt_count) IN (SELECT entry_id, number FROM settled))
"""


def record(action: Action, source_id: int, results: Mapping[int, Result], mark: str = "") -> None:
    """Record results by entry id, inside a transaction."""
    Source(pk=source_id).lock()
    alike: defaultdict[tuple[str, str, bool], dict[int, str]] = defaultdict(dict)
    for entry_id, result in results.items():
        alike[result.outcome, result.reason, result.harmless][entry_id] = result.position
    for (outcome, reason, harmless), positions in alike.items():
        _settle(action, positions, Outcome(outcome), reason, harmless=harmless, mark=mark)
        if reason == PERHAPS_TWICE:  # It must be said even of those whose bounce or receipt came first.
            Attempt.objects.filter(action=action, entry__in=positions).update(reason=reason)


def _settle(
    action: Action,
    positions: Mapping[int, str],
    outcome: Outcome,
    reason: str,
    harmless: bool = False,
    mark: str = "",
) -> None:
    before = [Outcome.SENDING]
    if outcome != Outcome.UNKNOWN:
        before += [Outcome.UNKNOWN, Outcome.SENT] if outcome == Outcome.CONFIRMED else [Outcome.UNKNOWN]
    params = {
        "action": action.pk,
        "ids": sql.id_array(positions),
        "positions": msgspec.json.encode({id_: at for id_, at in positions.items() if at}).decode(),
        "before": before,
        "outcome": outcome,
        "reason": sql.storable(reason, 500),
        "harmless": harmless,
        "mark": mark if outcome == Outcome.UNKNOWN else None,
        # A refusal puts an entry back where the action found it.
        "state": _BECOMES.get(outcome, TAKES[action.kind][0]),
    }
    sql.run(_SETTLE, params)


def rescue(action: Action) -> None:
    """The worker before died between committing these attempts and recording them."""
    lost = Result("unknown", "The worker stopped before it could record the outcome.")
    for batch in action.in_flight or ():
        results = dict.fromkeys(map(int, batch["entries"].split()), lost)
        record(action, batch["source"], results, batch["mark"])
    action.in_flight = None
    action.save(update_fields=["in_flight"])


@transaction.atomic
def confirm(public_ids: Sequence[str]) -> list[str]:
    """Take consumers' receipts, and return those ids that name no attempt."""
    keys = attempt_keys(public_ids)
    wanted = set(keys.values())
    attempts = Attempt.objects.filter(entry__in={entry_id for entry_id, _ in wanted})
    found = {
        (entry, action): source for entry, action, source in attempts.values_list("entry", "action", "source")
    }
    batches: defaultdict[tuple[int, int], dict[int, str]] = defaultdict(dict)
    for entry_id, action_id in wanted & found.keys():
        batches[found[entry_id, action_id], action_id][entry_id] = ""
    for (source_id, action_id), entries in sorted(batches.items()):
        Source(pk=source_id).lock()
        _settle(Action.objects.get(pk=action_id), entries, Outcome.CONFIRMED, "")
    return [public_id for public_id in public_ids if keys.get(public_id) not in found]
