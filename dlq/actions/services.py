"""Starting, approving, pausing, resuming, cancelling and undoing actions. Each is a row that a worker carries out."""

import hashlib
import json
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.db.models import Exists, Max, OuterRef, Q, Value
from django.db.models.functions import Now, Replace
from django.shortcuts import get_object_or_404
from django.utils import timezone

from dlq.actions import approval, attempts, computed, queries, transitions
from dlq.actions.engine import claiming
from dlq.actions.models import Action, Attempt, Item, Kind, Selection
from dlq.actions.request import ActionRequest
from dlq.actions.selection import freeze, select
from dlq.actions.transitions import Move
from dlq.actions.waking import wake_after_commit, wake_resting
from dlq.entries import order
from dlq.entries import queries as entry_queries
from dlq.entries.models import State
from dlq.sources import queries as source_queries
from triage.access import audit
from triage.access.roles import Actor, Role
from triage.access.scope import EVERYTHING
from triage.core import amounts, sql
from triage.core.problems import Problem, invalid


def start(actor: Actor, request: ActionRequest, idempotency_key: str | None = None) -> Action:
    """Start an action. A repeat under the same key returns the first one."""
    request.check(actor)
    if idempotency_key and len(idempotency_key) > 200:
        raise Problem("Idempotency-Key: use at most 200 characters.", field="Idempotency-Key")
    asker = (
        actor.name if actor.role else f"{actor.name} {sorted(actor.teams)}"
    )  # Two teams' tokens can share a name.
    key = sql.storable(f"{asker} {idempotency_key}", 800) if idempotency_key else None
    digest = hashlib.sha256(
        json.dumps(request.model_dump(), sort_keys=True, default=str).encode()
    ).hexdigest()
    if repeated := _repeated(key, digest):
        return repeated
    request.check_start()
    selection = select(actor, request)
    computed.finish(actor, selection)
    with transaction.atomic():
        if key:
            sql.lock(f"idempotency {key}")
        return _repeated(key, digest) or create(
            actor, request, selection, idempotency_key=key, request_digest=digest
        )


def _repeated(key: str | None, digest: str) -> Action | None:
    action = Action.objects.filter(idempotency_key=key).first() if key else None
    if action and action.request_digest != digest:
        detail = f"This idempotency key already started action {action.pk}, with another request."
        raise Problem(detail, code="idempotency_key_reused")
    return action


def create(
    actor: Actor, request: ActionRequest, selection: Selection, automatic: bool = False, **columns: object
) -> Action:
    """Write an action, which waits for approval if a team asks for that. Call this inside a transaction."""
    why: dict[approval.Part, str] = {}
    if not automatic:  # An admin has allowed automatic retries, by marking the source idempotent.
        sql.lock(f"actions of {actor.person}")  # or two at once could each seem small enough
        why = approval.reasons(actor, selection)
    action = Action.objects.create(
        kind=request.action,
        actor=actor.name,
        person=actor.person,
        automatic=automatic,
        state=Action.State.AWAITING_APPROVAL if why else Action.State.PENDING,
        reason=" ".join(why.values()),
        needs_approval=bool(why),
        start_at=request.start_at,
        source_ids=selection.source_ids,
        source_counts=selection.source_counts,
        note=(request.note or "").strip(),
        description=selection.description,
        selection_id=selection.pk,
        total=selection.count,
        first_failed_at=selection.first_failed_at,
        last_failed_at=selection.last_failed_at,
        left_out=selection.left_out,
        # Nothing consumes a paused dead-letter queue, so there is nothing to watch for.
        ramp=request.ramp and request.action != Kind.GIVE_BACK,
        rate=request.rate,
        to=selection.to,
        edit=selection.edit,
        overwrite_newer=request.overwrite_newer,
        wake_at=Now(),
        woken_at=Now(),
        **columns,
    )
    details = {
        "entries": action.total,
        "selection": action.description,
        "to": action.to,
        "edited": bool(action.edit),
    }
    _audit(actor, action, action.kind, action.note, **details)
    approval.ask_teams(action, why)
    wake_after_commit(action.pk)
    return action


def claim_now(action: Action) -> None:
    """Take a new action's entries in the transaction that made it, without waiting for a worker."""
    while action.active and action.read < action.total:
        claiming.claim_next(action)


@transaction.atomic
def approve(actor: Actor, action_id: int, note: str = "", *, override: bool = False) -> Action:
    """Let an action start. With `override`, an admin may do so for their own, and the teams are told why."""
    action = _locked(actor, action_id, Role.ADMIN if override else Role.OPERATOR)
    if action.state != Action.State.AWAITING_APPROVAL:
        detail = f"This action is not awaiting approval: it is {action.state}."
        raise Problem(detail, code="wrong_state", status=409)
    if override and not note.strip():
        raise invalid("note", "say why this cannot wait for a second person. The team is told.")
    if not override and actor.person == action.person:
        detail = "You asked for this action, so someone else must approve it. In an emergency, an admin can override."
        raise Problem(detail, code="own_action", status=403)
    _steer(actor, action, Move.APPROVE, "", note, **({"override": True} if override else {}))
    action.approved_by, action.approved_at = actor.name, timezone.now()
    action.override_reason = note.strip() if override else ""
    action.save(update_fields=["approved_by", "approved_at", "override_reason"])
    approval.tell_of_approval(action)
    return action


@transaction.atomic
def pause(actor: Actor, action_id: int, note: str = "") -> Action:
    """Pause an action. Its worker notices before the next batch."""
    action = _locked(actor, action_id)
    if action.state != Action.State.PAUSED:
        _steer(actor, action, Move.PAUSE, f"Paused by {_in_words(actor)}.", note)
    return action


@transaction.atomic
def resume(actor: Actor, action_id: int, note: str = "") -> Action:
    """Resume an action. The ramp starts again at five, and earlier waves no longer count toward halting.

    If it halted because it cannot see failures somewhere, this is the person's word to go on all the same.
    """
    action = _locked(actor, action_id)
    if action.active:
        return action
    _steer(actor, action, Move.RESUME, "", note)
    unfinished = action.waves.filter(ended_at=None)
    # The last wave must still be watched, and so must one whose keys have entries waiting behind it.
    if (action.stepwise or action.in_flight or order.is_empty(action.pk)) and not action.asked_routes:
        unfinished.update(sent_at=Now(), consumed_at=None)
    else:
        unfinished.update(ended_at=Now())
    action.flows = action.flows if unfinished.exists() else {}
    action.accepted_routes, action.asked_routes = [*action.accepted_routes, *action.asked_routes], []
    action.first_wave = (action.waves.aggregate(last=Max("number"))["last"] or 0) + 1
    action.save(update_fields=["flows", "accepted_routes", "asked_routes", "first_wave"])
    return action


@transaction.atomic
def cancel(actor: Actor, action_id: int, note: str = "") -> Action:
    """Cancel an action. Its worker records the batch in hand, then gives the unsent entries back."""
    action = _locked(actor, action_id)
    if action.state != Action.State.CANCELLED:
        _steer(actor, action, Move.CANCEL, f"Cancelled by {_in_words(actor)}.", note)
    return action


@transaction.atomic
def undo(actor: Actor, action_id: int) -> Action:
    """Start an action that gives the entries of one skip the state that they had. It takes no other skip's."""
    skip = _locked(actor, action_id)
    if skip.kind != Kind.SKIP:
        raise Problem("Only a skip can be undone.", code="wrong_state", status=409)
    if not skip.finished_at:
        raise Problem("The skip is still running. Undo it in a moment.", code="wrong_state", status=409)
    key = f"undo {skip.pk}"
    if earlier := Action.objects.filter(idempotency_key=key).exclude(state=Action.State.CANCELLED).first():
        raise Problem(f"Action {earlier.pk} has undone this skip already.", code="wrong_state", status=409)
    Action.objects.filter(idempotency_key=key).update(idempotency_key=None)
    request = ActionRequest(action=Kind.REOPEN, note=f"Undo of action {skip.pk}.")
    reopened = Item.objects.filter(entry=OuterRef("id"), action__kind=Kind.REOPEN, action__gt=skip.pk)
    selection = freeze(
        entry_queries.entries(EVERYTHING).filter(items__action=skip),
        request,
        f"the entries that action {skip.pk} skipped",
        also_leave_out={"It was reopened since, and skipped again by another action.": Q(Exists(reopened))},
    )
    if not selection.count:
        detail = (
            "There is nothing to undo: every entry of this skip has been reopened, erased or removed since."
        )
        raise Problem(detail, code="wrong_state", status=409)
    return create(actor, request, selection, idempotency_key=key)


def record_receipts(actor: Actor, public_ids: Sequence[str], **signal: Any) -> list[str]:
    """Confirm the attempts that consumers say they have handled, and return the ids that name none of the actor's."""
    actor.require_somewhere(Role.INGEST)
    keys = attempts.keys_of(public_ids)
    with transaction.atomic():
        found = attempts.record_receipts(actor.scope_as(Role.INGEST), set(keys.values()))
    asking = Action.objects.filter(id__in={action_id for _, action_id in found}).exclude(asked_routes=[])
    wake_resting(list(asking.values_list("id", flat=True)))
    return [public_id for public_id in public_ids if keys.get(public_id) not in found]


def doubt_restored_entries(actor: Actor, restored_at: datetime, **signal: Any) -> int:
    """Mark as unknown a part of what is unsent in a restored copy, and return how many entries are left.

    The original may have sent them after the backup.
    """
    reason = "The database was restored from a backup, and the original may have gone on with this action."
    marking = None
    for action in Action.objects.select_for_update().filter(finished_at=None).order_by("id"):
        if action.kind != Kind.MARK_UNKNOWN:
            transitions.move(action, Move.CANCEL if action.sends else Move.PAUSE, reason)
            Action.objects.filter(pk=action.pk).update(wake_at=Now())
        elif action.active and action.read < action.total:
            marking = action
    # Entries can be imported or reopened meanwhile, so this ends only when a fresh look finds none.
    while marking := marking or _start_marking(actor, restored_at):
        claiming.claim_next(marking)
        if marking.read < marking.total:
            return marking.total - marking.read
        marking = None
    return 0


def _start_marking(actor: Actor, restored_at: datetime) -> Action | None:
    note = (
        f"This database was restored from a backup (noticed {amounts.clock_time(restored_at, year=True)}). "
        "The original may have sent this entry after the backup was made."
    )
    request = ActionRequest(action=Kind.MARK_UNKNOWN, note=note)
    unsent = entry_queries.entries(EVERYTHING).filter(state__in=[State.OPEN, State.QUEUED])
    selection = freeze(unsent, request, "all that was open or queued in the backup")
    return create(actor, request, selection) if selection.count else None


def mark_judged(action: Action) -> None:
    """Note that a breaker has counted this automatic action's outcomes."""
    Action.objects.filter(pk=action.pk).update(judged=True)


def delete_selections(frozen_before: datetime) -> None:
    """Delete the old selections that no action needs any more."""
    # Settling an unknown outcome still needs to know where its action sent.
    recent = Q(finished_at=None) | Q(finished_at__gt=timezone.now() - timedelta(hours=1))
    in_use = Action.objects.filter(recent, selection__isnull=False).values("selection")
    Selection.objects.filter(frozen_at__lt=frozen_before).exclude(id__in=in_use).only("id").delete()


def forget_entries(entry_ids: Sequence[int]) -> None:
    """Delete the record of what was done to entries that are being deleted."""
    claiming.forget_edits(entry_ids)
    Attempt.objects.filter(entry__among=entry_ids).delete()
    Item.objects.filter(entry__among=entry_ids).delete()


def _locked(actor: Actor, action_id: int, role: Role = Role.OPERATOR) -> Action:
    actor.require_somewhere(role)
    action = get_object_or_404(queries.actions(actor.scope).select_for_update(), pk=action_id)
    if not queries.may_steer(actor, action, role):
        raise PermissionDenied(f"This needs the {role} role in every team whose entries the action has.")
    return action


def _steer(actor: Actor, action: Action, move: Move, reason: str, note: str, **details: object) -> None:
    if not transitions.move(action, move, reason):
        state = action.get_state_display().lower()
        raise Problem(f"You cannot {move} an action that is {state}.", code="wrong_state", status=409)
    Action.objects.filter(pk=action.pk).update(wake_at=Now())
    _audit(actor, action, move.value, note, **details)
    wake_after_commit(action.pk)


def _in_words(actor: Actor) -> str:
    """Name the actor in a reason. Reasons are masked, and "token:NAME" would be taken for a secret."""
    kind, _, name = actor.name.partition(":")
    return f"{name} (an API token)" if kind == "token" and name else actor.name


def _audit(actor: Actor, action: Action, verb: str, note: str, **details: Any) -> None:
    owners = (
        source_queries.sources(EVERYTHING).filter(id__in=action.source_ids).values_list("team_id", flat=True)
    )
    audit.record(actor, verb, f"action {action.pk}", note, team_ids=owners, **details)


def retitle(old: str, new: str, **_: object) -> None:
    """Replace a group's title in the descriptions of actions, which quote it."""
    quoting = Action.objects.filter(description__contains=f"“{old}”")
    quoting.update(description=Replace("description", Value(f"“{old}”"), Value(f"“{new}”")))
