"""Applying the step that `decide` has named."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime

from django.db.models import QuerySet
from django.db.models.functions import Now

from dlq.actions import queries, transitions
from dlq.actions.engine import batch, claiming, decide, sending, steps, window
from dlq.actions.engine.batch import Batch
from dlq.actions.engine.connections import BrokerClients
from dlq.actions.engine.decide import Facts
from dlq.actions.engine.facts import after, flows_of
from dlq.actions.engine.lease import Lease
from dlq.actions.engine.steps import Step
from dlq.actions.models import Action, Kind, Wave
from dlq.actions.transitions import Move
from dlq.brokers.base import BrokerError
from dlq.entries import order
from triage.core import amounts

# Then other actions get a turn. A pause and the kill switch are checked for each batch.
_OVERLAP_SECONDS = 1


def apply(
    step: Step, facts: Facts, planned: Action, lease: Lease, connections: BrokerClients
) -> float | None:
    """Apply a step. Return the seconds until there is more to do, or None if no worker is needed."""
    if isinstance(step, steps.Resend):
        repeated = batch.repeat(planned, connections.opened(step.entries[0].source_id), step.entries)
        sending.send(lease, planned, iter([repeated]), connections)
        return 0
    if isinstance(step, steps.Send):
        if not (following := _send(step, facts, planned, lease, connections)):
            return 0
        step = following
    with lease.held() as action:
        # A person, or a receipt, may have come between. Then the facts are loaded again.
        if (action.active, action.first_wave, action.wake_at) != (
            planned.active,
            planned.first_wave,
            planned.wake_at,
        ):
            return 0
        _change_action(step, action)
        if facts.waves or isinstance(step, steps.StartWave):
            _change_wave(step, facts, action)
        if facts.routes and action.active and not isinstance(step, steps.CloseWave):
            Action.objects.filter(pk=action.pk).update(flows=flows_of(facts))
    if isinstance(step, steps.Rest):
        return None
    return step.seconds if isinstance(step, steps.Wait) else 0


def _change_action(step: Step, action: Action) -> None:
    row = Action.objects.filter(pk=action.pk)
    match step:
        case steps.Rescue():
            sending.rescue(action)
        case steps.Claim():
            _claim(action)
        case steps.Release():
            claiming.release_next(action)
        case steps.Wait():
            transitions.move(action, Move.WATCH if step.watching else Move.RUN, step.reason)
        case steps.Halt():
            transitions.halt(action, step.reason)
            row.update(asked_routes=step.ask_about)
        case steps.GoOn():
            transitions.move(action, Move.RESUME)
            row.update(asked_routes=[])
        case steps.PassWave(accept=[_, *_]):
            row.update(accepted_routes=[*action.accepted_routes, *step.accept])
        case steps.Finish():
            transitions.move(action, Move.FINISH, queries.why_nothing_was_sent(action) or step.reason)
            row.update(finished_at=Now(), flows={})
        case steps.Rest():
            _rest(action)


def _claim(action: Action) -> None:
    transitions.move(action, Move.RUN)
    claiming.claim_next(action)
    if not action.sends or action.read < action.total:
        return
    # A wave that began with only the oldest entries knows nothing of the others with their keys.
    for each in queries.waves(action):
        if action.ramp and each.tried:
            Wave.objects.filter(pk=each.wave.pk, sent_at=None).update(sent_at=Now())
        elif not each.wave.sent_at:
            order.line_up(action.pk, action.stepwise)


def _rest(action: Action) -> None:
    """Do without a worker: until the action's time to start or, if it is not active, until somebody asks."""
    wake_at = action.start_at if action.active else None
    if wake_at:
        transitions.move(action, Move.SCHEDULE, f"It starts at {amounts.clock_time(wake_at, seconds=True)}.")
    Action.objects.filter(pk=action.pk).update(wake_at=wake_at)


def _change_wave(step: Step, facts: Facts, action: Action) -> None:
    waves = Wave.objects.filter(action=action)
    unfinished = waves.filter(ended_at=None)
    match step:
        case steps.StartWave():
            _start_wave(step, facts, action)
        case steps.LineUp():
            order.line_up(action.pk, action.stepwise)
        case steps.CloseWave():
            unfinished.update(sent_at=Now())
        case steps.StartWatch():
            consumed_at = datetime.fromtimestamp(time.time(), UTC)
            unfinished.update(consumed_at=consumed_at, watch_seconds=step.seconds, evidence=step.evidence)
        case steps.PassWave():
            unfinished.update(
                passed=True, ended_at=Now(), **({"evidence": step.evidence} if step.evidence else {})
            )
        case steps.Halt() | steps.Finish():
            _end_waves(waves, step.failed_wave, everything=isinstance(step, steps.Finish))


def _start_wave(step: steps.StartWave, facts: Facts, action: Action) -> None:
    # Until all entries are claimed, any key may have another. The second wave then looks again.
    if action.ramp and (step.number == 1 or (step.number == 2 and action.stepwise)):
        action.stepwise = facts.unclaimed or order.has_keys_to_watch(action.pk)
        action.save(update_fields=["stepwise"])
    order.line_up(action.pk, action.stepwise)
    Wave.objects.create(action=action, number=step.number, size=step.size)
    for route in facts.routes.values():
        window.start_wave(route.flow, facts.now)


def _end_waves(waves: QuerySet[Wave], failed: int | None, everything: bool) -> None:
    if failed:
        waves.filter(number=failed).update(passed=False, ended_at=Now())
    if everything:
        waves.filter(ended_at=None).update(ended_at=Now())


def _send(
    step: steps.Send, facts: Facts, action: Action, lease: Lease, connections: BrokerClients
) -> Step | None:
    """Send the batch, and those that may overlap with it. Returns a step to apply afterwards, if any."""
    first = _make(step, facts, action, lease, connections)
    if isinstance(first, Step):
        return first
    if not first.entries:  # The flows now know why, such as the size of the messages.
        return steps.Wait(action.reason, seconds=0.01)
    whole = len(first.entries) == len(step.entries)
    batches = _overlapping(first, facts, action, lease, connections) if step.overlaps else iter([first])
    committed = sending.send(lease, action, batches, connections)
    return steps.CloseWave() if committed and whole and step.closes_wave else None


def _overlapping(
    first: Batch, facts: Facts, action: Action, lease: Lease, connections: BrokerClients
) -> Iterator[Batch]:
    """Send batches, deciding on each next one while the one before it is being sent."""
    until, made = time.monotonic() + _OVERLAP_SECONDS, first
    while True:
        yield made
        if time.monotonic() > until:
            return
        facts = after(facts, made.ids, action, connections)
        if not (isinstance(step := decide.decide(facts), steps.Send) and step.overlaps):
            return
        if (
            isinstance(following := _make(step, facts, action, lease, connections), Step)
            or not following.entries
        ):
            return
        made = following


def _make(
    step: steps.Send, facts: Facts, action: Action, lease: Lease, connections: BrokerClients
) -> Batch | Step:
    facts.bucket = step.bucket
    made = batch.make(action, connections.opened(step.entries[0].source_id), step.entries, facts)
    if action.overwrite_newer or action.kind == Kind.GIVE_BACK:
        return made
    for route in facts.next_routes:
        if route.settings.compacted and (
            obstacle := _leave_superseded(made, route.flow.destination, lease, connections)
        ):
            return obstacle
    return made


def _leave_superseded(made: Batch, topic: str, lease: Lease, connections: BrokerClients) -> Step | None:
    """Take out of the batch what would replace newer records. Returns a step if that cannot be told yet."""
    connections.keys.update(
        each.message.key for each in made.messages.values() if each.message.key is not None
    )
    try:
        latest = made.connection.monitor.latest(topic, connections.keys)
    except BrokerError as error:
        return steps.Halt(f"{topic} is compacted, and cannot be read to check for newer records. {error}")
    if latest is None:
        return steps.Wait(f"Reading the compacted topic {topic}, to check for newer records.", seconds=0.01)
    if ids := batch.superseded(made, topic, latest):
        with lease.held() as action:
            claiming.leave_superseded(action, sorted(ids))
        made.leave_out(ids)
    return None
