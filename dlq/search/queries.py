"""Searching. The index answers for the entries that it holds, and the others are read by the same rules."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import compress, islice
from typing import NamedTuple

from django.core.exceptions import EmptyResultSet
from django.db import OperationalError, transaction
from django.db.models import Max, QuerySet
from psycopg.errors import QueryCanceled

from dlq.entries.models import Entry
from dlq.payloads.decoding import decode
from dlq.search import conditions, digits, masked, stored
from dlq.search.conditions import All, Condition, FieldValue, Leaf, Sql, Word
from dlq.search.models import IndexSettings, SharedTokens
from dlq.search.stored import Settings, StoredEntry
from dlq.sources.queries import names
from triage.access.scope import EVERYTHING
from triage.core import sql
from triage.core.problems import Problem

SECONDS = 20
_SLOWEST_MASKING = 3e-6  # seconds a character, for text that is full of secrets
_EVERY_ID = f"{{[0,{2**63 - 1})}}"
# Fewer digits than this are found in too many entries to be worth looking for.
_FEWEST_DIGITS = 4

# One statement, so that both are of one moment. A row's digits are split into its entries' only if they may
# match. Appending '' fetches a long value once, however many tests follow. Each OFFSET 0 keeps that order.
_PENDING = """
SELECT (SELECT coalesce(range_agg(part), '{{}}')::text FROM search_pending, unnest(entries) part),
       (SELECT coalesce(range_agg(part), '{{}}')::text FROM (
            SELECT unnest(entries) FROM search_pending WHERE digits IS NULL OR NOT %s
            UNION ALL
            SELECT int8range(first + number - 1, first + number)
            FROM (
                SELECT lower(entries), digits
                FROM (SELECT entries, digits || '' AS digits FROM search_pending OFFSET 0) whole
                WHERE %s AND {possible} OFFSET 0
            ) hit (first, joined), string_to_table(joined, ',') WITH ORDINALITY own (digits, number)
            WHERE {possible}
       ) parts (part))
"""
# An entry whose shared tokens are newer than those that were looked up is read, like a pending one.
# OFFSET 0 makes each range of pending ids one look in the primary key.
_CANDIDATES = """
SELECT array_agg(id), array_agg(certain) FROM (
    SELECT * FROM (
        SELECT e.id, e.failed_at, {certain} AND shared <= %s AS certain
        FROM ({entries}) e (id, failed_at) JOIN search_indexedentry ON entry_id = e.id
        WHERE ({possible} OR shared > %s) AND NOT entry_id <@ %s::int8multirange
        UNION ALL
        SELECT e.id, e.failed_at, false FROM unnest(%s::int8multirange) part, LATERAL (
            SELECT * FROM ({entries}) e (id, failed_at) WHERE id >= lower(part) AND id < upper(part) OFFSET 0
        ) e
    ) found {order} LIMIT %s
) candidates
"""
# The planner takes a small source for an average one, and would first read every other team's matches.
_ENTRY_BY_ENTRY = "; ".join(
    f"SET LOCAL enable_{method} = off" for method in ("bitmapscan", "seqscan", "hashjoin", "mergejoin")
)
# It overrates a word of stack frames many times, and would read a whole list of millions to join the matches to.
_NO_WHOLE_LIST = "SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off"
_FEW = """
SELECT ARRAY(
    SELECT generate_series(lower(part), upper(part) - 1) FROM unnest(%s::int8multirange) part
    UNION ALL SELECT entry_id FROM search_indexedentry WHERE {possible} OR shared > %s LIMIT %s
)
"""


class Count(NamedTuple):
    number: int
    exact: bool  # or else there are at least this many


class TooBroad(Problem):
    def __init__(self) -> None:
        super().__init__(
            f"This search cannot be answered exactly within {SECONDS} seconds. Filter by group, source or "
            "time, use single words or field=value, or try again once indexing has caught up.",
            code="search_too_broad",
            field="q",
        )


class Search:
    """One search. All that is asked of it shares one time limit, after which it raises `TooBroad`."""

    def __init__(
        self, condition: Condition, seconds: float | None = None, *, is_among_few: bool = False
    ) -> None:
        self._deadline = time.monotonic() + (seconds or SECONDS)
        self._longest_step = 0.0
        self._is_among_few = is_among_few  # The entries that will be searched are known to be few.
        self._condition = condition
        self._settings = Settings.current()
        self._shared: dict[str, list[int]] = {}
        # In this order: an entry that is not pending at this moment is in the index from now on.
        with self._time_limit():
            self._pending, self._to_read = self._find_pending()
            self._newest_key = SharedTokens.objects.aggregate(key=Max("key"))["key"] or 0
            self._possible = conditions.to_sql(self._condition, lambda leaf: self._test(leaf, "true"))
            self._certain = conditions.to_sql(self._condition, lambda leaf: self._test(leaf, "false"))

    def all(self, entries: QuerySet[Entry]) -> list[int]:
        """Return all of these entries that match now."""
        ids, certain = self.candidates(entries)
        return [*compress(ids, certain), *self.read(_doubtful(ids, certain))]

    def first(self, entries: QuerySet[Entry], limit: int, *, oldest_first: bool) -> list[int]:
        """Return the first matches in order of failure, reading no further than that takes."""
        order = "ORDER BY failed_at, id" if oldest_first else "ORDER BY failed_at DESC, id DESC"
        candidates = zip(*self.candidates(entries, order), strict=True)
        found: list[int] = []
        size = limit
        while len(found) < limit and (batch := list(islice(candidates, size))):
            read = set(self.read([each for each, certain in batch if not certain]))
            found += [each for each, certain in batch if certain or each in read]
            size = min(2 * size, 2_000)
        return found[:limit]

    def count(self, entries: QuerySet[Entry], most: int, seconds: float) -> Count:
        """Count the matches, as far as that is quick. This sets a new time limit."""
        self._deadline, number = time.monotonic() + seconds, 0
        with suppress(TooBroad):
            ids, certain = self.candidates(entries, limit=most)
            number = sum(certain)
            for _ in self.read(_doubtful(ids, certain)):
                number += 1
            return Count(number, len(ids) < most)
        return Count(number, False)

    def few_candidates(self, most: int, seconds: float, *words: Word) -> list[int] | None:
        """Return all the entries that may match and have these words, if the index soon finds fewer than `most`."""
        wanted = All((self._condition, *words))
        if conditions.evaluate(wanted, lambda leaf: leaf.negated or not isinstance(leaf, Word | FieldValue)):
            return None  # An entry could match without any one token.
        # PostgreSQL reads all that the index has for a token before it gives the first row.
        with suppress(TooBroad), self._time_limit(seconds):
            possible, params = conditions.to_sql(wanted, lambda leaf: self._test(leaf, "true"))
            # Given a limit, the planner would hope to reach it by reading the table from its start.
            sql.run("SET LOCAL enable_seqscan = off")
            values = [self._to_read, *params, self._newest_key, most]
            ((ids,),) = sql.rows(_FEW.format(possible=possible), values)
            return ids if len(ids) < most else None
        return None

    def candidates(
        self, entries: QuerySet[Entry], order: str = "", limit: int | None = None
    ) -> tuple[list[int], list[bool]]:
        """Return the entries that may match and, for each, whether that is certain without reading it."""
        try:
            inner, own = entries.order_by().values_list("id", "failed_at").query.sql_with_params()
        except EmptyResultSet:
            return [], []
        possible, wanted = self._possible
        certain, proofs = ("true", []) if self._certain == self._possible else self._certain
        query = _CANDIDATES.format(entries=inner, possible=possible, certain=certain, order=order)
        key = self._newest_key
        with self._time_limit():
            if self._is_among_few:
                sql.run(_ENTRY_BY_ENTRY)
            elif order:
                sql.run(_NO_WHOLE_LIST)
            ((ids, sure),) = sql.rows(
                query, [*proofs, key, *own, *wanted, key, self._pending, self._to_read, *own, limit]
            )
        return ids or [], sure or []

    def read(self, ids: list[int]) -> Iterator[int]:
        """Yield those of these entries that match, by reading them."""
        for entry in masked.mask(self._possible_matches(ids), self._settings.masker):
            if conditions.matches(self._condition, entry):
                yield entry.id

    def _possible_matches(self, ids: list[int]) -> Iterator[StoredEntry]:
        started = last = time.monotonic()
        for done, entry in enumerate(stored.load(ids, self._settings), 1):
            now = time.monotonic()
            self._longest_step, last = max(self._longest_step, now - last), now
            if now - started > 2:  # long enough to tell that the rest is hopeless
                self._require_time((now - started) * (len(ids) - done) / done / 3)
            self._require_time(0)
            if (body := decode(entry.message, entry.options)).passing:
                raise _registry_down(entry.source_id)
            text = stored.unmasked_text(entry, body)
            if conditions.could_match(self._condition, text.casefold()):
                self._require_time(min(len(text), 2 * stored.SEARCHED_CHARACTERS) * _SLOWEST_MASKING)
                yield entry

    def _require_time(self, seconds: float) -> None:
        """Refuse unless there is ample time for the next step, since a step cannot be interrupted."""
        if time.monotonic() + max(seconds, 3 * self._longest_step) > self._deadline:
            raise TooBroad

    def _find_pending(self) -> tuple[str, str]:
        """Return the ranges of ids that the index does not answer for, and those of them that could match."""
        if not IndexSettings.objects.filter(signature=self._settings.signature).exists():
            return _EVERY_ID, _EVERY_ID
        has_digits = not conditions.evaluate(self._condition, lambda leaf: not _required_digits(leaf))
        possible, params = conditions.to_sql(self._condition, _digits_test)
        query = _PENDING.format(possible=f"({possible} OR strpos(digits, '{digits.UNKNOWN}') > 0)")
        ((pending, to_read),) = sql.rows(query, [has_digits, has_digits, *params, *params])
        return pending, to_read

    def _test(self, leaf: Leaf, undecided: str) -> Sql:
        """Return a leaf's test of an indexed entry, whose tokens are its own and those that it shares."""
        if (test := leaf.sql()) is None:
            return undecided, []
        text, params = test
        if repr(test) not in self._shared:
            found = sql.rows(f"SELECT DISTINCT key FROM search_sharedtokens WHERE {text}", params)
            self._shared[repr(test)] = [key for (key,) in found]
        if keys := self._shared[repr(test)]:
            text, params = f"shared = ANY(%s::int8[]) OR {text}", [sql.id_array(keys), *params]
        return f"{'NOT ' * leaf.negated}({text})", params

    @contextmanager
    def _time_limit(self, seconds: float = math.inf) -> Iterator[None]:
        """Have PostgreSQL give up a statement at the deadline, or after so many seconds if that is sooner."""
        milliseconds = int(1000 * min(seconds, self._deadline - time.monotonic()))
        if milliseconds <= 0:
            raise TooBroad
        try:
            with transaction.atomic():
                sql.run("SELECT set_config('statement_timeout', %s, true)", [str(milliseconds)])
                yield
                transaction.set_rollback(True)  # or the limit would last for the caller's transaction
        except OperationalError as error:
            if isinstance(error.__cause__, QueryCanceled):
                raise TooBroad from None
            raise


def _doubtful(ids: list[int], certain: list[bool]) -> list[int]:
    return [each for each, sure in zip(ids, certain, strict=True) if not sure]


def _required_digits(leaf: Leaf) -> str:
    """Return digits that a matching entry must have in a row, if there are enough to rule others out."""
    longest = max(map(digits.of_text, leaf.needles), key=len, default=b"")
    return "" if leaf.negated or len(longest) < _FEWEST_DIGITS else longest.decode()


def _digits_test(leaf: Leaf) -> Sql:
    return "strpos(digits, %s) > 0", [_required_digits(leaf)]


def _registry_down(source_id: int) -> Problem:
    return Problem(
        f"Some entries of {names(EVERYTHING, [source_id])[source_id]} cannot be searched while its Schema Registry "
        "does not answer. Filter by another source, or try again later.",
        code="search_incomplete",
        field="q",
    )
