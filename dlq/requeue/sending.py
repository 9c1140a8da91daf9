"""Sending batches: commit the attempts, publish, record the outcomes.

While the broker works on one batch, the one before it is recorded and the one after it is made. A batch is
committed only when the broker has taken all of the one before, so at most two are ever in flight.
"""

import time
from collections.abc import Iterator
from contextlib import suppress

from django.conf import settings
from django.db import connection, transaction

from dlq.actions.lease import Lease
from dlq.brokers.base import BrokerError, Result
from dlq.models import Action
from dlq.requeue import attempts, outcomes
from dlq.requeue.batch import Batch
from dlq.requeue.turn import Turn
from triage.problems import DATABASE_DOWN, Problem


def send(lease: Lease, action: Action, batches: Iterator[Batch], turn: Turn) -> None:
    """Go on until the batches end, or one cannot be sent whole."""
    unrecorded: list[Batch] = []
    batch = next(batches, None)
    try:
        while batch:
            _connect(batch, turn)
            attempts.commit(lease, action, batch, unrecorded)
            batch = _publish(action, batch, unrecorded, batches, turn) if batch.committed else None
    except Exception:
        # A commit may have happened though it failed, so what is in flight is left for the rescuer.
        _record(action, unrecorded)
        raise
    _record(action, unrecorded, last=True)


def _publish(
    action: Action, batch: Batch, unrecorded: list[Batch], batches: Iterator[Batch], turn: Turn
) -> Batch | None:
    """Returns the batch that may follow."""
    sending, following = turn.send(batch), None
    try:
        _record(action, unrecorded)
        with suppress(*DATABASE_DOWN):  # the results matter more
            following = next(batches, None)
    finally:
        batch.results.update(zip(batch.messages, sending.result(), strict=True))
        unrecorded.append(batch)
    failures = [result for result in batch.results.values() if result.outcome != "sent"]
    if not all(failure.harmless for failure in failures):
        turn.disconnect(batch.source.pk)
    return None if failures else following


def _connect(batch: Batch, turn: Turn) -> None:
    try:
        if batch.messages:
            batch.mark = turn.sender(batch.source).mark(list(batch.messages.values()))
    except (BrokerError, Problem) as error:
        batch.messages, batch.results = {}, dict.fromkeys(batch.ids, Result("refused", str(error)))


def _record(action: Action, batches: list[Batch], *, last: bool = False) -> None:
    """Outlast a restart of PostgreSQL if it can: outcomes that die with this call become unknown."""
    give_up_at = time.monotonic() + 2 * settings.LEASE_SECONDS
    while batches:
        try:
            with transaction.atomic():
                if last:
                    # A worker that has taken over may have batches of its own in flight.
                    Action.objects.filter(pk=action.pk, lease=action.lease).update(in_flight=None)
                for batch in batches:
                    outcomes.record(action, batch.source.pk, batch.results, batch.mark)
            batches.clear()
        except DATABASE_DOWN:
            if time.monotonic() > give_up_at:
                raise
            connection.close()
            time.sleep(0.5)
