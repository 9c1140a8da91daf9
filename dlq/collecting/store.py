"""Storing dead letters. When one of these functions has returned and committed, they may be acknowledged."""

from collections.abc import Sequence
from typing import NamedTuple

from django.db import transaction

from dlq.collecting import bounces, elsewhere, tracing
from dlq.entries import inserting
from dlq.entries.inserting import DeadLetter
from dlq.entries.queries import identities
from dlq.search import digits
from dlq.sources import backlogs
from dlq.sources import services as source_services
from dlq.sources.models import Source
from triage.errors.tallies import count_arrivals


class Stored(NamedTuple):
    stored: int
    duplicates: int


@transaction.atomic(savepoint=False)
def store_dead_letters(source: Source, letters: Sequence[DeadLetter], *, live: bool = True) -> Stored:
    """Store dead letters as new entries or as bounces. Those from a file are not `live`, and cannot be bounces."""
    source_services.keep_from_deletion(source)
    if any(letter.identified or letter.redelivered or letter.info.attempt for letter in letters):
        source.lock()
    if live:
        tracing.trace(source, letters)
    kept = _without_repeats(letters)
    if live:
        _mark_preexisting(source, [letter for letter in kept if not letter.pushed])
    new = bounces.rejoin(source, kept)
    if new and live and source.in_place:
        elsewhere.note_failed_again(source, new)
    if new:
        digits.note_new(inserting.insert_entries(source, new))
    if kept:
        count_arrivals(
            ((letter.place.group_id, letter.failed_at, "") for letter in kept), source_id=source.pk
        )
    return Stored(len(kept), len(letters) - len(kept))


def _mark_preexisting(source: Source, letters: Sequence[DeadLetter]) -> None:
    """Mark the letters that were in the queue when the source was connected or taken over."""
    times = [backlogs.Times(letter.arrived_at, letter.info.failed_at) for letter in letters]
    for position, since in backlogs.take(source, times).items():
        letter = letters[position]
        letter.preexisting, letter.failed_at = True, min(letter.failed_at, since)


def _without_repeats(letters: Sequence[DeadLetter]) -> list[DeadLetter]:
    """Drop what is certainly stored already, and mark what only may be."""
    stored = identities.last_stored(
        {(each.identity, each.digest) for each in letters if each.identified or each.redelivered}
    )
    kept, seen = [], set()
    for letter in letters:
        pair = (letter.identity, letter.digest)
        at = stored.get(pair)
        repeat = at is not None and (letter.new_since is None or at > letter.new_since)
        if not letter.identified:
            letter.possible_duplicate = letter.redelivered and repeat
        elif repeat or pair in seen:
            continue
        seen.add(pair)
        kept.append(letter)
    return kept
