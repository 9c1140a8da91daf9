"""Keeping each entry in the group of its true cause.

RabbitMQ and SQS dead letters carry no exception, so such an entry borrows the cause of an event that shares
its message id or, where that is unambiguous, its trace or correlation id. New events, entries and bounces
are each looked at once, after their commit: whichever side commits later sees the other.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from datetime import datetime
from typing import Any, NamedTuple

from django.db import transaction
from django.db.models import Model
from django.dispatch import receiver

from dlq.models import AttemptCount, Entry, Revision
from triage import sql
from triage.diagnosis.fingerprint import root_of
from triage.diagnosis.types import Error
from triage.errors import grouping, tallies, watermarks
from triage.errors.models import Event, Explanation, Fingerprint
from triage.errors.signals import groups_merged

BATCH = 2_000
CLUES = ("message_id", "trace_id", "correlation_id")  # the strongest first
# An id that more failures share than this is a constant, and names none of them.
MOST_SHARING = 500


class _Sighting(NamedTuple):
    event_id: int
    fingerprint_id: int
    group_id: int
    at: datetime
    message_id: str | None


class _Failure(NamedTuple):
    """An entry's latest failure, which carried no cause of its own."""

    entry_id: int
    number: int
    source_id: int
    group_id: int
    at: datetime
    own_group_id: int  # that of the broker's reason
    counted_in: int
    event_id: int | None  # its explanation so far
    matched_by: str | None
    message_id: str | None
    trace_id: str | None
    correlation_id: str | None


def keep_up() -> bool:
    """Do one batch of each kind of work, and say whether there is more."""
    more = [
        _follow(Event, _touched_by_events),
        _follow(Entry, _touched_by_entries),
        _follow(AttemptCount, _bounced),
        move_merged(),
    ]
    return any(more)


def borrowed_error(revision: Revision) -> Error | None:
    """The error of the event that explains this failure; once that has expired, the sample of its cause."""
    found = Explanation.objects.filter(entry_id=revision.entry_id, revision=revision.number).first()
    if found is None or revision.kind == Revision.Kind.ERASED:
        return None
    event = Event.objects.filter(pk=found.event_id).first()
    return event.report.error if event else grouping.sample_of(found.fingerprint)


def forget(entry_ids: Collection[int]) -> None:
    """For entries that are being deleted."""
    Explanation.objects.filter(entry_id__in=entry_ids).delete()


def move_merged() -> bool:
    """Move one batch out of merged groups. Entries that were being stored during a merge follow this way too."""
    query = """
        WITH batch AS (
            SELECT e.id, g.merged_into_id FROM errors_group g, LATERAL (
                SELECT id FROM dlq_entry WHERE group_id = g.id
                ORDER BY state, failed_at, id LIMIT %(batch)s FOR UPDATE SKIP LOCKED
            ) e WHERE g.merged_into_id IS NOT NULL LIMIT %(batch)s
        )
        UPDATE dlq_entry e SET group_id = batch.merged_into_id FROM batch WHERE e.id = batch.id
    """
    return sql.run(query, {"batch": BATCH}) == BATCH


@receiver(groups_merged)
def _move_at_once(**_: Any) -> None:
    move_merged()


def _follow(model: type[Model], touched: Callable[[int, int], set[int]]) -> bool:
    stretch = watermarks.next_stretch("causes", model, BATCH)
    if stretch is None:
        return False
    ids = sorted(touched(stretch.first, stretch.last))
    settled = [_explain(ids[start : start + BATCH]) for start in range(0, len(ids), BATCH)]
    if not all(settled):
        return False
    stretch.finish()
    return stretch.more


def _touched_by_events(first: int, last: int) -> set[int]:
    rows = list(Event.objects.filter(id__range=(first, last), fingerprint__isnull=False).values_list(*CLUES))
    touched: set[int] = set()
    for column, clue in enumerate(CLUES):
        touched.update(*_holders(clue, {row[column] for row in rows}).values())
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
        touched.update(*_holders(clue, [value for (value,) in sql.rows(query, [first, last])]).values())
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


def _holders(clue: str, values: Iterable[str | None]) -> dict[str, set[int]]:
    """The entries that have each value."""
    query = f"""
        SELECT value, ARRAY(SELECT entry_id FROM dlq_revision WHERE {clue} = value LIMIT {MOST_SHARING})
        FROM unnest(%b::text[]) value
    """
    wanted = [value for value in values if value]
    return {value: set(ids) for value, ids in (sql.binary_rows(query, [wanted]) if wanted else ())}


def _sightings(clue: str, values: Iterable[str | None]) -> dict[str, list[_Sighting]]:
    newest = "ORDER BY occurred_at DESC, id DESC" if clue == "message_id" else ""
    query = f"""
        SELECT value, e.id, e.fingerprint_id, (SELECT group_id FROM errors_fingerprint WHERE id = e.fingerprint_id),
               e.occurred_at, e.message_id
        FROM unnest(%b::text[]) value, LATERAL (
            SELECT * FROM errors_event WHERE {clue} = value AND fingerprint_id + 0 IS NOT NULL
            {newest} LIMIT {MOST_SHARING}
        ) e
    """
    found = defaultdict(list)
    for value, *row in sql.binary_rows(query, [[value for value in values if value]]):
        found[value].append(_Sighting(*row))
    return found


# A cause that was borrowed is looked at again only while its entry is open: later events belong to a later failure.
_WANTING = """
    FROM dlq_entry e LEFT JOIN errors_explanation x ON (x.entry_id, x.revision) = (e.id, e.failure) {more}
    WHERE e.id = ANY(%s::int8[]) AND (NOT e.explained OR (x.entry_id IS NOT NULL AND e.state = 'open'))
"""
_FAILURES = """
    SELECT e.id, e.failure, e.source_id, e.group_id, CASE e.failure WHEN 0 THEN e.failed_at ELSE r.created_at END,
           (SELECT group_id FROM errors_fingerprint WHERE id = r.fingerprint_id),
           (SELECT group_id FROM errors_fingerprint WHERE id = coalesce(x.fingerprint_id, r.fingerprint_id)),
           x.event_id, x.matched_by, r.message_id, r.trace_id, r.correlation_id
""" + _WANTING.format(
    more="JOIN dlq_revision r ON (r.entry_id, r.number) = (e.id, e.failure) AND r.kind <> 'erased'"
)


@transaction.atomic
def _explain(entry_ids: list[int]) -> bool:
    """False if an entry was busy. Waiting for it could deadlock with an action, so the next round comes back."""
    query = "SELECT e.id" + _WANTING.format(more="")
    wanting = [id_ for (id_,) in sql.rows(query, [sql.id_array(entry_ids)])]
    if not wanting:
        return True
    query = "SELECT id FROM dlq_entry WHERE id = ANY(%s::int8[]) FOR UPDATE SKIP LOCKED"
    held = [id_ for (id_,) in sql.rows(query, [sql.id_array(wanting)])]
    failures = [_Failure(*row) for row in sql.rows(_FAILURES, [sql.id_array(held)])]
    sightings = {clue: _sightings(clue, {getattr(each, clue) for each in failures}) for clue in CLUES}
    holders = {clue: _holders(clue, sightings[clue]) for clue in CLUES}
    taken = []
    for failure in failures:
        clue, best = _best(failure, sightings, holders)
        if best and (best.event_id, clue) != (failure.event_id, failure.matched_by):
            taken.append((failure, clue, best))
        elif (
            not best
            and failure.matched_by
            and getattr(failure, failure.matched_by) in sightings[failure.matched_by]
        ):
            _give_back(failure)
    if taken:
        _take(taken)
    return len(held) == len(wanting)


def _best(
    failure: _Failure,
    sightings: dict[str, dict[str, list[_Sighting]]],
    holders: dict[str, dict[str, set[int]]],
) -> tuple[str, _Sighting | None]:
    for clue in CLUES:
        value = getattr(failure, clue)
        seen, sharing = sightings[clue].get(value, []), len(holders[clue].get(value, ()))
        if clue != "message_id":
            about_it = [each for each in seen if not (each.message_id and failure.message_id)]
            one_story = (
                sharing == 1 and len(seen) < MOST_SHARING and len({each.group_id for each in about_it}) == 1
            )
            seen = about_it if one_story else []
        if seen and sharing == 1:
            return clue, max(seen, key=lambda each: (each.at, each.event_id))
        if seen and sharing < MOST_SHARING:  # one message that failed in several consumers
            return clue, min(seen, key=lambda each: (abs(each.at - failure.at), -each.event_id))
    return "", None


def _take(taken: list[tuple[_Failure, str, _Sighting]]) -> None:
    events = Event.objects.in_bulk([best.event_id for _, _, best in taken])
    taken = [each for each in taken if each[2].event_id in events]  # unless one has just expired
    Explanation.objects.bulk_create(
        [
            Explanation(
                entry_id=failure.entry_id,
                revision=failure.number,
                event_id=best.event_id,
                fingerprint_id=best.fingerprint_id,
                matched_by=clue,
            )
            for failure, clue, best in taken
        ],
        update_conflicts=True,
        unique_fields=["entry_id", "revision"],
        update_fields=["event", "fingerprint", "matched_by"],
    )
    _move(
        [(failure, best.group_id, events[best.event_id].report.error) for failure, _, best in taken],
        explained=True,
    )


def _give_back(failure: _Failure) -> None:
    """What arrived since has made the match ambiguous."""
    Explanation.objects.filter(entry_id=failure.entry_id, revision=failure.number).delete()
    revision = Revision.objects.get(entry=failure.entry_id, number=failure.number)
    error = revision.reading.error or grouping.sample_of(Fingerprint.objects.get(pk=revision.fingerprint_id))
    _move([(failure, failure.own_group_id, error)], explained=False)


_MOVE = """
    WITH moved AS (
        SELECT * FROM json_to_recordset(%(rows)s::json)
        AS m (entry_id int8, number int4, group_id int8, type text, message text)
    ), revised AS (
        UPDATE dlq_revision r SET error_type = m.type, error_message = m.message
        FROM moved m WHERE (r.entry_id, r.number) = (m.entry_id, m.number) AND r.entry_id = ANY(%(ids)s::int8[])
    ), compared AS (
        UPDATE dlq_attempt a SET same_error = m.group_id = earlier.group_id FROM moved m, LATERAL (
            SELECT f.group_id FROM errors_explanation x JOIN errors_fingerprint f ON f.id = x.fingerprint_id
            WHERE x.entry_id = m.entry_id AND x.revision < m.number ORDER BY x.revision DESC LIMIT 1
        ) earlier
        WHERE m.number > 0 AND a.entry_id = m.entry_id AND a.entry_id = ANY(%(ids)s::int8[]) AND a.outcome = 'bounced'
          AND a.number = (SELECT max(number) FROM dlq_attempt WHERE entry_id = m.entry_id AND outcome = 'bounced')
    )
    UPDATE dlq_entry e SET group_id = m.group_id, explained = %(explained)s
    FROM moved m WHERE e.id = m.entry_id AND e.id = ANY(%(ids)s::int8[])
"""


def _move(moves: list[tuple[_Failure, int, Error | None]], *, explained: bool) -> None:
    rows, by_source = [], defaultdict(list)
    for failure, group_id, error in moves:
        root = root_of(error or Error())
        words = {"type": sql.storable(root.type, 200), "message": sql.storable(root.message, 2_000)}
        rows.append({"entry_id": failure.entry_id, "number": failure.number, "group_id": group_id, **words})
        if group_id != failure.counted_in:
            by_source[failure.source_id].append((failure, group_id))
    ids = [failure.entry_id for failure, _, _ in moves]
    sql.run(_MOVE, {"rows": json.dumps(rows), "ids": sql.id_array(ids), "explained": explained})
    for source_id, recounted in by_source.items():
        tallies.withdraw(((failure.counted_in, failure.at) for failure, _ in recounted), source_id)
        tallies.count_arrivals(((group_id, failure.at, "") for failure, group_id in recounted), source_id)
