"""Which entries need their cause looked at again, after new events, entries and bounces."""

from collections.abc import Callable

from django.db.models import Model

from dlq.causes.explaining import explain
from dlq.causes.matching import CLUES, entries_with
from dlq.models import AttemptCount, Entry
from triage import sql
from triage.errors import watermarks
from triage.errors.models import Event

BATCH = 2_000


def follow_all() -> list[bool]:
    """For each kind, whether there is more."""
    return [
        _follow(Event, _touched_by_events),
        _follow(Entry, _touched_by_entries),
        _follow(AttemptCount, _bounced),
    ]


def _follow(model: type[Model], touched: Callable[[int, int], set[int]]) -> bool:
    stretch = watermarks.next_stretch("causes", model, BATCH)
    if stretch is None:
        return False
    ids = sorted(touched(stretch.first, stretch.last))
    settled = [explain(ids[start : start + BATCH]) for start in range(0, len(ids), BATCH)]
    if not all(settled):
        return False
    stretch.finish()
    return stretch.more


def _touched_by_events(first: int, last: int) -> set[int]:
    rows = list(Event.objects.filter(id__range=(first, last), fingerprint__isnull=False).values_list(*CLUES))
    touched: set[int] = set()
    for column, clue in enumerate(CLUES):
        touched.update(*entries_with(clue, {row[column] for row in rows}).values())
    return touched


def _touched_by_entries(first: int, last: int) -> set[int]:
    """The new entries that some event may be about, and those whose id they make ambiguous."""
    touched: set[int] = set()
    for clue in CLUES:
        query = f"""
            SELECT {clue} FROM (
                SELECT DISTINCT {clue} FROM dlq_revision WHERE entry_id BETWEEN %s AND %s AND {clue} IS NOT NULL
            ) r WHERE (SELECT true FROM errors_event e WHERE e.{clue} = r.{clue} LIMIT 1)
        """
        touched.update(*entries_with(clue, [value for (value,) in sql.rows(query, [first, last])]).values())
    return touched


def _bounced(first: int, last: int) -> set[int]:
    """Each bounce adds a row to its wave's counter, and folding gives that row a higher id again."""
    query = """
        SELECT e.id FROM (
            SELECT DISTINCT action_id, wave FROM dlq_attemptcount WHERE id BETWEEN %s AND %s AND outcome = 'bounced'
        ) w JOIN dlq_attempt a USING (action_id, wave) JOIN dlq_entry e ON e.id = a.entry_id
        WHERE a.outcome = 'bounced' AND NOT e.explained
    """
    return {entry_id for (entry_id,) in sql.rows(query, [first, last])}
