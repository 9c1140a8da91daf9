"""Scanning new events, entries and bounces for the entries whose cause must be matched again."""

from collections.abc import Callable

from django.db.models import Model
from django.dispatch import Signal

from dlq.actions import queries as action_queries
from dlq.actions.models import AttemptCount
from dlq.collecting.causes.explaining import explain
from dlq.collecting.causes.matching import ID_COLUMNS, MOST_SHARING
from dlq.entries.models import Entry
from dlq.entries.queries import REVISIONS
from triage.core import sql
from triage.errors import watermarks
from triage.errors.models import Event
from triage.errors.queries import FAILED_EVENTS

BATCH = 2_000
# Sent with the `entry_ids` that may have another cause now, once that is committed.
rematched = Signal()


def scan() -> list[bool]:
    """Look at one batch each of new events, entries and bounces, and say for each whether there is more."""
    return [
        _scan(Event, _touched_by_events),
        _scan(Entry, _touched_by_entries),
        _scan(AttemptCount, action_queries.unexplained_bounces),
    ]


def _scan(model: type[Model], touched: Callable[[int, int], set[int]]) -> bool:
    batch = watermarks.next_range("causes", model, BATCH)
    if batch is None:
        return False
    ids = sorted(touched(batch.first, batch.last))
    settled = [explain(ids[start : start + BATCH]) for start in range(0, len(ids), BATCH)]
    if ids:
        rematched.send(None, entry_ids=ids)
    if not all(settled):
        return False
    batch.finish()
    return batch.more


def _touched_by_events(first: int, last: int) -> set[int]:
    rows = f"{FAILED_EVENTS} e WHERE id BETWEEN %s AND %s"
    return _entries_sharing(rows, "true", first, last)


def _touched_by_entries(first: int, last: int) -> set[int]:
    """Return the new entries that some event may be about, and those whose id they make ambiguous."""
    in_an_event = f"(SELECT true FROM {FAILED_EVENTS} e WHERE {{column}} = value LIMIT 1)"
    return _entries_sharing(f"{REVISIONS} r WHERE entry_id BETWEEN %s AND %s", in_an_event, first, last)


def _entries_sharing(rows: str, wanted: str, first: int, last: int) -> set[int]:
    """Return the entries that share a `wanted` message, trace or correlation id with these rows."""
    # Each `OFFSET 0` keeps the order: distinct values first, then `wanted`, and only then the revisions.
    lookup = f"""
        SELECT entry_id FROM (
            SELECT value FROM (SELECT DISTINCT {{column}} FROM new OFFSET 0) v (value)
            WHERE value IS NOT NULL AND {wanted} OFFSET 0
        ) v, LATERAL (SELECT entry_id FROM {REVISIONS} r WHERE {{column}} = value LIMIT {MOST_SHARING}) r
    """
    columns = ", ".join(ID_COLUMNS)
    query = f"WITH new AS MATERIALIZED (SELECT {columns} FROM {rows} AND num_nonnulls({columns}) > 0)"
    query += " UNION ALL ".join(lookup.format(column=column) for column in ID_COLUMNS)
    return {entry_id for (entry_id,) in sql.rows(query, [first, last])}
