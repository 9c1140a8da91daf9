"""Pausing, resuming and cancelling. The worker notices before its next batch."""

from django.db import transaction
from django.db.models import Max
from django.db.models.functions import Now
from django.shortcuts import get_object_or_404

from dlq.actions.waking import wake_after_commit
from dlq.models import Action
from triage.access import audit
from triage.access.roles import Actor, Role
from triage.problems import Problem

State = Action.State
_RESTING = (State.PAUSED, State.HALTED)


@transaction.atomic
def pause(actor: Actor, action_id: int, reason: str = "") -> Action:
    action = _locked(actor, action_id)
    if action.state == State.PAUSED:
        return action
    return _move(actor, action, "pause", Action.ACTIVE, State.PAUSED, f"Paused by {actor.name}.", reason)


@transaction.atomic
def resume(actor: Actor, action_id: int, reason: str = "") -> Action:
    """The ramp starts again at five, and earlier waves no longer count toward halting."""
    action = _locked(actor, action_id)
    if action.active:
        return action
    # Entries that follow a sent one of their key must still wait out its watch.
    unfinished = action.waves.filter(ended_at=None)
    unfinished.update(**({"sent_at": Now(), "consumed_at": None} if action.stepwise else {"ended_at": Now()}))
    action.first_wave = (action.waves.aggregate(last=Max("number"))["last"] or 0) + 1
    return _move(actor, action, "resume", _RESTING, State.RUNNING, "", reason)


@transaction.atomic
def cancel(actor: Actor, action_id: int, reason: str = "") -> Action:
    """The worker records the batch in hand, then gives the unsent entries back."""
    action = _locked(actor, action_id)
    if action.state == State.CANCELLED:
        return action
    allowed = (*Action.ACTIVE, *_RESTING)
    return _move(actor, action, "cancel", allowed, State.CANCELLED, f"Cancelled by {actor.name}.", reason)


def _locked(actor: Actor, action_id: int) -> Action:
    actor.require(Role.OPERATOR)
    return get_object_or_404(Action.objects.select_for_update(), pk=action_id)


def _move(
    actor: Actor, action: Action, verb: str, allowed: tuple[str, ...], state: str, why: str, note: str
) -> Action:
    if action.state not in allowed:
        raise Problem(f"You cannot {verb} an action that is {action.state}.", code="wrong_state", status=409)
    action.state, action.reason, action.wake_at = state, why, Now()
    action.save(update_fields=["state", "reason", "wake_at", "first_wave"])
    audit.record(actor, verb, f"action {action.pk}", note)
    wake_after_commit(action.pk)
    return action
