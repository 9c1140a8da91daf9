"""One incident is one page: what channels hear in the situations that an on-call engineer meets."""

import json
from datetime import timedelta

import pytest
from django.utils import timezone

from dlq.entries.models import Entry
from dlq.sources.models import CollectorStatus, Source
from triage.alerts import heartbeat
from triage.alerts.models import Alert, Channel, Incident, Notification, Rule
from triage.core import sql
from triage.core.models import Heartbeat
from triage.errors import learning
from triage.errors.models import Group

KEY = "R" * 32
DATABASE = {"type": "OperationalError", "message": "the database system is shutting down"}
TIMEOUT = {"type": "TimeoutError", "message": "payments did not answer"}


def reasons(on_call, *rounds):
    return [reason for _, reason in on_call.pages(*rounds)]


def answered(on_call, count=1):
    on_call.push(count)
    assert reasons(on_call, 1) == ["firing"]
    on_call.acknowledge()


def test_one_error_in_thirty_sources_is_one_page_and_one_update(on_call):
    on_call.create("channels", name="pd", kind="pagerduty", url=on_call.service.url, secret=KEY)
    names, bodies = [on_call.connect(f"queue-{number}") for number in range(30)], []
    for wave in (names[:1], names[1:12], names[12:]):
        for name in wave:
            on_call.push(2, source=name, **DATABASE)
        bodies += on_call.round()
        assert len(bodies) == 2, "the first round pages both channels, and the next ones neither"
    bodies += on_call.round(15) + on_call.round(600)
    page, update = (body for body in bodies if "alerts" in body)
    assert (update["notification_reason"], update["groupKey"]) == ("update", page["groupKey"])
    assert update["commonAnnotations"]["summary"].startswith("30 sources hold 60 entries: OperationalError")
    assert update["commonAnnotations"]["affected"].split(", ") == sorted(names)
    assert len({body["dedup_key"] for body in bodies if "dedup_key" in body}) == 1
    (incident,) = on_call.api("GET", "incidents", role="viewer").json()["items"]
    assert len(incident["alerts"]) == 30 and "/runbooks/" in incident["runbook_url"]
    Entry.objects.exclude(source__name=names[-1]).update(state="skipped")
    assert on_call.round() + on_call.round(7) == [], "one source is still full"
    Entry.objects.update(state="skipped")
    (all_clear,) = (body for body in on_call.round() + on_call.round(7) if "alerts" in body)
    assert all_clear["commonAnnotations"]["summary"].startswith("30 sources held 60 entries at their peak")


@pytest.mark.parametrize(("after", "dependency", "incidents"), [(60, "db", 1), (60, "", 2), (301, "db", 2)])
def test_other_errors_of_one_dependency_join_for_a_few_minutes(on_call, after, dependency, incidents):
    Group.objects.filter(pk=on_call.push(**DATABASE).pk).update(dependency=dependency)
    on_call.pages(1)
    on_call.acknowledge()
    Group.objects.filter(pk=on_call.push(source=on_call.connect("b"), **TIMEOUT).pk).update(
        dependency=dependency
    )
    assert reasons(on_call, after) == ["update" if incidents == 1 else "firing"]
    assert Incident.objects.count() == incidents


def test_a_broker_that_stops_many_collectors_pages_once(on_call):
    for name in "abc":
        on_call.connect(name)
    Source.objects.update(pushed=False)
    CollectorStatus.objects.update(problem="Nothing is listening.")
    assert on_call.pages(1, 21, 30) == [("collector", "firing")]


def test_an_acknowledged_entry_that_turns_an_hour_old_is_quiet(on_call):
    answered(on_call)
    assert reasons(on_call, 3_500, 200, 7_200) == []
    assert on_call.states() == {"depth": "acknowledged", "age": "acknowledged"}


def test_a_leftover_that_grows_tenfold_and_by_a_hundred_pages_again(on_call):
    answered(on_call, 200)
    on_call.push(300)
    assert reasons(on_call, 1) == []
    Entry.objects.exclude(pk=Entry.objects.first().pk).update(state="skipped")
    assert reasons(on_call, 1) == []
    on_call.push(99)
    assert reasons(on_call, 1) == []
    on_call.push(4_901)
    assert reasons(on_call, 1, 1, 60) == ["again"]
    assert on_call.incident().history.filter(text="Its depth grew from 1 to 5,001.").exists()


def test_a_silence_from_an_incident_covers_all_its_rules_whatever_their_names(on_call, operator):
    on_call.push()
    on_call.pages(1)
    operator.post(f"/incidents/{on_call.incident().pk}/silence/", {"minutes": 120, "reason": "Migration"})
    on_call.change_rule("depth", name="renamed")
    on_call.push(**TIMEOUT)
    assert reasons(on_call, 1, 1_801, 1_801) == []
    assert set(Alert.objects.values_list("condition", flat=True)) >= {"depth", "age"}
    assert reasons(on_call, 3_601) == ["again"]


def test_a_silenced_incident_does_not_swallow_another_source(on_call):
    on_call.push()
    on_call.pages(1)
    on_call.create("silences", incident=on_call.incident().pk, minutes=60, reason="Known")
    on_call.push(source=on_call.connect("other"))
    assert [page["commonLabels"]["source"] for page in on_call.round()] == ["other"]


def test_a_silence_on_a_rule_follows_its_new_name(on_call):
    on_call.change_rule("new-cause", enabled=False)
    on_call.create("silences", rule="depth", minutes=10, reason="Known")
    on_call.change_rule("depth", name="renamed")
    on_call.push()
    assert reasons(on_call) == []


@pytest.mark.parametrize(
    ("change", "words"),
    [({"enabled": False}, "switched off"), ({"threshold": 1_000}, "was changed"), (None, "deleted")],
)
def test_a_rule_that_stops_watching_gives_no_all_clear(on_call, change, words):
    on_call.create("channels", name="pd", kind="pagerduty", url=on_call.service.url, secret=KEY)
    Rule.objects.update(enabled=False)
    rule = on_call.create("rules", name="mine", condition="depth")
    on_call.push(50)
    on_call.round()
    on_call.api("PATCH" if change else "DELETE", f"rules/{rule['id']}", change)
    bodies = on_call.round() + on_call.round(7)
    ((notice,), (event,)) = ([body for body in bodies if key in body] for key in ("alerts", "dedup_key"))
    assert (notice["status"], notice["notification_reason"]) == ("firing", "closed")
    assert (
        f"{words}" in (summary := notice["commonAnnotations"]["summary"])
        and "50 entries are still" in summary
    )
    assert (event["event_action"], on_call.incident().state) == ("acknowledge", "closed")


def test_trouble_that_returns_after_its_all_clear_is_firing_with_its_history(on_call, viewer):
    answered(on_call)
    Entry.objects.update(state="requeued")
    assert reasons(on_call, 1, 7) == ["resolved"]
    Entry.objects.update(state="open")
    assert reasons(on_call, 30) == ["firing"]
    alert = on_call.api("GET", f"alerts/{Alert.objects.get().pk}").json()
    assert (alert["state"], alert["acknowledged_by"], alert["acknowledged_at"]) == ("firing", "", None)
    assert [step["kind"] for step in alert["history"]] == ["fired", "acknowledged", "resolved", "reopened"]
    page = viewer.get(f"/incidents/{alert['incident']}/").text
    assert "Nobody is on it" in page and "acknowledged it" not in page and "came back 1 time" in page


def test_the_heartbeat_stops_when_evaluating_or_delivering_does(on_call, settings):
    def pings():
        before = len(on_call.service.requests)
        heartbeat.Pinger().ping()
        return [request.path for request in on_call.service.requests[before:]]

    settings.HEARTBEAT_URL = on_call.service.url + "/ping"
    assert pings() == [], "no round has run yet"
    on_call.push()
    on_call.evaluate()
    assert pings() == ["/retry/ping"]
    Notification.objects.update(created_at=timezone.now() - timedelta(minutes=3))
    assert pings() == []
    on_call.deliver()
    assert pings() == ["/retry/ping"]
    Heartbeat.objects.update(at=timezone.now() - timedelta(minutes=1))
    assert pings() == []


def test_a_filling_disk_warns_early_with_a_runbook_and_pages_again_when_nearly_full(on_call, settings):
    query = "SELECT sum(pg_database_size(oid)) + (SELECT sum(size) FROM pg_ls_waldir()) FROM pg_database"
    stored = float(sql.rows(query)[0][0]) / 2**30
    on_call.later = timedelta(days=3)  # so that no earlier measurement is used
    settings.DATABASE_DISK_GB = stored * 10
    assert on_call.round() == []
    on_call.change_rule("database-disk", threshold=20)
    settings.DATABASE_DISK_GB = stored / 0.4
    (page,) = on_call.round()
    assert page["commonLabels"]["severity"] == "warning"
    assert "/runbooks/database-disk/" in page["commonAnnotations"]["runbook_url"]
    on_call.acknowledge("database-disk")
    settings.DATABASE_DISK_GB = stored / 2
    assert [page["commonLabels"]["severity"] for page in on_call.round()] == ["critical"]


def test_a_channel_is_untested_working_or_failing(on_call):
    def status(method="PATCH", path="", body=None):
        on_call.api(method, f"channels/{on_call.channel['id']}{path}", body)
        return on_call.api("GET", "channels").json()["items"][0]["status"]

    assert on_call.channel["status"] == "untested"
    assert status("POST", "/test") == status(body={"name": "desk"}) == "working"
    assert status(body={"url": on_call.service.url + "/typo"}) == "untested"
    on_call.service.answer = lambda *_: 404
    assert status("POST", "/test") == status(body={"name": "pager"}) == "failing"


def test_sources_inherit_one_set_of_rules(on_call):
    before = Rule.objects.count()
    for number in range(25):
        on_call.connect(f"queue-{number}")
    on_call.create("services", name="billing")
    assert Rule.objects.count() == Rule.objects.filter(default=True).count() == before


def test_an_override_follows_the_default_in_what_it_leaves_out(on_call):
    on_call.change_rule("new-cause", enabled=False)
    on_call.create("rules", name="orders: depth", condition="depth", source="orders", threshold=10)
    on_call.create("channels", name="desk", url=on_call.service.url + "/desk")
    on_call.change_rule("orders: depth", repeat_seconds=60)
    on_call.change_rule("depth", severity="warning", threshold=2, repeat_seconds=5, channels=["desk"])
    rule = on_call.api("GET", "rules?source=orders").json()["items"][0]
    assert (rule["overrides"], rule["severity"], rule["threshold"], rule["repeat_seconds"]) == (
        True,
        "warning",
        10,
        60,
    )
    on_call.push(9)
    assert reasons(on_call) == []
    on_call.push()
    assert reasons(on_call) == ["firing"] and on_call.service.requests[0].path == "/retry/desk"
    on_call.api("DELETE", f"rules/{rule['id']}")
    assert reasons(on_call, 1, 1) == [] and Alert.objects.get().rule.default, "the alert carries on"


def test_a_further_rule_applies_beside_the_default_and_reaches_its_own_channel(on_call):
    on_call.change_rule("depth", channels=["pager"])
    on_call.change_rule("new-cause", channels=["pager"])
    on_call.create("channels", name="lead", url=on_call.service.url + "/lead")
    on_call.create("rules", name="big", condition="depth", source="orders", threshold=50, channels=["lead"])
    answered(on_call)
    on_call.push(49)
    assert reasons(on_call) == ["firing"]
    assert [request.path for request in on_call.service.requests] == ["/retry", "/retry/lead"]


def test_a_channel_hears_only_of_its_own_part(on_call):
    other = on_call.connect("other")
    on_call.create("channels", name="theirs", url=on_call.service.url + "/theirs")
    on_call.change_rule("new-cause", enabled=False)
    for source, channel in (("orders", "pager"), (other, "theirs")):
        on_call.create("rules", name=f"{source}: depth", condition="depth", source=source, channels=[channel])
        on_call.push(source=source)
    on_call.pages(1, 30)
    heard = {
        it.path: json.loads(it.body)["commonAnnotations"]["summary"][:12] for it in on_call.service.requests
    }
    assert heard == {"/retry": "orders holds", "/retry/theirs": "other holds "}
    assert Incident.objects.count() == 1 and Channel.objects.filter(deliveries=1).count() == 2


def test_an_ended_incident_names_the_cause_that_was_largest_and_where_it_was(on_call, viewer):
    on_call.push(2, **TIMEOUT, source=on_call.connect("other"))
    top = on_call.push(30)
    on_call.push(5, **TIMEOUT)
    on_call.pages(1)
    Entry.objects.filter(group=top).update(state="skipped")
    on_call.pages(1)
    Entry.objects.update(state="skipped")
    (all_clear,) = on_call.round() + on_call.round(7)
    assert all_clear["commonAnnotations"]["top_causes"].startswith("30 × KeyError")
    assert Alert.objects.get(source="orders").group == on_call.incident().group == top
    assert "In orders (5), other (2)." in viewer.get(f"/incidents/{on_call.incident().pk}/").text


@pytest.mark.parametrize("moved", [23, 60])
def test_entries_that_moved_to_their_true_cause_count_once_at_the_peak(on_call, viewer, moved):
    before, true = on_call.push(**TIMEOUT), on_call.push(59)
    on_call.pages(1)
    incident, depth = on_call.incident(), on_call.alert()
    Alert.objects.create(
        incident=incident,
        key="earlier",
        condition="unknown-spike",
        source="orders",
        severity="warning",
        state="resolved",
        resolved_at=timezone.now(),
        peak_count=moved,
        peak_causes=[(before.pk, moved)],
    )
    Entry.objects.update(state="skipped")
    (all_clear,) = on_call.round() + on_call.round(7)
    rows = viewer.get(f"/incidents/{incident.pk}/").context["causes"]
    assert [(row.group, row.count) for row in rows] == [(true, 59), (before, 1)] and depth.peak_count == 60
    assert all_clear["commonAnnotations"]["top_causes"].startswith("59 × KeyError")


def test_without_a_channel_the_timeline_says_that_nobody_was_paged(unheard):
    unheard.push(12)
    unheard.pages(1)
    path = f"incidents/{unheard.incident().pk}"
    timeline = [line["what"] for line in unheard.api("GET", f"{path}/timeline").json()]
    assert timeline == ["Alert fired", "Nobody was paged"]
    assert "Pages: 0" in unheard.api("GET", f"{path}/postmortem").text
    for pages, name in enumerate(("first", "second"), 1):
        unheard.create("channels", name=name, url=f"{unheard.service.url}/{name}")
        assert len(unheard.round() + unheard.round()) == 1
        timeline = [line["what"] for line in unheard.api("GET", f"{path}/timeline").json()]
        assert timeline == ["Alert fired", "Nobody was paged", *["Paged"] * pages]


@pytest.mark.parametrize("acknowledged", [False, True])
def test_a_cause_that_is_still_being_learned_does_not_page_for_each_filling(on_call, acknowledged):
    heard = []
    for name in ("alder", "birch", "cedar", "hazel", "larch", "maple", "rowan"):
        on_call.push(type="LookupError", message=f"the tenant {name} has no open account here")
        heard += reasons(on_call, 20)
        if acknowledged:
            on_call.acknowledge()
        while learning.step():
            pass
    heard += reasons(on_call, 20)
    assert Group.objects.unmerged().count() == 1
    assert [reason for reason in heard if reason != "update"] == ["firing"]
