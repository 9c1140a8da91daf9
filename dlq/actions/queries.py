"""Reads of actions, their attempts and their progress. An action's counts always add up to its total."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime

import msgspec
from django.db.models import Exists, OuterRef, Q, QuerySet, Sum

from dlq.actions.models import Action, Attempt, AttemptCount, Item, Kind, Outcome, Wave
from dlq.brokers.base import PERHAPS_TWICE
from dlq.entries import queries as entry_queries
from dlq.entries.models import Entry
from dlq.payloads.edit import Edit
from triage.access.roles import Actor, Role
from triage.access.scope import EVERYTHING, Scope
from triage.core import sql
from triage.errors import active_rules


@dataclass
class WaveProgress:
    wave: Wave
    counts: Counter[str]

    @property
    def tried(self) -> int:
        return self.counts.total()


def actions(scope: Scope) -> QuerySet[Action]:
    """Return the actions whose entries all belong to sources in the scope. An empty one is the installation's."""
    if scope.source_ids is None:
        return Action.objects.all()
    return Action.objects.filter(source_ids__contained_by=list(scope.source_ids), source_ids__len__gt=0)


def shared_with_others(scope: Scope) -> QuerySet[Action]:
    """Return the actions that have entries both inside and outside the scope. Show nothing of them but their ids."""
    if scope.source_ids is None:
        return Action.objects.none()
    own = list(scope.source_ids)
    return Action.objects.filter(source_ids__overlap=own).exclude(source_ids__contained_by=own)


def may_steer(actor: Actor, action: Action, role: Role = Role.OPERATOR) -> bool:
    """Say whether the actor has this role over every source of an action that they can see."""
    return actor.has_somewhere(role) and all(map(actor.scope_as(role).has_source, action.source_ids))


def unfinished(scope: Scope) -> QuerySet[Action]:
    return actions(scope).filter(finished_at=None)


def touching(scope: Scope, entry_ids: Sequence[int]) -> QuerySet[Action]:
    """Return the actions that sent, changed or annotated any of these entries."""
    sent = Attempt.objects.filter(entry__among=entry_ids, action=OuterRef("pk"))
    changed = Item.objects.filter(entry__among=entry_ids, action=OuterRef("pk"))
    return actions(scope).filter(Q(Exists(sent)) | Q(Exists(changed)))


def attempts(scope: Scope) -> QuerySet[Attempt]:
    return Attempt.objects.filter(scope.of_sources())


def latest_attempts(scope: Scope) -> QuerySet[Attempt]:
    """Return each entry's latest attempt."""
    later = Attempt.objects.filter(entry=OuterRef("entry"), started_at__gt=OuterRef("started_at"))
    return attempts(scope).filter(~Exists(later))


def items(scope: Scope) -> QuerySet[Item]:
    return Item.objects.filter(scope.of_sources("entry__source_id"))


def attempt_counts(scope: Scope) -> QuerySet[AttemptCount]:
    return AttemptCount.objects.filter(scope.of_sources())


def attempts_by_outcome(scope: Scope) -> dict[str, int]:
    """Count all attempts ever made by their present outcome, including those that retention has removed."""
    rows = attempt_counts(scope).values_list("outcome").annotate(Sum("count"))
    return dict.fromkeys(Outcome.values, 0) | dict(rows)


def given_back(source_id: int, since: datetime) -> int:
    """Count the messages that actions begun after a time have put, or may have put, into the source's own queue."""
    actions = Action.objects.filter(kind=Kind.GIVE_BACK, created_at__gte=since).values("pk")
    rows = AttemptCount.objects.filter(action_id__in=actions, source_id=source_id).exclude(
        outcome=Outcome.REFUSED
    )
    return rows.aggregate(total=Sum("count"))["total"] or 0


def counts(action: Action) -> dict[str, int]:
    return counts_of([action])[action.pk]


def counts_of(actions: Sequence[Action]) -> dict[int, dict[str, int]]:
    """Count each action's entries by outcome.

    Beside the outcomes and `waiting`: `done` for actions that send nothing, `left_out` for entries that
    changed after the preview, and `cancelled`."""
    outcomes: defaultdict[int, Counter[str]] = defaultdict(Counter)
    if sending := [action.pk for action in actions if action.sends]:
        rows = AttemptCount.objects.filter(action_id__among=sending)
        for action_id, outcome, count in rows.values_list("action_id", "outcome").annotate(Sum("count")):
            outcomes[action_id][outcome] = count
    return {action.pk: _complete(action, outcomes[action.pk]) for action in actions}


def _complete(action: Action, outcomes: Counter[str]) -> dict[str, int]:
    found = {"waiting": 0, **{outcome: outcomes[outcome] for outcome in Outcome.values}}
    found |= {
        "done": 0 if action.sends else action.taken,
        "left_out": action.read - action.taken,
        "cancelled": 0,
    }
    rest = {Action.State.DONE: "left_out", Action.State.CANCELLED: "cancelled"}.get(
        Action.State(action.state)
    )
    found[rest or "waiting"] += action.total - sum(found.values())
    return found


def why_nothing_was_sent(action: Action) -> str:
    """Explain why no message left. Empty if one did, or if none was meant to."""
    if not action.sends or any(map(counts(action).get, set(Outcome.values) - {Outcome.REFUSED})):
        return ""
    reasons = [reason for _, reason, _, _ in troubles(action, 1)] or list(action.left_out)[-1:]
    return f"Nothing was sent. {reasons[0] if reasons else 'No entry could be taken.'}"


def waves(action: Action, first: int = 1) -> list[WaveProgress]:
    outcomes: defaultdict[int, Counter[str]] = defaultdict(Counter)
    rows = AttemptCount.objects.filter(action_id=action.pk, wave__gte=first)
    for number, outcome, count in rows.values_list("wave", "outcome").annotate(Sum("count")):
        outcomes[number][outcome] = count
    found = Wave.objects.filter(action=action, number__gte=first).order_by("number")
    return [WaveProgress(wave, outcomes[wave.number]) for wave in found]


def strays(action: Action) -> int:
    """Count the dead letters that an action caused and that rejoined no entry."""
    return sum(action.waves.values_list("strays", flat=True))


def edit_in_words(action: Action) -> list[str]:
    """Return what the action changes in each body, masked."""
    if not action.edit:
        return []
    edit, masker = msgspec.json.decode(action.edit, type=Edit), active_rules.masker()
    if edit.body is not None:
        return ["Replace the whole body"]
    if edit.jq:
        subject = "body, headers and key" if edit.whole_message else "body"
        allowed = ", allowed to reveal masked values" if edit.reveal else ""
        return [f"Run jq on the {subject}{allowed}:", *masker.text(edit.jq).splitlines()]
    lines = [f"Set {path} to {masker.field(path, value)}" for path, value in edit.set.items()]
    return [masker.text(line)[:500] for line in (*lines, *(f"Remove {path}" for path in edit.remove))]


def held(action: Action) -> QuerySet[Entry]:
    """Return entries that wait for an earlier one with their key."""
    return entry_queries.entries(EVERYTHING).filter(action=action, held=True).order_by("failed_at", "id")


def troubles(action: Action, limit: int = 10) -> list[tuple[str, str, bool | None, int]]:
    """Return the commonest (outcome, reason, same error, count) among a sample of attempts that went wrong."""
    bad = Q(outcome__in=[Outcome.BOUNCED, Outcome.REFUSED, Outcome.UNKNOWN]) | Q(reason=PERHAPS_TWICE)
    sample = action.attempts.filter(bad).values_list("outcome", "reason", "same_error")[:10_000]
    return [(*trouble, count) for trouble, count in Counter(sample).most_common(limit)]


def sent_to_positions(source_id: int, positions: list[str]) -> dict[tuple[str, str], tuple[int, int]]:
    """Return the (entry id, action id) of the latest attempt that arrived at each (destination, position)."""
    # `+ 0` keeps the planner on the index of positions.
    query = """
        SELECT destination, position, entry_id, action_id FROM dlq_attempt
        WHERE position = ANY(%b) AND source_id + 0 = %s ORDER BY started_at
    """
    found = sql.binary_rows(query, [positions, source_id]) if positions else []
    return {(destination, position): (entry, action) for destination, position, entry, action in found}


def sent_with_bodies(
    source_id: int, hashes: Collection[bytes], since: datetime
) -> list[tuple[bytes, int, int]]:
    """Return the body hash, entry id and action id of the attempts that may still bounce, oldest first."""
    found = Attempt.objects.filter(
        body_hash__in=hashes,
        source=source_id,
        started_at__gt=since,
        outcome__in=(Outcome.SENDING, Outcome.SENT, Outcome.UNKNOWN),
    ).order_by("started_at")
    rows = found.values_list("body_hash", "entry", "action")
    return [(bytes(body_hash or b""), entry_id, action_id) for body_hash, entry_id, action_id in rows]


def latest_by_identity(identities: Collection[bytes]) -> dict[tuple[bytes, str], tuple[int, int, datetime]]:
    """Return, by a message's identity and origin, the entry, action and time of an attempt that may still bounce."""
    query = f"""
        SELECT n.identity, (SELECT origin FROM {entry_queries.ENTRIES} e WHERE id = a.entry_id),
               a.entry_id, a.action_id, a.started_at
        FROM unnest(%s::bytea[]) n (identity),
        LATERAL (SELECT entry_id FROM {entry_queries.REVISIONS} r WHERE r.identity = n.identity LIMIT 100) r,
        LATERAL (SELECT * FROM dlq_attempt a WHERE a.entry_id = r.entry_id ORDER BY started_at DESC LIMIT 1) a
        WHERE a.outcome IN ('sending', 'sent', 'confirmed', 'unknown') ORDER BY a.started_at
    """
    found = sql.binary_rows(query, [sql.bytes_array(identities)]) if identities else []
    return {(identity, origin): (entry, action, at) for identity, origin, entry, action, at in found}


def unexplained_bounces(first: int, last: int) -> set[int]:
    """Return the entries that bounced without a cause, in the waves of the `AttemptCount`s with ids in a range.

    Each bounce adds a row to its wave's counter, and folding gives that row a higher id again.
    """
    query = f"""
        SELECT e.id FROM (
            SELECT DISTINCT action_id, wave FROM dlq_attemptcount WHERE id BETWEEN %s AND %s AND outcome = 'bounced'
        ) w JOIN dlq_attempt a USING (action_id, wave) JOIN {entry_queries.ENTRIES} e ON e.id = a.entry_id
        WHERE a.outcome = 'bounced' AND NOT e.explained
    """
    return {entry_id for (entry_id,) in sql.rows(query, [first, last])}
