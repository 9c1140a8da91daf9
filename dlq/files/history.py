"""An entry's revisions, attempts and notes, as an export holds them.

An import does not turn these into actions, since a file must not be able to say who did what here, nor have
its attempts counted and traced. They are kept in a hidden property of the message, for the entry's page
and the next export.
"""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

import msgspec
from msgspec import UNSET, Struct
from msgspec.structs import replace

from dlq.actions import queries as action_queries
from dlq.actions.models import Action, Attempt
from dlq.entries.models import Revision
from dlq.files import messages
from dlq.wire.message import FailureInfo, Message
from triage.access.scope import EVERYTHING
from triage.core import amounts
from triage.diagnosis.types import Error

_PROPERTY = "_history"


class RevisionRecord(messages.MessageRecord, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    number: int
    kind: str
    at: datetime
    body_of: int | None = None  # instead of a body: the revision that has an equal one
    error: Error | None = None
    route: FailureInfo = msgspec.field(default_factory=FailureInfo)


class NoteRecord(Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """An action that touched the entry."""

    action: int
    kind: str
    actor: str
    at: datetime
    note: str = ""


class AttemptRecord(NoteRecord, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    id: str
    revision: int
    outcome: str
    destination: str = ""
    reason: str = ""
    position: str | None = None
    same_error: bool | None = None
    finished_at: datetime | None = None


class History(Struct):
    revision: int = 0  # the one that a requeue would send
    revisions: list[RevisionRecord] = []  # empty while there is only one
    attempts: list[AttemptRecord] = []
    notes: list[NoteRecord] = []


class Actions:
    """What was done to some entries, read at once."""

    def __init__(self, entry_ids: Sequence[int]) -> None:
        self.attempts: defaultdict[int, list[AttemptRecord]] = defaultdict(list)
        self.notes: defaultdict[int, list[NoteRecord]] = defaultdict(list)
        attempts = list(
            action_queries.attempts(EVERYTHING).filter(entry__in=entry_ids).order_by("started_at")
        )
        items = list(action_queries.items(EVERYTHING).filter(entry__in=entry_ids).order_by("action_id"))
        ids = {each.action_id for each in attempts} | {each.action_id for each in items}
        actions = (
            action_queries.actions(EVERYTHING)
            .only("kind", "actor", "note", "token", "created_at")
            .in_bulk(ids)
        )
        for attempt in attempts:
            self.attempts[attempt.entry_id].append(_attempt(attempt, actions[attempt.action_id]))
        for item in items:
            self.notes[item.entry_id].append(_note(actions[item.action_id]))


def of(current: Revision, revisions: Sequence[Revision], actions: Actions) -> History:
    """Return what an import brought, and then what has happened here."""
    before = carried(current.message)
    # The first revision here is the one that was current in the file, and later ones continue its numbers.
    last = max((each.number for each in before.revisions), default=0)
    numbers = {each.number: each.number + last for each in revisions} | {0: before.revision}
    added = revisions[1:] if before.revisions or len(revisions) == 1 else revisions
    attempts = [
        replace(each, revision=numbers.get(each.revision, 0)) for each in actions.attempts[current.entry_id]
    ]
    return History(
        numbers[current.number],
        before.revisions + [_revision(each, numbers) for each in added],
        before.attempts + attempts,
        before.notes + actions.notes[current.entry_id],
    )


def carried(message: Message) -> History:
    """Return the history that an import brought with a message."""
    packed = message.properties.get(_PROPERTY)
    return msgspec.msgpack.decode(packed, type=History) if isinstance(packed, bytes) else History()


def carry(message: Message, history: History) -> None:
    message.properties = without_history(message).properties
    if history != History():
        message.properties[_PROPERTY] = msgspec.msgpack.encode(history)


def without_history(message: Message) -> Message:
    return replace(
        message, properties={n: value for n, value in message.properties.items() if n != _PROPERTY}
    )


def with_history_of(stored: Message, message: Message) -> Message:
    kept = {name: value for name, value in stored.properties.items() if name == _PROPERTY}
    return replace(message, properties=without_history(message).properties | kept)


def in_words(steps: Sequence[NoteRecord]) -> str:
    """Describe each step in a line, for people who read a spreadsheet."""
    return "\n".join(
        f"{amounts.clock_time(step.at, seconds=True, year=True)}, {step.actor}: {step.kind}"
        + (f", {step.outcome}" if isinstance(step, AttemptRecord) else "")
        + (f". {step.note}" if step.note else "")
        for step in sorted(steps, key=lambda step: step.at.timestamp())
    )


def _revision(revision: Revision, numbers: dict[int, int]) -> RevisionRecord:
    body_of, revision.body_of = revision.body_of, None  # or its message would fetch that body again
    record = RevisionRecord(
        number=numbers[revision.number],
        kind=revision.kind,
        at=revision.created_at,
        error=revision.info.error,
        route=replace(revision.info, error=None),
        **messages.fields_of(without_history(revision.message)),
    )
    return (
        record if body_of is None else replace(record, body=UNSET, body_base64=None, body_of=numbers[body_of])
    )


def _note(action: Action) -> NoteRecord:
    return NoteRecord(
        action=action.pk, kind=action.kind, actor=action.actor, at=action.created_at, note=action.note
    )


def _attempt(attempt: Attempt, action: Action) -> AttemptRecord:
    own = ("revision", "outcome", "destination", "reason", "position", "same_error", "finished_at")
    fields = msgspec.structs.asdict(_note(action)) | {name: getattr(attempt, name) for name in own}
    fields |= {"id": action.attempt_id(attempt.entry_id), "at": attempt.started_at}
    return AttemptRecord(**fields)
