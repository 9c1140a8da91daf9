"""An entry as pages, the API and commands show it. All is masked, unless a reveal was permitted and recorded."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache

from django.http import HttpResponse

from dlq import conventions, payloads
from dlq.actions import queries as action_queries
from dlq.actions.models import Attempt, Outcome
from dlq.actions.selection import NO_ORIGIN
from dlq.entries import causes, masking
from dlq.entries.models import Entry, Revision, State
from dlq.entries.views.imported import ImportedStep, imported_steps
from dlq.payloads.decoding import may_need_schema
from dlq.payloads.excerpts import Excerpt, excerpt
from dlq.payloads.masking import for_message
from dlq.wire.message import Header, Message
from triage.access import audit
from triage.access.roles import Actor, Role
from triage.access.scope import EVERYTHING, Scope
from triage.core import sql
from triage.core.caches import emptied_when_idle
from triage.core.problems import Problem
from triage.diagnosis.masking import Masker
from triage.diagnosis.types import Cause
from triage.errors import active_rules
from triage.errors import details as error_details
from triage.errors.masking import LIST_BYTES
from triage.errors.queries import EXPLANATIONS, as_seen

_LONGEST_VALUE = 20_000
# The last column changes whenever one of the entry's revisions is written, or an event is matched to it.
_SUMMARISED = f"""
    SELECT w.entry_id, r.error_type, r.error_message, first.key, first.message_id, coalesce(sent.body_of, sent.number),
           concat(ARRAY(SELECT (xmin, ctid) FROM dlq_revision WHERE entry_id = w.entry_id),
                  ARRAY(SELECT event_id FROM {EXPLANATIONS} x WHERE entry_id = w.entry_id), w)
    FROM unnest(%s::int8[], %s::int4[], %s::int4[]) w (entry_id, number, revision)
    JOIN dlq_revision r USING (entry_id, number)
    JOIN dlq_revision first ON (first.entry_id, first.number) = (w.entry_id, 0)
    JOIN dlq_revision sent ON (sent.entry_id, sent.number) = (w.entry_id, w.revision)
"""
POSSIBLE_DUPLICATE = (
    "A broker or a file brought it again: an equal entry is stored, or it was exported while being sent. "
    "A requeue leaves it out unless asked."
)


@dataclass
class ErrorLine:
    type: str
    message: str


@dataclass
class Summary:
    """What a list shows of an entry."""

    error: ErrorLine  # the latest root cause
    origin: str
    key: str  # or its message id: what tells one row of an incident from the next
    body: Excerpt


@dataclass
class HeaderLine:
    name: str
    value: str
    type: str


@dataclass
class Note:
    action: int
    kind: str
    actor: str
    at: datetime
    note: str


@dataclass
class Details:
    entry: Entry
    revealed: bool
    origin: str
    body: payloads.Payload
    key: str | None
    headers: list[HeaderLine]
    properties: dict[str, str]
    error: ErrorLine
    chain: tuple[Cause, ...]  # of the latest failure, outermost first
    attempts: list[Attempt]  # oldest first, with their actions; masked in place, so never to be saved
    history: list[Note]  # every action that touched it, oldest first
    revisions: list[Revision]  # oldest first, without their bytes loaded
    failures: list[tuple[Revision, ErrorLine]]  # newest first
    imported: list[ImportedStep]
    timeline_id: str  # an id that finds its timeline, if it has one that is not masked
    reason: str  # why it is still here, if something stands in its way

    @property
    def notes(self) -> list[Note]:
        return [each for each in self.history if each.note]


def summaries(
    scope: Scope, entries: Sequence[Entry], paths: Collection[str] | None = (), *, bodies: bool = True
) -> dict[int, Summary]:
    """Summarise entries by id, with the values of these `paths` of their bodies or, for None, of all.

    One whose body is too large to search for secrets shows only its group's title.
    """
    by_id, masker = {entry.pk: entry for entry in entries}, active_rules.masker()
    columns = ([getattr(each, name) for each in by_id.values()] for name in ("pk", "failure", "revision"))
    rows = sql.binary_rows(_SUMMARISED, list(map(sql.id_array, columns)))
    shown = (masker, bodies, None if paths is None else tuple(paths))
    kept = {row[0]: _kept_summary(row[-1], by_id[row[0]].origin, *shown) for row in rows}
    found = {entry_id: summary for entry_id, each in kept.items() for summary in each}
    rows = [row for row in rows if row[0] not in found]
    decoded: masking.Decoded = {}
    secrets = masking.secrets_of([row[0] for row in rows], masker, LIST_BYTES, decoded)
    changeable = {pk for (pk, _), each in decoded.items() if may_need_schema(*each)}
    as_seen(scope, [by_id[row[0]].group for row in rows if row[0] not in secrets])
    for entry_id, kind, message, key, message_id, body_number, _ in rows:
        entry, own, body = by_id[entry_id], masker.knowing(secrets.get(entry_id, ())), Excerpt()
        if entry_id not in secrets:
            kind, message, key, message_id = "", entry.group.title, None, None
            body.line = "(too large to show in a list)"
        elif bodies and (entry_id, body_number) in decoded:
            body = excerpt(*decoded[entry_id, body_number], own, paths)
        shown_key = _key(key or (message_id or "").encode(), own)
        found[entry_id] = Summary(_error_line(own, kind, message), _text(own, entry.origin), shown_key, body)
        if entry_id in secrets and entry_id not in changeable:
            kept[entry_id][:] = [found[entry_id]]
    return found


@emptied_when_idle
@lru_cache(maxsize=1_000)
def _kept_summary(*made_from: Hashable) -> list[Summary]:
    """Return the list, empty at first, that keeps a summary. Masking is slow, and a list reloads every two seconds."""
    return []


def _error_line(masker: Masker | None, kind: str, message: str) -> ErrorLine:
    return ErrorLine(_text(masker, kind), _text(masker, message))


def details(entry: Entry, revealed_by: Actor | None = None) -> Details:
    if revealed_by:
        _record_reveal(revealed_by, entry, "reveal")
    masker = None if revealed_by else masking.masker_of(entry)
    revisions = list(entry.revisions.defer("body", "packed").order_by("number"))
    loaded = {r.number: r for r in entry.revisions.filter(number__in={entry.revision, entry.failure})}
    message = loaded[entry.revision].message
    attempts = list(
        action_queries.attempts(EVERYTHING)
        .filter(entry=entry)
        .select_related("action")
        .order_by("started_at")
    )
    for attempt in attempts:
        attempt.destination, attempt.reason = (
            _text(masker, attempt.destination),
            _text(masker, attempt.reason),
        )
    failed = [each for each in reversed(revisions) if each.kind != Revision.Kind.EDITED]
    failures = [(each, _error_line(masker, each.error_type, each.error_message)) for each in failed]
    return Details(
        entry=entry,
        revealed=masker is None,
        origin=_text(masker, entry.origin),
        body=payloads.view(message, masker, entry.source.readable_options),
        key=None if message.key is None else _key(message.key, masker),
        headers=headers_of(message, masker),
        properties={
            _text(masker, n): _field(masker, n, str(v))
            for n, v in message.properties.items()
            if not n.startswith("_")
        },
        error=failures[0][1],
        chain=chain_of(loaded[entry.failure], masker),
        attempts=attempts,
        history=_history(entry, attempts, masker),
        revisions=revisions,
        failures=failures,
        imported=imported_steps(entry, message, masker),
        timeline_id=_timeline_id(loaded[entry.failure], masker or masking.masker_of(entry)),
        reason=_text(masker, _reason(entry, attempts)),
    )


def _timeline_id(failure: Revision, masker: Masker) -> str:
    ids = ((name, getattr(failure, name)) for name in ("correlation_id", "message_id", "trace_id"))
    return next((value for name, value in ids if value and masker.field(name, value) == value), "")


def download(actor: Actor, entry: Entry, number: int | None = None) -> HttpResponse:
    """Return the exact body of a revision, by default the one that a requeue would send.

    It is an attachment, so that no browser runs it. A header tells a null body from an empty one.
    """
    revision = entry.revisions.filter(number=entry.revision if number is None else number).first()
    if revision is None:
        raise Problem(f"Entry {entry.pk} has no revision {number}.", code="not_found", status=404)
    _record_reveal(actor, entry, "download")
    body = revision.message.body
    headers = {
        "Content-Disposition": f'attachment; filename="entry-{entry.pk}.bin"',
        "Cache-Control": "no-store",
        "Triage-Null-Body": "true" if body is None else "false",
    }
    return HttpResponse(body or b"", content_type="application/octet-stream", headers=headers)


def _record_reveal(actor: Actor, entry: Entry, verb: str) -> None:
    actor.require_in(Role.OPERATOR, entry.source.team_id)
    audit.record(actor, verb, f"entry {entry.pk}", team_ids=[entry.source.team_id])


def headers_of(message: Message, masker: Masker | None) -> list[HeaderLine]:
    masker = masker and for_message(masker, message, {})
    return [
        HeaderLine(
            _text(masker, header.name),
            payloads.header_text(message, header, masker)[:_LONGEST_VALUE],
            conventions.show(header)[1],
        )
        for header in message.headers
    ]


def _key(key: bytes, masker: Masker | None) -> str:
    return headers_of(Message(None, headers=[Header("", key)]), masker)[0].value


def chain_of(failure: Revision, masker: Masker | None) -> tuple[Cause, ...]:
    error = causes.borrowed_error(failure) or failure.info.error
    return error_details.chain_of(error, masker)


def _text(masker: Masker | None, text: str) -> str:
    return _field(masker, "", text)


def _field(masker: Masker | None, name: str, value: str) -> str:
    """Mask a value and then cut it, so that the cut cannot leave half of a secret unrecognised."""
    value = value[: 2 * _LONGEST_VALUE]
    return (masker.field(name, value) if masker else value)[:_LONGEST_VALUE]


def _history(entry: Entry, attempts: list[Attempt], masker: Masker | None) -> list[Note]:
    actions = [
        *action_queries.actions(EVERYTHING).filter(items__entry=entry),
        *(attempt.action for attempt in attempts),
    ]
    actions.sort(key=lambda action: action.created_at)
    return [
        Note(each.pk, each.kind, each.actor, each.created_at, _text(masker, each.note)) for each in actions
    ]


def _reason(entry: Entry, attempts: list[Attempt]) -> str:
    if entry.unsendable:
        return entry.unsendable
    if entry.held:
        return "Held behind an earlier entry with its key."
    if entry.state not in (State.OPEN, State.UNKNOWN):
        return ""
    if attempts and attempts[-1].outcome in (Outcome.REFUSED, Outcome.UNKNOWN):
        return attempts[-1].reason
    if not (entry.origin or entry.source.requeue_to or entry.source.pushed):
        return NO_ORIGIN
    return POSSIBLE_DUPLICATE if entry.possible_duplicate else ""
