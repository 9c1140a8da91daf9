"""The changes of state that a worker makes. Call them while holding the action's row."""

from django.db.models.functions import Now

from dlq.models import Action


def show(action: Action, state: Action.State, reason: str = "") -> None:
    """Say what it is doing, unless a person has paused or cancelled it meanwhile."""
    if action.active and (action.state, action.reason) != (state, reason):
        action.state, action.reason = state, reason
        action.save(update_fields=["state", "reason"])


def halt(action: Action, reason: str) -> None:
    """Nobody would come to resume a policy's action, so that gives its entries back instead."""
    show(action, Action.State.CANCELLED if action.automatic else Action.State.HALTED, reason)


def rest(action: Action) -> None:
    Action.objects.filter(pk=action.pk).update(wake_at=None)


def finish(action: Action) -> None:
    if action.state != Action.State.CANCELLED:
        action.state, action.reason = Action.State.DONE, ""
    action.finished_at, action.wake_at, action.edit = Now(), None, None
    action.save(update_fields=["state", "reason", "finished_at", "wake_at", "edit"])
    action.waves.filter(ended_at=None).update(ended_at=Now())
