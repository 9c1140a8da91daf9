"""One step of an action that has claimed its entries: start a wave, send a batch, watch, halt or finish."""

import sys
import time
from collections.abc import Iterator, Sequence

import msgspec
from django.utils import timezone

from dlq import switches
from dlq.actions import progress, states
from dlq.actions.lease import Lease
from dlq.actions.progress import WaveProgress
from dlq.brokers import adapter
from dlq.models import Action, Entry, Kind, Source, Wave
from dlq.requeue import batch, queue, sending, watch, waves
from dlq.requeue.batch import Batch
from dlq.requeue.queue import Queued
from dlq.requeue.turn import Turn
from triage.problems import Problem
from triage.resilience import Bucket

_POLL = 0.5
_LOOK_AHEAD = 100
# Then other actions and sources get a turn. A pause and the kill switch are checked for each batch.
_STREAM_SECONDS = 1


def step(lease: Lease, action: Action, turn: Turn) -> float:
    """Returns the seconds until there is more to do."""
    ramp = _ramp(action)
    if queue.is_empty(action):
        with lease.held() as action:
            states.finish(action)
        return 0
    if failure := _failure(action, ramp):
        return _halt(lease, action, *failure)
    if not ramp or ramp[-1].wave.ended_at:
        with lease.held() as held:
            if held.first_wave == action.first_wave:
                waves.start(held, ramp[-1].wave.number + 1 if ramp else action.first_wave)
        return 0
    if ramp[-1].wave.sent_at:
        return _watch(lease, action, ramp[-1])
    try:
        return _send(lease, action, ramp[-1], turn)
    except Problem as problem:  # such as credentials that cannot be read
        return _halt(lease, action, str(problem))


def _ramp(action: Action) -> list[WaveProgress]:
    """A wave from before a resume counts only if its watch was carried over."""
    recent = progress.waves(action, max(1, action.first_wave - 1))
    return [each for each in recent if each.wave.number >= action.first_wave or not each.wave.ended_at]


def _failure(action: Action, ramp: list[WaveProgress]) -> tuple[str, Wave] | None:
    return next(((why, each.wave) for each in ramp if (why := waves.failure(action, each))), None)


def _halt(lease: Lease, action: Action, reason: str, failed: Wave | None = None) -> float:
    with lease.held() as held:
        if held.first_wave == action.first_wave:  # or else a person has resumed it meanwhile
            states.halt(held, reason)
            if failed:
                Wave.objects.filter(pk=failed.pk).update(passed=False, ended_at=timezone.now())
    return 0


def _wait(lease: Lease, state: Action.State, reason: str) -> float:
    with lease.held() as action:
        states.show(action, state, reason)
    return _POLL


def _watch(lease: Lease, action: Action, current: WaveProgress) -> float:
    wave = current.wave
    if reason := watch.waiting_for(current) if action.ramp else "":
        if watch.overdue(wave):
            return _halt(lease, action, f"The watch could not finish in time. {reason}")
        return _wait(lease, Action.State.WATCHING, reason)
    # The watch may have ended because the last bounces were stored just now, so count once more.
    if failure := waves.failure(action, progress.waves(action, wave.number)[0]):
        return _halt(lease, action, failure, wave)
    Wave.objects.filter(pk=wave.pk, ended_at=None).update(passed=True, ended_at=timezone.now())
    return 0


def _send(lease: Lease, action: Action, current: WaveProgress, turn: Turn) -> float:
    wave = current.wave
    room = sys.maxsize if wave.size is None else wave.size - current.tried
    stopped = switches.stopped_among(action.source_ids)
    first = [] if stopped == action.source_ids else queue.head(action, 1, stopped)
    if room > 0 and not first and stopped:
        return _wait(lease, Action.State.RUNNING, "The kill switch is on. Sending goes on when it is lifted.")
    if room <= 0 or not first:
        return _close(wave) if current.tried else _nothing_can_go(lease, action)
    source = Source.objects.get(pk=first[0].source_id)
    if action.kind == Kind.GIVE_BACK and source.still_collected:
        return _wait(lease, Action.State.RUNNING, f"Waiting for the collector of {source.name} to stop.")
    if wave.size or action.rate or _is_first(action, wave):
        return _send_one_batch(lease, action, wave, source, room, turn)
    sending.send(lease, action, _stream(action, wave, source), turn)
    return 0


def _is_first(action: Action, wave: Wave) -> bool:
    return action.ramp and wave.number == action.first_wave


def _stream(action: Action, wave: Wave, source: Source) -> Iterator[Batch]:
    """Batches at full speed. Each is asked for, and bounces are counted, while the one before it is being sent."""
    until = time.monotonic() + _STREAM_SECONDS
    in_flight: list[int] = []
    while head := _head(action, source, in_flight):
        made = batch.make(action, source, wave, queue.first_of_each_key(head)[: _batch_size(source)])
        yield made
        in_flight = made.ids
        if time.monotonic() > until or (action.ramp and _failure(action, _ramp(action))):
            return


def _send_one_batch(lease: Lease, action: Action, wave: Wave, source: Source, room: int, turn: Turn) -> float:
    head = _head(action, source)
    firsts = queue.first_of_each_key(head)
    entries = firsts[: min(room, _batch_size(source))]
    if action.rate and not (entries := entries[: _take_tokens(action, action.rate, len(entries))]):
        return max(0.02, (1 - action.bucket["tokens"]) / action.rate)
    if not entries:
        return 0
    made = batch.make(action, source, wave, entries)
    sending.send(lease, action, iter([made]), turn)
    if made.committed and _is_first(action, wave) and len(made.entries) == len(firsts) < len(head):
        return _close(wave)  # the first wave never carries two entries of one key
    return 0


def _head(action: Action, source: Source, but: Sequence[int] = ()) -> list[Queued]:
    others = [source_id for source_id in action.source_ids if source_id != source.pk]
    return queue.head(action, max(_batch_size(source), _LOOK_AHEAD), others, but)


def _batch_size(source: Source) -> int:
    return adapter(source.scheme).batch_size


def _take_tokens(action: Action, rate: float, wanted: int) -> int:
    """The bucket is saved with the batch, so the rate holds whichever worker sends the next one."""
    bucket = msgspec.convert(action.bucket, Bucket)
    taken = bucket.take(wanted, rate, capacity=1 + rate / 10, now=time.time())
    action.bucket = msgspec.to_builtins(bucket)
    return taken


def _close(wave: Wave) -> float:
    Wave.objects.filter(pk=wave.pk).update(sent_at=timezone.now())
    return 0


def _nothing_can_go(lease: Lease, action: Action) -> float:
    """All that is left is held behind earlier entries with the same keys."""
    blockers = queue.blocked(queue.first_held(action), action.pk).values()
    blocker = Entry.objects.select_related("action").filter(id__in=blockers).first()
    if blocker is None:
        queue.line_up(action)
        return 0
    reason = f"Entries are held behind entry {blocker.pk}, which has their key."
    if blocker.action and blocker.action.active:
        return _wait(lease, Action.State.RUNNING, f"{reason} It waits in action {blocker.action_id}.")
    return _halt(lease, action, f"{reason} Requeue, settle or skip that entry, then resume.")
