"""Storing dead letters. When one of these functions has returned and committed, they may be acknowledged."""

from collections.abc import Sequence
from typing import NamedTuple

from django.db import transaction

from dlq.collecting import bounces, rows
from dlq.collecting.letters import Arrival, Letter, prepare
from dlq.models import Source
from triage import sql
from triage.errors.tallies import count_arrivals
from triage.problems import Problem


class Stored(NamedTuple):
    stored: int
    duplicates: int


def store(source: Source, arrivals: Sequence[Arrival], *, live: bool = True) -> Stored:
    """`live` is false for letters from a file, which cannot be bounces of our attempts."""
    return store_letters(source, prepare(source, arrivals), live=live)


@transaction.atomic(savepoint=False)
def store_letters(source: Source, letters: Sequence[Letter], *, live: bool = True) -> Stored:
    _keep_from_deletion(source)
    if any(letter.identified or letter.redelivered or letter.reading.attempt for letter in letters):
        source.lock()
    returned = bounces.pushed_again(source, letters) if live and source.pushed else {}
    kept = _without_repeats(letters, returned)
    new = bounces.rejoin(source, kept, returned) if live else kept
    if new:
        rows.insert_entries(source, new)
    if kept:
        count_arrivals(
            ((letter.place.group_id, letter.failed_at, "") for letter in kept), source_id=source.pk
        )
    return Stored(len(kept), len(letters) - len(kept))


def _keep_from_deletion(source: Source) -> None:
    if not sql.run("SELECT FROM dlq_source WHERE id = %s FOR KEY SHARE", [source.pk]):
        raise Problem(f"The source {source.name} has been deleted.", code="unknown_source")


def _without_repeats(letters: Sequence[Letter], returned: dict[bytes, bounces.AttemptKey]) -> list[Letter]:
    """Drop what is certainly stored already, and mark what only may be."""
    seen = _stored_before([letter for letter in letters if letter.identified or letter.redelivered])
    seen = {pair for pair in seen if pair[0] not in returned}
    kept = []
    for letter in letters:
        pair = (letter.identity, letter.digest)
        if not letter.identified:
            letter.possible_duplicate = letter.redelivered and pair in seen
        elif pair in seen:
            continue
        else:
            seen.add(pair)
        kept.append(letter)
    return kept


def _stored_before(letters: Sequence[Letter]) -> set[tuple[bytes, bytes]]:
    if not letters:
        return set()
    query = """
        SELECT n.identity, n.digest FROM unnest(%s::bytea[], %s::bytea[]) n (identity, digest),
        LATERAL (SELECT FROM dlq_revision r WHERE r.identity = n.identity AND r.digest = n.digest LIMIT 1) r
    """
    identities = sql.bytes_array([letter.identity for letter in letters])
    digests = sql.bytes_array([letter.digest for letter in letters])
    return set(sql.binary_rows(query, [identities, digests]))
