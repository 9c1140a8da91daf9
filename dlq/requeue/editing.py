"""Editing entries as they are sent, so that those that never leave stay as they were."""

import msgspec

from dlq.message import Message
from dlq.models import Action
from dlq.payloads import edit as edits
from triage import sql
from triage.errors import policy


def edited(action: Action, message: Message) -> Message:
    """Raises `EditError`."""
    edit = msgspec.json.decode(bytes(action.edit or b""), type=edits.Edit)
    return msgspec.structs.replace(message, body=edits.apply(edit, message.body, policy.masker()))


def save_revisions(bodies: dict[int, bytes | None]) -> dict[int, int]:
    """Make each body its entry's current revision, and return the revisions' numbers by entry id."""
    query = """
        WITH saved AS (
            INSERT INTO dlq_revision
                (entry_id, number, kind, body, key, packed, fingerprint_id, error_type, error_message, words)
            SELECT e.id, greatest(e.revision, e.failure) + 1, 'edited', n.body,
                r.key, r.packed, r.fingerprint_id, r.error_type, r.error_message, r.words
            FROM unnest(%s::int8[], %b::bytea[]) n (entry_id, body)
            JOIN dlq_entry e ON e.id = n.entry_id JOIN dlq_revision r ON r.entry_id = e.id AND r.number = e.revision
            RETURNING entry_id, number
        )
        UPDATE dlq_entry e SET revision = s.number FROM saved s WHERE e.id = s.entry_id RETURNING e.id, e.revision
    """
    return dict(sql.binary_rows(query, [sql.id_array(bodies), list(bodies.values())]))
