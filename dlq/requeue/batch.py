"""Sending one batch: commit the attempts, publish, record the outcomes."""

import time
from dataclasses import dataclass, field

from django.conf import settings
from django.db import connection, transaction

from dlq import switches
from dlq.actions import states
from dlq.actions.lease import Lease
from dlq.brokers.base import BrokerError, Outgoing, Result, Sender
from dlq.models import Action, Attempt, Source, Wave
from dlq.payloads.edit import EditError
from dlq.requeue import editing, outcomes, outgoing
from dlq.requeue.queue import Queued
from dlq.requeue.turn import Turn
from triage import sql
from triage.problems import DATABASE_DOWN, Problem

_ATTEMPT = {
    "action_id": "int8",
    "source_id": "int8",
    "wave": "int4",
    "entry_id": "int8",
    "number": "int4",
    "revision": "int4",
    "destination": "varchar",
}


@dataclass
class Batch:
    source: Source
    wave: Wave
    entries: list[Queued]
    following: list[Queued]  # those likely to make the next batch
    destinations: dict[str, str] = field(default_factory=dict)  # by origin
    # All by entry id. Each entry either has a message to send, or already has its result.
    messages: dict[int, Outgoing] = field(default_factory=dict)
    results: dict[int, Result] = field(default_factory=dict)
    new_bodies: dict[int, bytes | None] = field(default_factory=dict)


def send(lease: Lease, action: Action, batch: Batch, turn: Turn) -> bool:
    """Says whether all of it was sent."""
    source = batch.source
    sender: Sender | None = None
    mark = ""
    try:
        _fill(batch, action, turn)
        if batch.messages:
            sender = turn.sender(source)
            mark = sender.mark(list(batch.messages.values()))
    except (BrokerError, Problem) as error:
        turn.disconnect(source.pk)
        sender = None
        batch.results = {entry.id: Result("refused", str(error)) for entry in batch.entries}
    if not _commit_attempts(lease, action, batch, mark):
        return False
    if sender:
        results = turn.send(sender, list(batch.messages.values()), batch.following)
        batch.results.update(zip(batch.messages, results, strict=True))
    if any(result.outcome != "sent" and not result.harmless for result in batch.results.values()):
        turn.disconnect(source.pk)
    _record(action, batch, mark)
    return all(result.outcome == "sent" for result in batch.results.values())


def _fill(batch: Batch, action: Action, turn: Turn) -> None:
    contents = turn.contents(batch.entries)
    if left_over := batch.entries[len(contents) :]:
        batch.entries, batch.following = (
            batch.entries[: len(contents)],
            left_over + batch.following[: len(contents)],
        )
    for origin in {entry.origin for entry in batch.entries}:
        batch.destinations[origin] = outgoing.destination_of(batch.source, action.kind, action.to, origin)
    for entry, (stored, reading) in zip(batch.entries, contents, strict=True):
        destination = batch.destinations[entry.origin]
        if not destination and not batch.source.pushed:
            batch.results[entry.id] = Result("refused", "No origin is known.", harmless=True)
            continue
        try:
            message = editing.edited(action, stored) if action.edit else stored
        except EditError as error:
            batch.results[entry.id] = Result("refused", f"The edit does not apply: {error}", harmless=True)
            continue
        if message is not stored and message.body != stored.body:
            batch.new_bodies[entry.id] = message.body
        batch.messages[entry.id] = outgoing.build(
            action, batch.source, entry.id, destination, (message, reading)
        )


def _commit_attempts(lease: Lease, planned: Action, batch: Batch, mark: str) -> bool:
    """The last check before anything leaves. False if something has changed since the batch was chosen."""
    source, ids = batch.source, [entry.id for entry in batch.entries]
    with lease.held() as action:
        if (
            not action.active
            or action.first_wave != planned.first_wave
            or switches.stopped_among([source.pk])
        ):
            return False
        source.lock()
        still_ours = "SELECT count(*) FROM dlq_entry WHERE id = ANY(%s::int8[]) AND action_id + 0 = %s"
        if sql.rows(still_ours, [sql.id_array(ids), action.pk])[0][0] != len(batch.entries):
            return False
        _insert_attempts(action, batch)
        _note_routes(batch)
        states.show(action, Action.State.RUNNING)
        action.in_flight, action.bucket = {"source": source.pk, "entries": ids, "mark": mark}, planned.bucket
        action.save(update_fields=["in_flight", "bucket"])
    return True


def _insert_attempts(action: Action, batch: Batch) -> None:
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


def _record(action: Action, batch: Batch, mark: str) -> None:
    """Outlast a restart of PostgreSQL if it can: outcomes that die with this call become unknown."""
    give_up_at = time.monotonic() + 2 * settings.LEASE_SECONDS
    while True:
        try:
            with transaction.atomic():
                # A worker that has taken over may have a batch of its own in flight.
                Action.objects.filter(pk=action.pk, lease=action.lease).update(in_flight=None)
                outcomes.record(action, batch.source.pk, batch.results, mark)
            return
        except DATABASE_DOWN:
            if time.monotonic() > give_up_at:
                raise
            connection.close()
            time.sleep(0.5)
