from datetime import UTC, datetime, timedelta
from io import StringIO

import pytest
from django.core.management import call_command
from django.utils import timezone

from dlq.actions.models import Action, Attempt
from dlq.entries.models import Entry
from dlq.search import listing
from dlq.search.filters import Filter
from tests.dlq.engine import connect, push
from tests.dlq.search.stages import STAGES, reach
from triage.access.scope import EVERYTHING, Scope


@pytest.fixture
def ids(db, http_service):
    connect(http_service.url)
    times = [
        "2026-03-01T03:00:00Z",
        "2026-03-01T23:00:00Z",
        "2026-03-02T00:00:00Z",
        timezone.now().isoformat(),
    ]
    origins = ["orders", "orders.eu", "ada@example.org", "orders"]
    push(
        *(
            {"body": "word", "failed_at": at, "origin": origin}
            for at, origin in zip(times, origins, strict=True)
        )
    )
    return list(Entry.objects.order_by("pk").values_list("pk", flat=True))


def attempt(entry_id, outcome, number):
    entry, action = Entry.objects.get(pk=entry_id), Action.objects.create(kind="requeue", total=1)
    at = datetime(2026, 3, 3, tzinfo=UTC) + timedelta(hours=number)
    place = {"entry": entry, "action": action, "source": entry.source, "number": number}
    Attempt.objects.create(**place, wave=1, revision=0, outcome=outcome, started_at=at)
    return action.pk


@pytest.mark.parametrize(
    ("given", "positions"),
    [
        ({"origin": "orders"}, [0, 3]),
        ({"since": "2026-03-01T23:00Z"}, [1, 2, 3]),
        ({"since": "2026-03-02 01:00+02:00"}, [1, 2, 3]),
        ({"since": "2026-03-02T01:00:00 02:00"}, [1, 2, 3]),
        ({"until": "2026-03-01 23:00"}, [0]),
        ({"since": "2026-03-01", "until": "2026-03-01"}, [0, 1]),
        ({"since": "2h"}, [3]),
        ({"until": "2h", "origin": "orders", "q": "word"}, [0]),
        ({"outcome": "bounced"}, [1]),
        ({"outcome": "confirmed", "q": "word"}, [0]),
        ({"outcome": "refused"}, []),
        ({"class": "unknown", "origin": "orders.eu"}, [1]),
    ],
)
def test_a_filter_means_the_same_in_the_list_an_action_and_a_command(ids, api, given, positions):
    attempt(ids[0], "bounced", 1), attempt(ids[0], "confirmed", 2), attempt(ids[1], "bounced", 1)
    listed = api("GET", "entries", query_params={**given, "sort": "oldest"}).json()["items"]
    assert [item["id"] for item in listed] == [ids[at] for at in positions]
    request = {"action": "annotate", "note": "Why.", "filter": given, "dry_run": True}
    assert api("POST", "actions", request).json()["count"] == len(positions)
    options = [f"--{name}={value}" for name, value in given.items()]
    call_command("annotate", *options, "--note=Why.", "--dry-run", stdout=(printed := StringIO()))
    assert printed.getvalue().startswith(f"Annotate {len(positions)} entr")


def test_with_an_action_the_outcome_is_that_of_its_attempt(ids):
    first = attempt(ids[0], "bounced", 1)
    attempt(ids[0], "confirmed", 2), attempt(ids[1], "bounced", 1)
    assert [
        entry.pk for entry in Filter.parse({"action": first, "outcome": "bounced"}).entries(EVERYTHING)
    ] == ids[:1]


@pytest.mark.parametrize(
    "given",
    [
        {"since": "yesterday"},
        {"since": "03/01/2026"},
        {"until": "9999-12-31"},
        {"since": "999999w"},
        {"outcome": "lost"},
        {"origin": "ada@example.org"},
        {"since": "1h", "until": "2h"},
    ],
)
def test_a_bad_value_is_refused_by_name(ids, api, given):
    answer = api("GET", "entries", query_params=given)
    assert answer.status_code == 422
    assert list(given)[-1] in answer.json()["detail"]


def test_the_origin_filter_cannot_confirm_a_guess_at_a_masked_origin(db, http_service):
    connect(http_service.url)
    origin = "replies.quietwalrus"
    push({"body": {"api_token": "quietwalrus"}, "origin": origin}, {"body": {"n": 1}, "origin": origin})
    visible, wanted = Entry.objects.latest("pk"), Filter.parse({"origin": origin})
    for stage in STAGES:
        reach(stage)
        assert list(wanted.entries(EVERYTHING)) == listing.page(EVERYTHING, wanted, 10).items == [visible]
        assert listing.EntryList(EVERYTHING, wanted).total().number <= 1


@pytest.mark.parametrize("given", [{}, {"q": "word"}, {"class": "unknown"}, {"since": "2026-01-01"}])
def test_a_filter_finds_nothing_outside_its_scope(ids, given):
    wanted, nothing = Filter.parse(given), Scope(source_ids=frozenset())
    assert listing.page(EVERYTHING, wanted, 10).items
    assert list(wanted.entries(nothing)) == listing.page(nothing, wanted, 10).items == []
    assert listing.EntryList(nothing, wanted).total().number == 0
