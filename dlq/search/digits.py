"""The digits of entries that wait to be indexed, which are kept with their `Pending` rows.

Noting them keeps up with a flood, which indexing cannot. An entry cannot hold an id unless the id's digits
stand together among its own, so a search for one reads only a few entries.
"""

import string
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence

from dlq.entries.inserting import DeadLetter, error_columns
from dlq.payloads.decoding import Document, decode, may_need_schema
from dlq.search import stored
from dlq.search.models import PENDING_IDS, Pending
from dlq.search.stored import Settings, StoredEntry
from triage.core import sql

# Stands for digits that could not be noted. Every search must read that entry.
UNKNOWN = "?"
_MOST_DIGITS = 2**14
_NOT_DIGITS = bytes(set(range(256)) - set(string.digits.encode()))
# A search reads this many entries quickly enough, so the digits of a short backlog are not noted.
_SHORT_BACKLOG = 5_000
# So many arriving together are a flood. Noting their digits now costs a third of loading them again for it.
_FLOOD = 100

_WITHOUT_DIGITS = f"""
SELECT id, {PENDING_IDS} FROM (
    SELECT id, entries, sum(count) OVER (ORDER BY id DESC) AS ahead FROM search_pending WHERE digits IS NULL
) waiting WHERE ahead > %s ORDER BY id LIMIT 200
"""
# Nobody else sees the new entries yet, so only the trigger's rows can name exactly these.
_NOTE_NEW = """
UPDATE search_pending p SET digits = new.digits
FROM unnest(%s::int8[], %s::int4[], %b::text[]) new (first, count, digits)
WHERE lower(p.entries) = new.first AND p.count = new.count AND p.due_at >= transaction_timestamp() RETURNING id
"""


def of_text(text: str) -> bytes:
    return text.encode(errors="ignore").translate(None, _NOT_DIGITS)


def prepare(letters: Sequence[DeadLetter]) -> None:
    """Give the letters of a flood their digits, but for those that a Schema Registry might read differently."""
    for letter in letters if len(letters) >= _FLOOD else ():
        message = letter.message
        if not may_need_schema(message, body := decode(message, {})):
            entry = StoredEntry(0, 0, "", False, message, letter.info, *error_columns(letter.place.root), {})
            letter.digits = _of_entry(entry, body)


def note_new(letters: Mapping[int, DeadLetter]) -> None:
    """Store the digits of prepared letters, by entry id, in the transaction that has inserted them."""
    blocks: defaultdict[int, dict[int, bytes]] = defaultdict(dict)
    unprepared = set()
    for entry_id, letter in letters.items():
        if letter.digits is None:
            unprepared.add(entry_id >> 8)
        else:
            blocks[entry_id >> 8][entry_id] = letter.digits  # as the trigger divides them
    if whole := [block for number, block in blocks.items() if number not in unprepared]:
        firsts, counts = sql.id_array(map(min, whole)), sql.id_array(map(len, whole))
        sql.binary_rows(_NOTE_NEW, [firsts, counts, list(map(_joined, whole))])


def note_backlog(settings: Settings, seconds: float, beyond: int = _SHORT_BACKLOG) -> bool:
    """Note the digits that a long backlog still lacks, and say whether more are left."""
    until = time.monotonic() + seconds
    waiting = sql.rows(_WITHOUT_DIGITS, [beyond])
    for pending_id, ids in waiting:
        if time.monotonic() > until:
            break
        found = dict.fromkeys(ids, b"")
        for entry in stored.load(ids, settings):
            found[entry.id] = _of_entry(entry, decode(entry.message, entry.options))
        Pending.objects.filter(pk=pending_id).update(digits=_joined(found))
    return bool(waiting)


def _of_entry(entry: StoredEntry, body: Document) -> bytes:
    if body.passing or len(digits := of_text(stored.unmasked_text(entry, body))) > _MOST_DIGITS:
        return UNKNOWN.encode()
    return digits


def _joined(by_id: Mapping[int, bytes]) -> str:
    """Return the digits of each id from the first to the last, with commas between."""
    return b",".join([by_id.get(each, b"") for each in range(min(by_id), max(by_id) + 1)]).decode()
