"""One step of an action that has claimed its entries: start a wave, send a batch, watch, halt or finish."""

import time

import msgspec
from django.utils import timezone

from dlq import switches
from dlq.actions import progress, states
from dlq.actions.lease import Lease
from dlq.actions.progress import WaveProgress
from dlq.brokers import adapter
from dlq.models import Action, Entry, Kind, Source, Wave
from dlq.requeue import batch, queue, watch, waves
from dlq.requeue.senders import Senders
from triage.resilience import Bucket

_POLL = 0.5
_LOOK_AHEAD = 500


def step(lease: Lease, action: Action, senders: Senders) -> float:
    """Returns the seconds until there is more to do."""
    ramp = progress.waves(action, action.first_wave)
    current = ramp[-1] if ramp and not ramp[-1].wave.ended_at else None
    if queue.is_empty(action):
        with lease.held() as action:
            states.finish(action)
        return 0
    for each in ramp:
        if failure := waves.failure(action, each):
            return _halt(lease, each.wave, failure)
    if current is None:
        with lease.held() as held:
            if held.first_wave == action.first_wave:
                waves.start(held, action.first_wave + len(ramp))
        return 0
    return _watch(lease, action, current) if current.wave.sent_at else _send(lease, action, current, senders)


def _halt(lease: Lease, wave: Wave, reason: str) -> float:
    with lease.held() as action:
        if wave.number >= action.first_wave:  # or else a person has resumed it meanwhile
            Wave.objects.filter(pk=wave.pk).update(passed=False, ended_at=timezone.now())
            states.halt(action, reason)
    return 0


def _wait(lease: Lease, state: Action.State, reason: str) -> float:
    with lease.held() as action:
        states.show(action, state, reason)
    return _POLL


def _watch(lease: Lease, action: Action, current: WaveProgress) -> float:
    wave = current.wave
    if reason := watch.waiting_for(current) if action.ramp else "":
        if watch.overdue(wave):
            return _halt(lease, wave, f"The watch could not finish in time. {reason}")
        return _wait(lease, Action.State.WATCHING, reason)
    # The watch may have ended because the last bounces were stored just now, so count once more.
    if failure := waves.failure(action, progress.waves(action, wave.number)[0]):
        return _halt(lease, wave, failure)
    Wave.objects.filter(pk=wave.pk, ended_at=None).update(passed=True, ended_at=timezone.now())
    return 0


def _send(lease: Lease, action: Action, current: WaveProgress, senders: Senders) -> float:
    wave = current.wave
    room = _LOOK_AHEAD if wave.size is None else wave.size - current.tried
    stopped = switches.stopped_among(action.source_ids)
    head = [] if stopped == action.source_ids else queue.head(action, _LOOK_AHEAD, stopped)
    if room > 0 and not head and stopped:
        return _wait(lease, Action.State.RUNNING, "The kill switch is on. Sending goes on when it is lifted.")
    if room <= 0 or not head:
        return _close(wave) if current.tried else _nothing_can_go(lease, action, wave)
    source = Source.objects.get(pk=head[0].source_id)
    if action.kind == Kind.GIVE_BACK and source.still_collected:
        return _wait(lease, Action.State.RUNNING, f"Waiting for the collector of {source.name} to stop.")
    same_source = [entry for entry in head if entry.source_id == source.pk]
    firsts = queue.first_of_each_key(same_source)
    entries = firsts[: min(room, adapter(source.scheme).batch_size)]
    if action.kind != Kind.GIVE_BACK and (blocked := queue.blocked(entries, action.pk)):
        queue.hold_keys(action, [entry for entry in entries if entry.id in blocked])
        return 0
    if action.rate and not (entries := entries[: _take_tokens(action, action.rate, len(entries))]):
        return max(0.02, (1 - action.bucket["tokens"]) / action.rate)
    batch.send(lease, action, wave, source, entries, senders)
    probing = action.ramp and wave.number == action.first_wave
    if probing and len(entries) == len(firsts) < len(same_source):
        return _close(wave)  # the first wave never carries two entries of one key
    return 0


def _take_tokens(action: Action, rate: float, wanted: int) -> int:
    """The bucket is saved with the batch, so the rate holds whichever worker sends the next one."""
    bucket = msgspec.convert(action.bucket, Bucket)
    taken = bucket.take(wanted, rate, capacity=1 + rate / 10, now=time.time())
    action.bucket = msgspec.to_builtins(bucket)
    return taken


def _close(wave: Wave) -> float:
    Wave.objects.filter(pk=wave.pk).update(sent_at=timezone.now())
    return 0


def _nothing_can_go(lease: Lease, action: Action, wave: Wave) -> float:
    """All that is left is held behind earlier entries with the same keys."""
    blockers = queue.blocked(queue.first_held(action), action.pk).values()
    blocker = Entry.objects.select_related("action").filter(id__in=blockers).first()
    if blocker and not (blocker.action and blocker.action.active):
        advice = "Requeue, settle or skip that entry, then resume."
        return _halt(
            lease, wave, f"Entries are held behind entry {blocker.pk}, which has their key. {advice}"
        )
    queue.line_up(action)
    if blocker is None:
        return 0
    reason = f"Entries are held behind entry {blocker.pk}, which has their key and is in action {blocker.action_id}."
    return _wait(lease, Action.State.RUNNING, reason)
