from datetime import timedelta

import pytest
from django.utils import timezone

from triage.access.scope import EVERYTHING, Scope
from triage.core.problems import Problem
from triage.errors import changes, listing, queries, retention, tallies, timeline, trends


def test_a_scope_sees_only_what_its_services_and_sources_reported(send, service):
    ours = send("apples", correlation_id="c", release="1.0")
    send("apples", service="mail", correlation_id="c", release="2.0")
    theirs = send("pears", service="mail")
    now = timezone.now()
    tallies.count_arrivals([(ours, now, "")] * 2, source_id=1)
    tallies.count_arrivals([(theirs, now, "")], source_id=2)
    tallies.fold()
    scope = Scope(source_ids=frozenset([1]), service_ids=frozenset([service.pk]))
    start, end = now - timedelta(hours=1), now + timedelta(hours=1)

    assert [group.pk for group in listing.groups_page(scope, 10).items] == [ours]
    with pytest.raises(Problem):
        queries.group(scope, theirs)
    assert (
        len(listing.events_page(scope, 10).items)
        == len(listing.events_page(scope, 10, group=ours).items)
        == 1
    )
    assert not listing.events_page(scope, 10, service="mail").items
    assert len(timeline.find(scope, "c").moments) == 1
    assert [label for _, label in changes.markers(start, scope=scope)] == ["deploy 1.0 of billing"]
    assert (
        sum(trends.series(start, scope=scope).totals) == sum(trends.totals(None, scope=scope).values()) == 3
    )
    assert sum(trends.totals(None, scope=EVERYTHING).values()) == 6
    assert not any(trends.sparklines("group", [theirs], scope=scope)[theirs])
    assert [(group.pk, count) for group, count in trends.top_groups(5, start, end, scope=scope)] == [
        (ours, 3)
    ]


def test_totals_of_all_time_outlast_the_roll_ups_for_everyone(send, service):
    tallies.count_arrivals([(send("apples"), timezone.now() - timedelta(days=400), "")], source_id=1)
    tallies.fold()
    retention.remove_expired()
    own = Scope(source_ids=frozenset([1]), service_ids=frozenset([service.pk]))
    for only, count in (("entries", 1), ("events", 1), (None, 2)):
        assert [sum(trends.totals(only, scope=each).values()) for each in (own, EVERYTHING)] == [count] * 2
