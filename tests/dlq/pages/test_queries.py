import re

from django.db import connection
from django.template import engines
from django.test.utils import CaptureQueriesContext

from dlq.models import Entry
from triage.errors import policy

PINNED = {
    "/": 24,
    "/sources/": 7,
    "/sources/orders/": 21,
    "/connect/": 3,
    "/switch/": 6,
    "/entries/": 11,
    "/entries/{entry}/": 11,
    "/actions/": 5,
    "/actions/{action}/": 9,
    "/actions/new/?action=skip&source=orders": 9,
}


def test_queries_do_not_grow_with_the_data_and_none_counts_entries(admin, push, connect, act, monkeypatch):
    monkeypatch.setattr(policy, "FRESH_SECONDS", 3_600)
    for number in range(12):
        connect(f"source-{number}")
        push(5, source=f"source-{number}", error={"type": f"Error{'ABCDEFGHIJKL'[number]}"})
        entry, *_ = push(2, error={"type": f"Error{'ABCDEFGHIJKL'[number]}"})
        action = act(f"action=requeue&ids={entry}")
    counted = {}
    for url in PINNED:
        with CaptureQueriesContext(connection) as queries:
            assert admin.get(url.format(entry=entry, action=action.pk)).status_code == 200
        counted[url] = len(queries)
        if "/new/" not in url:  # a preview counts what it freezes
            assert not [q for q in queries if re.search(r'COUNT\(.*"dlq_entry"', q["sql"], re.I)], url
    policy.forget()
    assert counted == PINNED


def test_the_group_panel_shows_depth_by_source_and_acts_on_the_whole_group(admin, push, connect):
    push(3)
    connect("other")
    push(2, source="other")
    group = Entry.objects.first().group
    panel = engines["django"].from_string("{% load dlq_panels %}{% group_entries group %}")
    html = panel.render({"group": group}, admin.get("/").wsgi_request)
    assert all(words in html for words in ("5 unresolved entries", "3 open", "2 open", "Requeue 5"))
