"""Search. The index answers for the entries that it holds; the others are read, by the same rules."""

import time
from dataclasses import dataclass, field

from django.db.models import QuerySet

from dlq.models import Entry, State
from dlq.search import idsets, index, terms
from dlq.search.idsets import IdSet
from dlq.search.loading import Lens, load
from dlq.search.sifting import sift
from triage.problems import Problem

READING_SECONDS = 20
# A backlog of up to this many entries is read whole, without sifting.
READ_WHOLE = 2000
_MOST_READ = 100_000
_BATCH = 256
# How many pages of the list are searched before all of it is: first these, then more if a backlog is long.
FIRST_PAGES = 10
BACKLOG_PAGES = 400
_BY_FAILURE = (("failed_at", "id"), ("-failed_at", "-id"))


def narrow(entries: QuerySet[Entry], q: str, enough: int | None) -> QuerySet[Entry]:
    """Those that match `q` now. With `enough`, only that many at the start of their order are complete."""
    query = terms.parse(q)
    if not query:
        return entries
    search = _Search(entries, query, Lens.current())
    indexed, waiting = index.coverage(search.lens)
    search.sifts = idsets.size(waiting) > READ_WHOLE
    if not (enough and search.finds_early(indexed, waiting, enough)):
        search.look(indexed, waiting, enough)
    if enough and idsets.size(search.found) > idsets.FEW:
        search.found = idsets.of(search.ordered(search.found, enough))
    return entries.filter(idsets.condition("pk", search.found))


def _first(entries: QuerySet[Entry], limit: int) -> list[int]:
    """The indexes are in order within each state, so take the start of each state and merge those."""
    starts = [entries.filter(state=state).values_list("id", "failed_at")[:limit] for state in State.values]
    merged = starts[0].union(*starts[1:], all=True).order_by(*entries.query.order_by)
    return [each for each, _ in merged[:limit]]


@dataclass
class _Search:
    entries: QuerySet[Entry]
    query: list[terms.Term]
    lens: Lens
    found: IdSet = field(default_factory=dict)
    read: IdSet = field(default_factory=dict)
    sifts: bool = False
    seconds_read: float = 0

    @property
    def rare(self) -> bool:
        return any(terms.is_id(needle) for term in self.query for needle in term.needles)

    def finds_early(self, indexed: IdSet, waiting: IdSet, enough: int) -> bool:
        """Search only the start of the list, which costs the same however long the list is."""
        if self.rare or tuple(self.entries.query.order_by) not in _BY_FAILURE:
            return False
        for pages, spared in ((FIRST_PAGES, idsets.union(indexed, waiting)), (BACKLOG_PAGES, waiting)):
            if idsets.size(spared) > 4 * pages * enough:
                ids = _first(self.entries, pages * enough)
                start = idsets.of(ids)
                self.look(idsets.both(start, indexed), idsets.both(start, waiting), enough)
                if idsets.size(self.found) >= enough or len(ids) < pages * enough:
                    return True
        return False

    def look(self, indexed: IdSet, waiting: IdSet, enough: int | None) -> None:
        hits, proven = self._ask_index(indexed)
        self.found = idsets.union(self.found, proven)
        doubtful = idsets.without(hits, proven)
        unread = idsets.without(idsets.union(doubtful, waiting), self.read)
        if unread and not (enough and self.fills_from_start(unread, enough)):
            if self.sifts and waiting:
                unread = idsets.union(doubtful, sift(waiting, self.query))
            self.read_in_order(unread, enough)

    def _ask_index(self, hits: IdSet) -> tuple[IdSet, IdSet]:
        """Those that have every token, and those of them that need no reading to prove a phrase."""
        wanted = [tokens for term in self.query for tokens in term.wanted]
        for tokens in sorted(wanted, key=lambda each: -max(map(len, each), default=0)):
            hits = index.having(tokens, hits)
        proven = hits
        for term in self.query:
            if term.phrase:
                proven = index.having([term.proof], proven) if term.proof else {}
        return hits, proven

    def fills_from_start(self, unread: IdSet, enough: int) -> bool:
        """A common term fills its page from the first few entries, however many are waiting."""
        if self.rare or idsets.size(unread) <= _BATCH:
            return False
        ids = self.ordered(idsets.union(self.found, unread), 2 * enough)
        self._read([each for each in ids if idsets.has(unread, each)])
        return sum(idsets.has(self.found, each) for each in ids) >= enough

    def read_in_order(self, unread: IdSet, enough: int | None) -> None:
        ids = self.ordered(idsets.without(unread, self.read), _MOST_READ)
        matched = 0
        for at in range(0, len(ids), _BATCH):
            if enough and matched >= enough:
                return
            hopeless = (at + _BATCH if enough else len(ids)) >= _MOST_READ
            if hopeless or self.seconds_read > READING_SECONDS:
                raise Problem(
                    "Too many entries would have to be read to answer this search exactly. Filter by group "
                    "or source, use single words or field=value, or try again once indexing has caught up.",
                    code="search_too_broad",
                    field="q",
                )
            started = time.monotonic()
            matched += self._read(ids[at : at + _BATCH])
            self.seconds_read += time.monotonic() - started

    def ordered(self, ids: IdSet, limit: int) -> list[int]:
        chosen, order = self.entries.filter(idsets.condition("pk", ids)), self.entries.query.order_by
        if idsets.size(ids) <= idsets.FEW or limit > idsets.FEW or tuple(order) not in _BY_FAILURE:
            return list(chosen.values_list("pk", flat=True)[:limit])
        return _first(chosen, limit)

    def _read(self, ids: list[int]) -> int:
        parts = load({each: 1 << offset for offset, each in enumerate(ids)}, self.lens)
        matches = [
            ids[offset] for contents in parts for offset in idsets.offsets(contents.matching(self.query))
        ]
        self.found = idsets.union(self.found, idsets.of(matches))
        self.read = idsets.union(self.read, idsets.of(ids))
        return len(matches)
