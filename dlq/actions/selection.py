"""Freezing which entries an action is about."""

from collections import Counter

import msgspec
from django.core.exceptions import EmptyResultSet
from django.db.models import BooleanField, Case, Exists, OuterRef, Q, QuerySet, Value, When
from django.db.models.expressions import RawSQL

from dlq.actions import destinations, queries, redirects
from dlq.actions.models import Kind, Outcome, Selection, Tally
from dlq.actions.request import ActionRequest, role_for
from dlq.entries import queries as entry_queries
from dlq.entries import transitions
from dlq.entries.models import ERASED, Entry, State
from dlq.entries.transitions import Move
from dlq.search.filters import Filter
from dlq.sources import queries as source_queries
from triage.access.roles import Actor
from triage.access.scope import EVERYTHING, Scope
from triage.core import sql
from triage.core.problems import Problem

NO_ORIGIN = "No origin is known; name a destination to requeue it."
OWN_QUEUE = "{} is this source's own dead-letter queue, so the message would only be collected again."
NEVER_TAKEN = "Collecting left its job at the broker, so there is nothing to give back. Skip it instead."
_EXPIRED = "selection: this preview has expired; make a new one."

# A larger selection takes long to claim. Its oldest entries are put first, so that some can leave at once.
LARGE, OLDEST = 10_000, 1_000

MOVES = {
    Kind.REQUEUE: Move.REQUEUE,
    Kind.GIVE_BACK: Move.REQUEUE,
    Kind.RESEND: Move.RESEND,
    Kind.SEND_AGAIN: Move.SEND_AGAIN,
    Kind.MARK_SENT: Move.MARK_SENT,
    Kind.MARK_UNKNOWN: Move.MARK_UNKNOWN,
    Kind.SKIP: Move.SKIP,
    Kind.REOPEN: Move.REOPEN,
}
# The states from which each kind of action takes an entry.
FROM_STATES: dict[str, tuple[str, ...]] = {
    **{kind: transitions.MOVES[move].before for kind, move in MOVES.items()},
    Kind.ERASE: (State.SKIPPED, State.REQUEUED),
    Kind.ANNOTATE: tuple(State.values),
}


# Reading the entries again is quicker than keeping millions of rows in a temporary file.
_FREEZE = """
    WITH judged AS NOT MATERIALIZED ({judged}), tallies AS (
        SELECT reason, source_id, origin, group_id, count(*) AS n, min(id) AS example, min(failed_at) AS first,
            max(failed_at) AS last, count(*) FILTER (WHERE attempt_count > 0) AS tried
        FROM judged GROUP BY reason, source_id, group_id, origin
    ), total AS (
        SELECT coalesce(sum(n), 0) AS n, min(first) AS earliest, max(last) AS latest FROM tallies WHERE reason = 0
    ), oldest AS (
        SELECT id FROM judged WHERE reason = 0 AND state = %s AND (SELECT n > %s FROM total)
        ORDER BY failed_at, id LIMIT %s
    )
    INSERT INTO dlq_selection (
        id, kind, "to", description, entry_ids, count, oldest, tallies, left_out, sources, frozen_at,
        first_failed_at, last_failed_at
    )
    SELECT %s, %s, %s, %s,
        ARRAY(TABLE oldest) || ARRAY(SELECT id FROM judged WHERE reason = 0 AND id NOT IN (TABLE oldest)),
        n, (SELECT count(*) FROM oldest),
        (
            SELECT coalesce(jsonb_agg(jsonb_build_array(source_id, origin, group_id, n, example, first, tried)), '[]')
            FROM tallies WHERE reason = 0
        ),
        '{{}}', '{{}}', clock_timestamp(), earliest, latest
    FROM total
    RETURNING count, oldest, frozen_at, first_failed_at, last_failed_at,
        ARRAY(SELECT ARRAY[reason, source_id, sum(n)::int8] FROM tallies GROUP BY reason, source_id)
"""


def select(actor: Actor, request: ActionRequest) -> Selection:
    """Return the selection that the request names, or a new one of what matches at this moment."""
    scope, allowed = actor.scope, actor.scope_as(role := role_for(request.action))
    only_seen = (
        {} if allowed == scope else {f"You do not have the {role} role in its team.": ~allowed.of_sources()}
    )
    if request.selection:
        selection = previewed(allowed, request)
    elif request.ids:
        ids = set(request.ids)
        entries = entry_queries.entries(scope).filter(id__in=sql.ids_subquery(ids))
        words = f"entry {request.ids[0]}" if len(ids) == 1 else f"{len(ids):,} chosen entries"
        selection = freeze(entries, request, words, len(ids), only_seen)
    elif wanted := Filter.parse(request.filter or {}):
        left_out = only_seen | _handled_since(request, wanted)
        selection = freeze(wanted.entries(scope), request, wanted.describe(scope), None, left_out)
    else:
        raise Problem(
            "filter: an empty filter would take every entry; name at least one condition.", field="filter"
        )
    redirects.check_selection(actor, selection)
    if request.edit and request.edit.body is not None and selection.count > 1:
        raise Problem("edit: a whole body can replace only one entry's.", field="edit")
    return selection


def _handled_since(request: ActionRequest, wanted: Filter) -> dict[str, Q]:
    """Leave out what has been handled since the action that a filter names, whose own outcomes do not change."""
    if request.action != Kind.SEND_AGAIN or not wanted.action or wanted.outcome in (None, Outcome.CONFIRMED):
        return {}
    since = queries.attempts(EVERYTHING).filter(action__gt=wanted.action, outcome=Outcome.CONFIRMED)
    handled = Exists(since.filter(entry=OuterRef("id")))
    return {"A later action has sent it, and its consumer has confirmed that.": Q(handled)}


def previewed(scope: Scope, request: ActionRequest) -> Selection:
    selection = Selection.objects.defer("entry_ids", "tallies").filter(id__in=[request.selection]).first()
    if selection is None or not all(map(scope.has_source, selection.source_ids)):
        raise Problem(_EXPIRED, field="selection")
    if selection.kind != request.action or (request.to and request.to != selection.to):
        raise Problem("selection: the preview was of another action or destination.", field="selection")
    if request.edit and request.encoded_edit != (selection.edit and bytes(selection.edit)):
        raise Problem(
            "selection: the preview was not of this edit; make a new one with it.", field="selection"
        )
    return selection


def _exclusions(request: ActionRequest) -> dict[str, Q]:
    """Return why an entry would be left out. The first reason that holds is the one given."""
    kind, states = request.action, FROM_STATES[request.action]
    reasons = {_wrong_state(states): ~Q(state__in=states)}
    if kind in (Kind.REOPEN, Kind.ERASE):
        reasons[ERASED] = Q(unsendable=ERASED)
    if kind == Kind.GIVE_BACK:
        in_place = [source.pk for source in source_queries.sources(EVERYTHING) if source.in_place]
        reasons[NEVER_TAKEN] = Q(source_id__in=in_place)
        not_collected = _of_sources(paused=True, pushed=False) | _of_sources(mode="watch")
        reasons["Its source is not a paused or watched queue."] = ~not_collected
    elif kind.sends:
        reasons["It is not a message that can be sent; its page says why."] = ~Q(unsendable="")
        if request.to:
            reasons["Its source is pushed, and sends only to its own URL."] = _of_sources(pushed=True)
        else:
            reasons[NO_ORIGIN] = Q(origin="") & _of_sources(pushed=False, requeue_to="")
        if kind == Kind.REQUEUE and not request.include_duplicates:
            reasons["It is a possible duplicate of another entry."] = Q(possible_duplicate=True)
    return reasons


def _wrong_state(states: tuple[str, ...]) -> str:
    if State.UNKNOWN not in states or not (others := [each for each in State.values if each not in states]):
        return f"It is not {' or '.join(states)}."
    return f"It is {', '.join(others[:-1])} or {others[-1]}."


def _of_sources(**conditions: object) -> Q:
    return Q(source_id__in=source_queries.sources(EVERYTHING).filter(**conditions).values("id"))


def freeze(
    entries: QuerySet[Entry],
    request: ActionRequest,
    words: str,
    expected: int | None = None,
    also_leave_out: dict[str, Q] | None = None,
) -> Selection:
    """Save entries as a selection, in one statement, so that its ids and its numbers are of one moment."""
    reasons = _exclusions(request) | (also_leave_out or {})
    judged, params = _judged(entries, list(reasons.values()))
    selection = Selection(
        kind=request.action, to=request.to or "", edit=request.encoded_edit, description=words
    )
    oldest = [FROM_STATES[request.action][0], LARGE, OLDEST if request.action.sends else 0]
    given = [*params, *oldest, selection.pk, selection.kind, selection.to, words]
    ((selection.count, selection.oldest, *times, found),) = sql.rows(_FREEZE.format(judged=judged), given)
    selection.frozen_at, selection.first_failed_at, selection.last_failed_at = times
    selection.source_counts = {str(source_id): count for reason, source_id, count in found if not reason}
    by_reason: Counter[int] = Counter()
    for reason, _, count in found:
        by_reason[reason] += count
    _refuse_own_queue(selection.to, selection.source_ids)
    selection.sources = destinations.freeze(selection.source_ids if request.action.sends else [])
    missing = 0 if expected is None else expected - by_reason.total()
    counted = [*((why, by_reason[n]) for n, why in enumerate(reasons, 1)), ("It does not exist.", missing)]
    selection.left_out = {reason: count for reason, count in counted if count}
    rest = {name: getattr(selection, name) for name in ("left_out", "sources", "source_counts", "edit")}
    Selection.objects.filter(pk=selection.pk).update(**rest)
    return selection


def _judged(entries: QuerySet[Entry], reasons: list[Q]) -> tuple[str, tuple[object, ...]]:
    """Return a query of the entries, each with the number of the first reason that holds for it, or 0."""
    cases = [When(condition, then=Value(number)) for number, condition in enumerate(reasons, 1)]
    columns = ("id", "source_id", "origin", "group_id", "state", "failed_at", "attempt_count", "reason")
    try:
        judged = entries.order_by().annotate(reason=Case(*cases, default=Value(0)))
        return judged.values(*columns).query.sql_with_params()
    except EmptyResultSet:
        return _judged(entry_queries.entries(EVERYTHING).filter(id=0), reasons)


def tallies_of(selection: Selection) -> list[Tally]:
    stored = Selection.objects.filter(pk=selection.pk).values_list("tallies", flat=True).first()
    if stored is None:  # An earlier release made it.
        raise Problem(_EXPIRED, field="selection")
    return msgspec.convert(stored, list[Tally])


def _refuse_own_queue(to: str, source_ids: list[int]) -> None:
    if to and any(
        source.broker.is_own_queue(to)
        for source in source_queries.sources(EVERYTHING).filter(id__in=source_ids)
    ):
        raise Problem(
            f"to: {OWN_QUEUE.format(to)} To hand entries back, use “Give back” (give_back).", field="to"
        )


def entries_of(selection: Selection, count: int, start: int = 0) -> QuerySet[Entry]:
    """Return `count` of a selection's entries, from place `start` on."""
    among = "id = ANY((SELECT entry_ids[%s:%s] FROM dlq_selection WHERE id = %s)::int8[])"
    return entry_queries.entries(EVERYTHING).filter(
        RawSQL(among, [start + 1, start + count, selection.pk], BooleanField())
    )
