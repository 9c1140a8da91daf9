"""The list of an action's entries, or of an outcome's, is whole whichever way it is read."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from dlq.actions.models import Action, Attempt
from dlq.entries.models import Entry
from dlq.search import listing
from dlq.search.filters import Filter
from tests.dlq.engine import connect, push
from triage.access.scope import EVERYTHING

START = datetime(2026, 3, 1, tzinfo=UTC)


@pytest.fixture
def in_order(db, http_service):
    """Entries by failure, which is not the order of their ids. Some failed at the same moment."""
    connect(http_service.url)
    chance = random.Random(1)
    times = [START + timedelta(microseconds=chance.randrange(400)) for _ in range(300)]
    push(*({"body": f"n{n}", "failed_at": at.isoformat()} for n, at in enumerate(times)))
    return list(Entry.objects.order_by("failed_at", "id").values_list("pk", flat=True))


def paged(wanted, oldest_first):
    ids, cursor = [], None
    while True:
        page = listing.page(EVERYTHING, wanted, 3, cursor, oldest_first=oldest_first)
        ids += [entry.pk for entry in page.items]
        if not (cursor := page.next):
            return ids


def check(wanted, expected):
    assert paged(wanted, oldest_first=True) == paged(wanted, oldest_first=False)[::-1] == expected
    assert sorted(wanted.entries(EVERYTHING).values_list("pk", flat=True)) == sorted(expected)
    total = listing.EntryList(EVERYTHING, wanted).total()
    assert total == (min(len(expected), listing.MOST_COUNTED), len(expected) < listing.MOST_COUNTED)


def skip(api, work, ids):
    assert api("POST", "actions", {"action": "skip", "ids": ids, "note": "Why."}).status_code == 202
    return work()


@pytest.mark.parametrize("period_is_known", [True, False])
def test_an_action_with_dense_and_sparse_stretches(in_order, api, work, monkeypatch, period_is_known):
    monkeypatch.setattr(listing, "MOST_COUNTED", 20)
    chosen = in_order[20:70] + in_order[70:200:45] + in_order[200:280:2]
    action = skip(api, work, chosen)
    if not period_is_known:
        Action.objects.update(first_failed_at=None, last_failed_at=None)
    Entry.objects.filter(pk__in=chosen[::30]).update(state="open")
    check(Filter(action=action.pk), chosen)
    check(Filter(action=action.pk, state="open"), chosen[::30])
    check(Filter(action=action.pk, until="2026-02-01"), [])
    since = Entry.objects.get(pk=in_order[100]).failed_at
    later = set(Entry.objects.filter(failed_at__gte=since).values_list("pk", flat=True))
    check(Filter(action=action.pk, since=since.isoformat()), [pk for pk in chosen if pk in later])


def test_an_outcome_over_several_actions(in_order, api, work):
    source = Entry.objects.first().source
    for number, (ids, outcome) in enumerate(
        [(in_order[10:120], "sent"), (in_order[100:140:3], "bounced")], 1
    ):
        action = skip(api, work, ids)
        row = {
            "action": action,
            "source": source,
            "number": number,
            "wave": 1,
            "revision": 0,
            "outcome": outcome,
        }
        Attempt.objects.bulk_create(Attempt(entry_id=pk, **row) for pk in ids)
        Entry.objects.update(state="open")
    check(Filter(outcome="bounced"), in_order[100:140:3])
    check(Filter(outcome="sent"), [pk for pk in in_order[10:120] if pk not in in_order[100:140:3]])
    check(Filter(outcome="refused"), [])


def test_a_page_of_a_large_old_action_does_not_begin_by_finding_all_its_entries(
    in_order, api, work, monkeypatch
):
    action = skip(api, work, in_order[:100])
    monkeypatch.delattr(listing.ActedOn, "found_first")
    page = listing.page(EVERYTHING, Filter(action=action.pk), 3)
    assert [entry.pk for entry in page.items] == in_order[99:96:-1]
