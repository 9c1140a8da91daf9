"""Recognising dead letters that our own attempts caused.

Such a letter rejoins its entry only if it is the first return of the latest attempt, from the same source
and consumer. Frameworks copy headers onto other messages, so any other becomes a new entry, linked to the
old one. Both kinds count toward halting and toward the retry budget.
"""

import re
from collections import Counter
from collections.abc import Sequence
from datetime import timedelta

import msgspec
from django.db.models import F
from django.utils import timezone

from dlq.collecting import rows
from dlq.collecting.letters import Letter
from dlq.models import Action, Attempt, Kind, Outcome, Revision, Source, State, Wave
from dlq.requeue.watch import learn_bounce_delay
from triage import sql

AttemptKey = tuple[int, int]  # entry id, action id

_ATTEMPT_ID = re.compile(r"([0-9a-f]{16})-(\d{1,18})", re.ASCII)
_MAY_BOUNCE = (Outcome.SENDING, Outcome.SENT, Outcome.CONFIRMED, Outcome.UNKNOWN)
# Equal contents say little, so they tie a letter to an attempt only for this long.
_LOOKALIKE_WINDOW = timedelta(hours=1)


def attempt_keys(public_ids: Sequence[str]) -> dict[str, AttemptKey]:
    """The attempts that these ids would name, leaving out ids that are not this installation's."""
    parsed = [match for public_id in public_ids if (match := _ATTEMPT_ID.fullmatch(public_id))]
    actions = dict(Action.objects.filter(token__in={match[1] for match in parsed}).values_list("token", "id"))
    return {match[0]: (int(match[2]), actions[match[1]]) for match in parsed if match[1] in actions}


def pushed_again(source: Source, letters: Sequence[Letter]) -> dict[bytes, AttemptKey]:
    """By identity, the attempts whose service has pushed the same failure again without our header."""
    unmarked = [letter for letter in letters if not letter.reading.attempt]
    if not unmarked or not Action.objects.filter(source_ids__contains=[source.pk]).exists():
        return {}
    query = """
        SELECT n.identity, a.entry_id, a.action_id, a.started_at FROM unnest(%s::bytea[]) n (identity),
        LATERAL (SELECT entry_id FROM dlq_revision r WHERE r.identity = n.identity LIMIT 100) r,
        LATERAL (SELECT * FROM dlq_attempt a WHERE a.entry_id = r.entry_id ORDER BY started_at DESC LIMIT 1) a
        WHERE a.outcome IN ('sending', 'sent', 'confirmed', 'unknown') ORDER BY a.started_at
    """
    identified = {letter.identity: letter.identified for letter in unmarked}
    recently = timezone.now() - _LOOKALIKE_WINDOW
    found = sql.binary_rows(query, [sql.bytes_array(identified)])
    return {
        identity: (entry, action)
        for identity, entry, action, at in found
        if identified[identity] or at > recently
    }


def rejoin(source: Source, letters: list[Letter], returned: dict[bytes, AttemptKey]) -> list[Letter]:
    """Rejoin what is a bounce, and return the letters that become new entries."""
    keys = _find_attempts(source, letters, returned)
    if not any(keys):
        return letters
    source.lock()
    attempts, sent = _load({key for key in keys if key})
    new: list[Letter] = []
    bounced: dict[int, tuple[Letter, Attempt, Revision]] = {}
    strays: Counter[tuple[int, int]] = Counter()
    for letter, key in zip(letters, keys, strict=True):
        attempt = attempts.get(key) if key else None
        if attempt is None:
            new.append(letter)
            continue
        revision = sent.get(attempt.pk)
        if revision and attempt.entry_id not in bounced and _is_its_return(source, letter, attempt, revision):
            bounced[attempt.entry_id] = (letter, attempt, revision)
            continue
        letter.parent_id, letter.attempt_count = attempt.entry_id, attempt.number
        strays[attempt.action_id, attempt.wave] += not letter.possible_duplicate
        new.append(letter)
    if bounced:
        _record(source, list(bounced.values()))
    for (action_id, number), count in sorted(strays.items()):
        Wave.objects.filter(action=action_id, number=number).update(strays=F("strays") + count)
    return new


def _find_attempts(
    source: Source, letters: list[Letter], returned: dict[bytes, AttemptKey]
) -> list[AttemptKey | None]:
    marked = attempt_keys([letter.reading.attempt for letter in letters if letter.reading.attempt])
    placed = _by_position(source, [letter.reading.position for letter in letters if letter.reading.position])
    if not (marked or placed or returned):
        return []
    return [
        marked.get(letter.reading.attempt)
        or placed.get((letter.reading.origin, letter.reading.position))
        or returned.get(letter.identity)
        for letter in letters
    ]


def _by_position(source: Source, positions: list[str]) -> dict[tuple[str, str], AttemptKey]:
    if not positions or not Action.objects.filter(source_ids__contains=[source.pk]).exists():
        return {}
    query = """
        SELECT destination, position, entry_id, action_id FROM dlq_attempt
        WHERE position = ANY(%b) AND source_id + 0 = %s ORDER BY started_at
    """
    found = sql.binary_rows(query, [[sql.storable(position, 200) for position in positions], source.pk])
    return {(destination, position): (entry, action) for destination, position, entry, action in found}


def _load(keys: set[AttemptKey]) -> tuple[dict[AttemptKey, Attempt], dict[AttemptKey, Revision]]:
    """The attempts of these entries, and for each entry's latest attempt the revision that it sent."""
    entry_ids = {entry_id for entry_id, _ in keys}
    history = Attempt.objects.filter(entry__in=entry_ids).select_related("entry").prefetch_related("action")
    attempts = {attempt.pk: attempt for attempt in history.order_by("started_at")}
    # A resend that was refused leaves the attempt before it as the one that may still come back.
    latest = {
        attempt.entry_id: attempt for attempt in attempts.values() if attempt.outcome != Outcome.REFUSED
    }
    sendable = Revision.objects.filter(entry__in=entry_ids, kind__in=["received", "edited"])
    return attempts, {
        attempt.pk: revision
        for revision in sendable
        if (attempt := latest.get(revision.entry_id)) and attempt.revision == revision.number
    }


def _is_its_return(source: Source, letter: Letter, attempt: Attempt, sent: Revision) -> bool:
    if attempt.source_id != source.pk or attempt.outcome not in _MAY_BOUNCE:
        return False
    if attempt.entry.state not in (State.QUEUED, State.UNKNOWN, State.REQUEUED):
        return False
    reading, same_body = letter.reading, letter.message.body == sent.message.body
    if not reading.attempt:
        # Positions and ids can be used again, and a returned body is kept but never sent.
        return same_body and (letter.identified or not source.pushed)
    if source.pushed or attempt.action.kind == Kind.GIVE_BACK:
        return True
    redirected = attempt.destination != attempt.entry.origin
    return (
        _agree(reading.origin, attempt.destination)
        and (same_body or _agree(reading.position, attempt.position))
        and (redirected or _agree(reading.consumer, sent.reading.consumer))
    )


def _agree(one: str | None, other: str | None) -> bool:
    return not one or not other or one == other


def _record(source: Source, bounced: list[tuple[Letter, Attempt, Revision]]) -> None:
    """The latest error sets the entry's group. The bounce wins over an outcome that is recorded later."""
    revisions, changes = [], []
    for letter, attempt, sent in bounced:
        entry = attempt.entry
        number = max(entry.revision, entry.failure) + 1
        body_of = sent.number if letter.message.body == sent.message.body else None
        revisions.append(rows.revision(entry.pk, number, "returned", letter, body_of))
        if not rows.explained(letter) and letter.place.fingerprint_id == sent.fingerprint_id:
            # The same bare "rejected" says nothing against the cause that an event has supplied.
            letter.place = msgspec.structs.replace(letter.place, group_id=entry.group_id)
        group_id = letter.place.group_id
        same_error = group_id == entry.group_id
        changes.append((entry.pk, attempt.action_id, number, group_id, same_error, rows.explained(letter)))
    rows.insert_revisions(revisions)
    sql.run(_RECORD, [list(column) for column in zip(*changes, strict=True)])
    learn_bounce_delay(source, [(attempt, letter.failed_at) for letter, attempt, _ in bounced])


_RECORD = """
    WITH bounced AS (
        UPDATE dlq_attempt a
        SET outcome = 'bounced', same_error = b.same_error, mark = NULL, finished_at = statement_timestamp()
        FROM unnest(%s::int8[], %s::int8[], %s::int4[], %s::int8[], %s::bool[], %s::bool[])
            b (entry_id, action_id, failure, group_id, same_error, explained)
        WHERE a.entry_id = b.entry_id AND a.action_id + 0 = b.action_id
        RETURNING b.*, a.number
    )
    UPDATE dlq_entry e
    SET state = 'open', action_id = NULL, held = false, changed_at = statement_timestamp(), failure = b.failure,
        group_id = b.group_id, explained = b.explained, attempt_count = greatest(e.attempt_count, b.number)
    FROM bounced b WHERE e.id = b.entry_id
"""
