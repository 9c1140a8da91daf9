import random
from datetime import UTC, datetime, timedelta

import pytest

from dlq.entries import queries
from dlq.entries.models import Entry
from dlq.search import listing
from dlq.search.filters import Filter
from dlq.sources import queries as source_queries
from tests.dlq.search.stages import STAGES, reach
from triage.access.scope import EVERYTHING, Scope

START = datetime(2026, 3, 1, tzinfo=UTC)


def every_page(scope, wanted, limit, oldest_first):
    found, cursor = [], None
    while True:
        page = listing.page(scope, wanted, limit, cursor, oldest_first=oldest_first)
        found += [entry.pk for entry in page.items]
        if not (cursor := page.next):
            return found


def test_a_teams_list_is_its_entries_in_order_however_they_are_spread(api, http_service, collect):
    chance = random.Random(1)
    sources = [api("POST", "sources", {"name": f"s{n}", "url": http_service.url}) for n in range(5)]
    ids = sorted(source_queries.ids_named(EVERYTHING, [each.json()["name"] for each in sources]))
    for entry_id in collect(*(b"%d" % n for n in range(80))):
        Entry.objects.filter(pk=entry_id).update(
            source=chance.choices(ids, [9, 3, 1, 1, 3])[0],
            state=chance.choice(["open", "open", "skipped", "unknown"]),
            origin=chance.choice("ab"),
            failed_at=START + timedelta(hours=chance.randrange(12)),  # so that many are equal
        )
    scope = Scope(source_ids=frozenset(ids[:-1]))
    group = Entry.objects.first().group_id
    for given in (
        {},
        {"origin": "a"},
        {"group": group, "since": "2026-03-01T02:00", "until": "2026-03-01T09:00"},
    ):
        wanted = Filter.parse(given)
        expected = list(wanted.unsearched(scope).order_by("failed_at", "pk").values_list("pk", flat=True))
        assert every_page(scope, wanted, 4, oldest_first=True) == expected
        assert every_page(scope, wanted, 4, oldest_first=False) == expected[::-1]
    newest = queries.entries(scope).order_by("-failed_at", "-pk").values_list("pk", flat=True)
    expected = {pk for state in ("open", "skipped", "unknown") for pk in newest.filter(state=state)[:3]}
    assert set(queries.newest_ids(scope, group, 3)) == expected


def test_a_search_reads_on_where_the_first_pages_hold_some_matches(collect, monkeypatch):
    monkeypatch.setattr(listing, "FIRST_PAGES", 2)
    monkeypatch.setattr(listing, "COMMON", 1)
    wanted = [*range(0, 30, 5), 59]
    ids = collect(*(b"pear %d" % n if n in wanted else b"apple %d" % n for n in range(60)))
    reach(STAGES[-1])
    expected = list(
        Entry.objects.filter(pk__in=[ids[n] for n in wanted])
        .order_by("failed_at", "pk")
        .values_list("pk", flat=True)
    )
    assert every_page(EVERYTHING, Filter(q="pear"), 3, oldest_first=True) == expected
    assert every_page(EVERYTHING, Filter(q="pear"), 3, oldest_first=False) == expected[::-1]


@pytest.mark.parametrize(("stage", "few"), [("indexed", 3), ("indexed", 99), ("pending", 99)])
def test_a_rare_origin_is_listed_and_counted_in_full(collect, monkeypatch, stage, few):
    monkeypatch.setattr(listing, "FIRST_PAGES", 1)
    monkeypatch.setattr(listing, "FEW", few)
    monkeypatch.setattr(listing, "COUNTING_SECONDS", 20)
    ids = collect(*(b"refunds.eu %d" % n if n == 5 else b"%d" % n for n in range(20)))
    origins = {"refunds.eu": ids[0:3], "Refunds.EU": ids[3:4], "-": ids[6:8], "é" * 600: ids[8:9], "none": []}
    for origin, own in origins.items():
        Entry.objects.filter(pk__in=own).update(origin=origin)
    reach(stage)
    for origin, own in origins.items():
        wanted = Filter.parse({"origin": origin})
        assert sorted(every_page(EVERYTHING, wanted, 2, oldest_first=False)) == sorted(own)
        found = listing.EntryList(EVERYTHING, wanted)
        found.page(2)
        assert found.total() == (len(own), True)


def test_a_count_goes_beyond_the_entries_near_the_page(collect, monkeypatch):
    monkeypatch.setattr(listing, "MOST_LISTED", 4)
    monkeypatch.setattr(listing, "COUNTING_SECONDS", 20)
    collect(*(b"pear %d" % n for n in range(12)))
    reach(STAGES[-1])
    for most, expected in ((3, (3, False)), (10, (10, False)), (20, (12, True))):
        monkeypatch.setattr(listing, "MOST_COUNTED", most)
        found = listing.EntryList(EVERYTHING, Filter(q="pear"))
        assert found.page(2).next and found.total() == expected


@pytest.mark.parametrize("q", ["pear", "-apple", "pear OR plum", "n>57"])
def test_a_short_list_is_searched_to_its_end(collect, monkeypatch, q):
    monkeypatch.setattr(listing, "FIRST_PAGES", 1)
    ids = collect(*(b'{"n": %d, "is": "%s"}' % (59 - n, b"pear" if n < 2 else b"apple") for n in range(8)))
    reach(STAGES[-1])
    scope = Scope(source_ids=frozenset([Entry.objects.first().source_id]))
    for few in (1, 99):
        monkeypatch.setattr(listing, "FEW", few)
        assert every_page(scope, Filter(q=q), 2, oldest_first=False) == ids[1::-1]
