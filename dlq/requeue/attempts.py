"""Committing a batch's attempts, which is the last check before anything leaves."""

from collections.abc import Sequence

from dlq import switches
from dlq.actions import states
from dlq.actions.lease import Lease
from dlq.models import Action, Attempt, Kind
from dlq.requeue import editing, queue
from dlq.requeue.batch import Batch
from triage import sql

_ATTEMPT = {
    "action_id": "int8",
    "source_id": "int8",
    "wave": "int4",
    "entry_id": "int8",
    "number": "int4",
    "revision": "int4",
    "destination": "varchar",
}


def commit(lease: Lease, planned: Action, batch: Batch, unrecorded: Sequence[Batch]) -> None:
    """It stays uncommitted if something has changed since it was chosen."""
    with lease.held() as action:
        if not (action.active and action.first_wave == planned.first_wave and _may_leave(action, batch)):
            return
        _insert(action, batch)
        _note_routes(batch)
        states.show(action, Action.State.RUNNING)
        action.in_flight = [
            {"source": each.source.pk, "entries": " ".join(map(str, each.ids)), "mark": each.mark}
            for each in (*unrecorded, batch)
        ]
        action.bucket = planned.bucket
        action.save(update_fields=["in_flight", "bucket"])
    batch.committed = True


def _may_leave(action: Action, batch: Batch) -> bool:
    if switches.stopped_among([batch.source.pk]):
        return False
    batch.source.lock()  # no bounce is stored from here until the attempts are committed
    if not queue.still_has(action, batch.ids):
        return False
    if action.kind != Kind.GIVE_BACK and (blocked := queue.blocked(batch.entries, action.pk)):
        queue.hold_keys(action, [entry for entry in batch.entries if entry.id in blocked])
        return False
    return True


def _insert(action: Action, batch: Batch) -> None:
    edited = editing.save_revisions(batch.new_bodies) if batch.new_bodies else {}
    shared, to = (action.pk, batch.source.pk, batch.wave.number), batch.destinations
    rows = [
        (*shared, e.id, e.attempt_count + 1, edited.get(e.id, e.revision), to[e.origin])
        for e in batch.entries
    ]
    sql.copy(Attempt, _ATTEMPT, rows)


def _note_routes(batch: Batch) -> None:
    """Tell the wave what its watch must look at."""
    wave, source_id = batch.wave, batch.source.pk
    routes = {
        (each.destination, each.reading.consumer if each.destination == each.reading.origin else "")
        for each in batch.messages.values()
    }
    noted = [[source_id, to, sql.storable(consumer, 300)] for to, consumer in routes]
    new_routes = [route for route in noted if route not in wave.routes]
    new_blind = {entry.group_id for entry in batch.entries if not entry.traceable} - set(wave.blind_groups)
    if new_routes or new_blind:
        wave.routes += new_routes
        wave.blind_groups += new_blind
        wave.save(update_fields=["routes", "blind_groups"])
