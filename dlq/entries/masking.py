"""The secrets of stored entries: the values that are masked in any revision, or in the event that explains it."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cache

from dlq.entries import codec
from dlq.entries.models import Entry
from dlq.payloads.decoding import Document, decode, may_need_schema
from dlq.payloads.masking import READ_CHARACTERS, secrets_in
from dlq.sources import queries as source_queries
from dlq.wire.message import Message
from triage.access.scope import EVERYTHING
from triage.core import sql
from triage.diagnosis.masking import Masker
from triage.errors import active_rules, masking
from triage.errors import queries as error_queries

Decoded = dict[tuple[int, int], tuple[Message, Document]]  # by entry id and revision number
_FIRST_OF_A_GROUP = 3
# Their bodies are read smallest first, so that a few large ones cannot use up what a page may read.
_REVISIONS = f"""
    SELECT entry_id, source_id, event_ids, number, size, key, packed, fingerprint_id,
           CASE WHEN total <= %(max_bytes)s THEN body END
    FROM (
        SELECT *, sum(size) OVER (ORDER BY size, entry_id, number) AS total FROM (
            SELECT r.*, e.source_id, coalesce(octet_length(r.body), 0) AS size,
                   ARRAY(SELECT event_id FROM {error_queries.EXPLANATIONS} x
                         WHERE (x.entry_id, x.revision) = (r.entry_id, r.number)) AS event_ids
            FROM dlq_entry e JOIN dlq_revision r ON r.entry_id = e.id
            WHERE e.id = ANY(%(ids)s::int8[]) AND r.entry_id = ANY(%(ids)s::int8[])
        ) sized
    ) summed ORDER BY total
"""


def register() -> None:
    masking.RELATED_TO_EVENTS[__name__] = _secrets_of_explained_entries
    masking.RELATED_TO_GROUPS[__name__] = _secrets_of_first_entries


def masker_of(entry: Entry) -> Masker:
    """Return the masker for all that is shown of one entry."""
    masker = active_rules.masker()
    return masker.knowing(secrets_of([entry.pk], masker).get(entry.pk, ()))


def secrets_of(
    entry_ids: Collection[int], masker: Masker, max_bytes: int = 2**62, decoded: Decoded | None = None
) -> dict[int, set[str]]:
    """Return each entry's secrets. Once bodies of `max_bytes` bytes have been read, larger entries are left out.

    What is read is added to `decoded`, for a caller that goes on to show it.
    """
    found: defaultdict[int, set[str]] = defaultdict(set)
    if not entry_ids:
        return {}
    rows = sql.binary_rows(_REVISIONS, {"ids": sql.id_array(entry_ids), "max_bytes": max_bytes})
    options = cache(lambda: _options_of({row[1] for row in rows}))  # Few bodies need a Schema Registry.
    events = error_queries.events(EVERYTHING).in_bulk({event_id for row in rows for event_id in row[2]})
    unread = set()
    for entry_id, source_id, event_ids, number, size, key, packed, fingerprint_id, body in rows:
        if size and (body is None or max_bytes <= 0):
            unread.add(entry_id)
            continue
        message, info = codec.unpack(body, key, packed, fingerprint_id)
        document = decode(message, {})
        if may_need_schema(message, document) and (own := options().get(source_id)):
            document = decode(message, own)
        max_bytes -= len(document.text)
        if decoded is not None:
            decoded[entry_id, number] = message, document
        borrowed = [events[each].report for each in event_ids if each in events]
        # Of a long body, what is read beyond its start depends on the error.
        error = borrowed[0].error if borrowed and len(document.text) > READ_CHARACTERS else info.error
        found[entry_id] |= secrets_in(message, document, error, masker)
        found[entry_id].update(*(masking.secrets_in(report, masker) for report in borrowed))
    return {entry_id: values for entry_id, values in found.items() if entry_id not in unread}


def _options_of(source_ids: Collection[int]) -> dict[int, dict[str, str]]:
    return {
        each.pk: each.readable_options
        for each in source_queries.sources(EVERYTHING).filter(pk__in=source_ids)
    }


def _secrets_of_explained_entries(
    event_ids: Sequence[int], masker: Masker, max_bytes: int
) -> dict[int, set[str] | None]:
    """Return, for each event, the secrets of the entry that it explains, which it may quote."""
    links = (
        error_queries.explanations()
        .filter(event__among=event_ids)
        .order_by("event_id", "entry_id")
        .distinct("event_id")
    )
    entries = dict(links.values_list("event_id", "entry_id"))
    found = secrets_of(set(entries.values()), masker, max_bytes)
    return {event_id: found.get(entry_id) for event_id, entry_id in entries.items()}


def _secrets_of_first_entries(group_id: int, masker: Masker) -> set[str]:
    # `+ 0` keeps the planner on the group's index, and from walking all entries by id.
    query = "SELECT id FROM dlq_entry WHERE group_id = %s ORDER BY id + 0 LIMIT %s"
    ids = [entry_id for (entry_id,) in sql.rows(query, [group_id, _FIRST_OF_A_GROUP])]
    return set().union(*secrets_of(ids, masker).values())
