"""Watch mode, taking over and handing back, and the backlog that pages nobody."""

from datetime import timedelta

import pytest
from django.db.models import F
from django.utils import timezone

from dlq.brokers.base import Delivery
from dlq.brokers.watching import QueueStats
from dlq.collecting.deliveries import Deliveries
from dlq.entries.models import Entry
from dlq.sources import backlogs
from dlq.sources.models import CollectorStatus, QueueCount, Source
from dlq.wire.message import Message
from tests.dlq import engine
from tests.dlq.storing import alerts, collecting, connect, refusal
from tests.servers import free_port
from tests.servers.stack import wait_for
from triage.access.roles import COMMAND_LINE
from triage.alerts.models import Notification, Rule

pytestmark = pytest.mark.django_db
MINUTE = timedelta(minutes=1)


def state(api):
    return api("GET", "sources/orders").json()


def unchecked(api, reading=None, name="orders", **settings):
    """Connect a source whose broker is not there, as if it had given this reading."""
    wanted = {"name": name, "url": f"amqp://127.0.0.1:{free_port()}", "queue": "orders.dlq", **settings}
    assert api("POST", "sources?check=false", wanted).status_code == 201
    source = Source.objects.get(name=name)
    backlogs.begin(source, reading)
    return source


def arrive(source, count, arrived_at=None):
    Deliveries(source).store([Delivery(Message(b"{}"), arrived_at=arrived_at)] * count, timezone.now())


@pytest.mark.django_db(transaction=True)
def test_a_queue_is_watched_taken_over_and_handed_back(api, rabbitmq_classic_rig):
    rig = rabbitmq_classic_rig
    rig.dead_letter([b"old"] * 3)
    wait_for(lambda: rig.depth(rig.queue) == 3)
    assert connect(api, rig, mode="watch")["depth"] == 3
    with collecting():
        assert alerts() == {}
        rig.dead_letter([b"new"])
        wait_for(lambda: state(api)["depth"] == 4)
        assert alerts() == {"depth": "orders holds 1 message beyond its backlog of 3"}
        assert (rig.depth(rig.queue), Entry.objects.count()) == (4, 0)

        assert api("PATCH", "sources/orders", {"mode": "collect"}).status_code == 200
        wait_for(lambda: state(api)["counts"]["open"] == 4)
        assert Entry.objects.filter(preexisting=True).count() == 3
        assert alerts()["depth"] == "orders holds 1 entry beyond its backlog of 3"

        assert api("PATCH", "sources/orders", {"mode": "watch"}).status_code == 200
        wait_for(lambda: QueueCount.objects.get().read_at)
        action = engine.request("give_back", filter={"source": "orders"})
        wait_for(lambda: engine.work(action).state == "done")
        wait_for(lambda: state(api)["backlog"] == 4)
    assert (rig.depth(rig.queue), QueueCount.objects.get().new) == (4, 0)


def test_a_live_queue_can_be_watched_and_taking_it_over_is_checked(api, admin, form_of, rabbitmq_classic_rig):
    rig, url = rabbitmq_classic_rig, "/sources/orders/take-over/"
    page = admin.get("/connect/")
    assert page.context["form"]["mode"].value() == "watch"
    typed = {"name": "orders", "url": rig.url, "queue": rig.origin, "mode": "watch"}
    assert "nothing is removed" in admin.post("/connect/", form_of(page) | typed, follow=True).text
    assert api("POST", "sources", rig.source("again", queue=rig.origin, mode="watch")).status_code == 409
    assert refusal(api("PATCH", "sources/orders", {"mode": "collect"})) == (422, "live_queue", "queue")
    page = admin.get(url)
    assert "An alarm on its depth goes quiet" in page.text
    assert "dead-letter exchange" in admin.post(url, form_of(page)).text
    api("PATCH", "sources/orders", {"retention_days": 7})
    assert "changed after you opened" in admin.post(url, form_of(page) | {"accept_risk": "on"}).text
    admin.post(url, form_of(admin.get(url)) | {"accept_risk": "on"})
    assert state(api)["mode"] == "collect"
    admin.post(url := "/sources/orders/hand-back/", form_of(admin.get(url)))
    assert state(api)["mode"] == "watch"


@pytest.mark.parametrize("mode", ["watch", "collect"])
def test_a_mistyped_management_url_is_a_blind_spot(api, rabbitmq_classic_rig, mode):
    mistyped = {"management_url": f"http://127.0.0.1:{free_port()}"}
    assert "did not answer" in connect(api, rabbitmq_classic_rig, mode=mode, options=mistyped)["blind_spots"]
    corrected = {"options": {"management_url": rabbitmq_classic_rig.server.management_url}}
    assert api("PATCH", "sources/orders", corrected).json()["blind_spots"] == ""


def test_samples_are_grouped_and_masked_and_never_entries(api, viewer, redis_stream_rig):
    rig = redis_stream_rig
    rig.dead_letter([b'{"password": "hunter2", "note": "<b>hunter2</b>"}'] * 2)
    rig.client.xadd(rig.queue, {"body": '{"token": "swordfish"}', "error-reason": "swordfish has expired"})
    connect(api, rig, mode="watch")
    answer, page = api("GET", "sources/orders/sample"), viewer.get("/sources/orders/sample/")
    assert [(cause["count"], bool(cause["class"])) for cause in answer.json()["causes"]] == [
        (2, True),
        (1, True),
    ]
    assert "has expired" in page.text
    assert not any(word in answer.text + page.text for word in ("hunter2", "swordfish"))
    assert "<b>" not in page.text
    assert not Entry.objects.exists()
    assert "3 dead letters in watched queues" in viewer.get("/").text


def test_a_look_with_a_price_is_taken_only_when_an_operator_asks(api, viewer, sqs_rig):
    sqs_rig.dead_letter([b"one"])
    connect(api, sqs_rig, mode="watch")
    stated = api("GET", "sources/orders/sample").json()
    assert (stated["size"], "receive count" in stated["price"]) == (None, True)
    assert viewer.post("/sources/orders/sample/").status_code == 403
    asked_at = timezone.now()
    assert api("POST", "sources/orders/sample").json()["size"] == 1
    # On RabbitMQ, a reading that began during the look would have found the queue empty.
    backlogs.record(Source.objects.get(), QueueStats(0), asked_at, 0)
    assert QueueCount.objects.get().remaining == 1
    api("PATCH", "sources/orders", {"queue": sqs_rig.origin})
    assert api("POST", "sources/orders/sample").json()["code"] == "unsafe_to_look"


def test_a_collected_backlog_pages_by_no_rule_and_what_follows_does(api):
    source = unchecked(api, QueueStats(30))
    Rule.objects.filter(condition="age").update(threshold=60)
    arrive(source, 30, timezone.now() - 2 * MINUTE)
    assert alerts() == {}
    arrive(source, 1)
    assert alerts() == {"depth": "orders holds 1 entry beyond its backlog of 30"}
    engine.work(
        engine.request("skip", ids=list(Entry.objects.filter(preexisting=True).values_list("pk", flat=True)))
    )
    assert alerts() == {"depth": "orders holds 1 entry"}


@pytest.mark.parametrize(
    ("reading", "waited", "arrived", "backlog"),
    [
        (QueueStats(2), 0, None, 2),  # no times: the first that were counted
        (QueueStats(2), 10, None, 0),  # and not once the count is old
        (QueueStats(2), 10, -20, 2),  # an old timestamp does not make more than were counted
        (QueueStats(2), 10, -5, 0),  # they came after connecting, so those that were counted have gone
        (None, 0, -5, 3),
        (None, 0, None, 0),  # neither a count nor times
    ],
)
def test_what_cannot_be_shown_to_be_backlog_is_new(api, reading, waited, arrived, backlog):
    source = unchecked(api, reading)
    QueueCount.objects.update(
        since=F("since") - waited * MINUTE, changed_at=F("changed_at") - waited * MINUTE
    )
    arrive(source, 3, arrived and timezone.now() + arrived * MINUTE)
    assert Entry.objects.filter(preexisting=True).count() == backlog


def test_a_backlog_ends_when_its_queue_has_been_read_to_the_end(api):
    source = unchecked(api, QueueStats(5))
    QueueCount.objects.update(since=F("since") - MINUTE, changed_at=F("changed_at") - MINUTE)
    CollectorStatus.objects.update(read_until=timezone.now())
    backlogs.report()
    arrive(source, 1)
    assert not Entry.objects.get().preexisting


@pytest.mark.parametrize(
    ("readings", "new"),
    [
        ([QueueStats(4), QueueStats(6)], 2),  # someone removed part of the backlog
        ([QueueStats(12), QueueStats(0), QueueStats(1)], 1),
        ([QueueStats(10, added=103)], 3),  # retention keeps a log's depth level
    ],
)
def test_arrivals_in_a_watched_queue_are_told_from_its_backlog(api, readings, new):
    source = unchecked(api, QueueStats(10, added=100), mode="watch")
    for reading in readings:
        backlogs.record(source, reading, timezone.now(), 0)
    assert QueueCount.objects.get().new == new
    Rule.objects.filter(condition="age").update(threshold=0)
    assert alerts().keys() == {"depth", "age"}
    api("POST", "sources/orders/seen")
    assert QueueCount.objects.get().new == 0


def test_backlogs_that_are_found_together_are_reported_once(api, http_service):
    api("POST", "channels", {"name": "chat", "url": http_service.url})
    for name, depth in {"a": 1_200, "b": 34, "empty": 0}.items():
        unchecked(api, QueueStats(depth), name, queue=name, mode="watch")
    QueueCount.objects.update(since=F("since") - MINUTE)
    backlogs.report()
    backlogs.report()
    notice = Notification.objects.get().notice
    assert (notice["severity"], notice["summary"]) == (
        "info",
        "A backlog of 1,234 dead letters was found in 2 sources",
    )


@pytest.mark.parametrize(("seen", "backlog"), [(0, 2), (1, 3)])
def test_taking_over_reports_no_backlog_again_and_leaves_new_what_nobody_has_seen(api, seen, backlog):
    source = unchecked(api, QueueStats(2), mode="watch")
    QueueCount.objects.update(since=F("since") - 10 * MINUTE, reported=True)
    backlogs.record(source, QueueStats(3), timezone.now() - 5 * MINUTE, 0)
    backlogs.mark_seen(COMMAND_LINE, source, seen)
    Source.objects.update(mode="collect")
    backlogs.switch(source := Source.objects.get(), QueueStats(3))
    arrive(source, 1, timezone.now() - 5.01 * MINUTE)  # from a partition that is read first
    arrive(source, 2, timezone.now() - 20 * MINUTE)
    assert Entry.objects.filter(preexisting=True).count() == backlog
    assert Entry.objects.earliest("pk").preexisting == bool(seen)
    assert QueueCount.objects.get().reported


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("mode", ["watch", "collect"])
def test_a_source_saved_without_its_check_does_not_page_for_its_backlog(api, rabbitmq_classic_rig, mode):
    rig = rabbitmq_classic_rig
    rig.dead_letter([b"old"] * 3)
    wait_for(lambda: rig.depth(rig.queue) == 3)
    assert api("POST", "sources?check=false", rig.source(mode=mode)).status_code == 201
    with collecting():
        wait_for(lambda: state(api)["depth"] == 3)
        assert alerts() == {}
        rig.dead_letter([b"new"])
        wait_for(lambda: state(api)["depth"] == 4)
        assert alerts()["depth"].endswith("beyond its backlog of 3")


@pytest.mark.parametrize(("waited", "backlog"), [(0, 2), (10, 0)])
def test_a_first_count_that_comes_late_proves_nothing(api, waited, backlog):
    source = unchecked(api)
    QueueCount.objects.update(changed_at=F("changed_at") - waited * MINUTE)
    backlogs.count_first(source, QueueStats(2))
    arrive(source, 3)
    assert Entry.objects.filter(preexisting=True).count() == backlog


def test_an_alert_holds_while_the_backlog_ahead_of_its_messages_is_taken_over(api):
    source = unchecked(api, QueueStats(6), mode="watch")
    backlogs.record(source, QueueStats(8), timezone.now(), 0)
    assert alerts().keys() == {"depth"}
    Source.objects.update(mode="collect")
    backlogs.switch(source := Source.objects.get(), QueueStats(8))
    for batch in (0, 3, 3, 1, 1):
        arrive(source, batch) if batch else None
        assert alerts()["depth"].startswith("orders holds 2 ")
    engine.work(engine.request("skip", filter={"source": "orders"}))
    assert alerts() == {}
