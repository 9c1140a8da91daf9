import re

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from dlq.actions.models import Action
from dlq.entries.models import Entry
from triage.alerts import evaluation
from triage.alerts.models import Alert
from triage.errors import active_rules, tallies
from triage.errors.models import Event, Group, Service

MOST_QUERIES = 80
PAGES = [
    "/",
    "/sources/",
    "/sources/orders/",
    "/connect/",
    "/switch/",
    "/entries/",
    "/entries/{entry}/",
    "/actions/",
    "/actions/{action}/",
    "/actions/new/?action=skip&source=orders",
    "/groups/",
    "/groups/{group}/",
    "/entries/latest/{group}/",
    "/events/",
    "/events/{event}/",
    "/timeline/?q=order-1",
    "/services/",
    "/services/{service}/",
    "/classes/",
    "/masks/",
    "/codes/",
    "/errors/",
    "/slos/",
    "/handover/",
    "/metrics",
    "/incidents/",
    "/alerts/",
    "/alerts/banner/",
    "/alerts/{alert}/",
    "/rules/",
    "/channels/",
    "/silences/",
    "/runbooks/",
    "/runbooks/depth/?alert={alert}&group={group}",
    "/users/",
    "/tokens/",
    "/audit/",
    "/policies/",
]


@pytest.fixture
def grow(api, push, connect, act):
    """Adds a source, a service and a cause for each letter, and gives the newest ids."""

    def add(letters):
        for letter in letters:
            error, service = {"type": f"Error{letter}"}, {"service": f"service-{letter}"}
            api("POST", "changes", {**service, "kind": "deploy"})
            api("POST", "counts", [{**service, "total": 99, "dependency": name} for name in ("", "bank")])
            api("POST", "events", {**service, "error": error, "correlation_id": "order-1"})
            push(5, source=connect(f"source-{letter}").name, error=error)
            entry, *_ = push(2, error=error)
        evaluation.run()  # so that the action is on the incident's timeline
        action = act(f"action=requeue&ids={entry}")
        tallies.fold()
        evaluation.run()
        newest = {model.__name__.lower(): model.objects.latest("pk").pk for model in (Group, Event, Service)}
        alert = Alert.objects.get(source="orders", condition="depth")
        return newest | {"entry": entry, "action": action.pk, "alert": alert.pk}

    return add


def test_queries_do_not_grow_with_the_data_and_none_counts_entries(admin, grow, monkeypatch):
    monkeypatch.setattr(active_rules, "FRESH_SECONDS", 3_600)
    active_rules.forget()
    active_rules.masker()  # read now, and not by whichever page is first to need it
    rounds = []
    for letters in ("ABCDE", "FGHIJKL"):
        ids, counted = grow(letters), {}
        for url in PAGES:
            with CaptureQueriesContext(connection) as queries:
                assert admin.get(url.format(**ids)).status_code == 200, url
            counted[url] = len(queries)
            if "/new/" not in url:  # a preview counts what it freezes
                assert not [q for q in queries if re.search(r'COUNT\(.*"dlq_entry"', q["sql"], re.I)], url
        rounds.append(counted)
    active_rules.forget()
    assert rounds[0] == rounds[1]
    assert max(rounds[0].values()) <= MOST_QUERIES


def test_a_group_opens_with_its_error_and_acts_on_the_entries_of_every_source(admin, push, connect):
    push(3)
    connect("other")
    push(2, source="other")
    page = admin.get(Entry.objects.first().group.get_absolute_url()).text
    assert all(words in page for words in ("5 unresolved entries", "3 open", "2 open", "Requeue 5"))
    assert re.findall("<h2>([^<]*)", page)[:4] == [
        "Error",
        "Shapes",
        "What changed just before",
        "What to do",
    ]


def test_the_overview_counts_every_unfinished_action_and_lists_the_halted_first(admin, source):
    for state in ("halted", *["running"] * 11):
        Action.objects.create(kind="requeue", total=1, state=state, source_ids=[source.pk])
    page = admin.get("/").text
    assert "12 unfinished actions" in page
    assert re.findall(r">(halted|running)<", page) == ["halted", *["running"] * 9]
