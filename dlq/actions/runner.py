"""Carrying out an action, one short step after another. All that a step needs to know is in PostgreSQL."""

import threading
import time
from contextlib import closing, suppress
from datetime import timedelta

from django.db.models.functions import Now

from dlq.actions import states, taking
from dlq.actions.lease import Lease, LeaseLost
from dlq.actions.waking import waiting, wake_now
from dlq.models import Action
from dlq.requeue import outcomes, steps
from dlq.requeue.turn import Turn
from triage.models import Heartbeat
from triage.problems import DATABASE_DOWN

shutting_down = threading.Event()

_TURN_SECONDS = 1
_LONGEST_NAP = 0.5  # how soon a waiting action notices a pause, a cancel or a halt


def advance(action_id: int) -> None:
    """Work on an action until it needs no worker, or until another action needs this one."""
    lease = Lease(action_id)
    if not lease.acquire():
        return
    with suppress(LeaseLost), closing(Turn()) as turn:
        try:
            _work(lease, turn)
        except (LeaseLost, *DATABASE_DOWN):
            raise
        except Exception as error:
            with lease.held() as action:
                states.halt(
                    action, f"The worker failed with {type(error).__name__}; its log has the details."
                )
            raise
    # After a failure the lease is left to run out, which paces the next try.
    lease.release()
    if waiting().filter(pk=action_id).exists():
        wake_now(action_id)


def _work(lease: Lease, turn: Turn) -> None:
    turn_ends = time.monotonic() + _TURN_SECONDS
    while (wait := step(lease, turn)) is not None:
        turn.close_idle()
        if shutting_down.wait(min(wait, _LONGEST_NAP)):
            return
        if time.monotonic() > turn_ends:
            Heartbeat.beat("worker")
            if _others_wait():
                return
            turn_ends = time.monotonic() + _TURN_SECONDS


def _others_wait() -> bool:
    """An action that has waited this long has found no free thread."""
    return waiting().filter(wake_at__lt=Now() - timedelta(seconds=0.5)).exists()


def step(lease: Lease, turn: Turn) -> float | None:
    """Do the next thing. Returns the seconds until there is more to do, or None if no worker is needed."""
    with lease.held() as action:
        if action.in_flight:
            outcomes.rescue(action)
        elif action.state == Action.State.CANCELLED and not action.finished_at:
            if not taking.release_chunk(action):
                states.finish(action)
        elif not action.active:
            states.rest(action)
            return None
        elif action.read < action.total:
            states.show(action, Action.State.RUNNING)
            taking.take_chunk(action)
            return 0
        elif not action.sends:
            states.finish(action)
    return steps.step(lease, action, turn) if action.active else 0
