"""A queue that somebody else works on is not collected, unless a person accepts the risk."""

import json
from contextlib import closing

import pika
import pytest
from celery import Celery
from confluent_kafka import Consumer
from django.core.management import CommandError, call_command

from dlq.collecting import guard
from dlq.entries.models import Entry
from dlq.sources.models import Source, Subscription
from dlq.testing.rigs import unique
from tests.dlq.storing import alerts, collecting, connect, refusal, survey_now
from tests.servers.relay import Relay
from tests.servers.stack import wait_for

LIVE = (422, "live_queue", "queue")
with_collectors = pytest.mark.django_db(transaction=True)


@pytest.fixture(params=["rabbitmq_classic_rig", "rabbitmq_quorum_rig"])
def rabbit(request):
    return request.getfixturevalue(request.param)


def refused(api, rig, words, **settings):
    answer = api("POST", "sources", rig.source(**settings))
    assert refusal(answer) == LIVE, answer.text
    assert words in answer.json()["detail"]


def pause_reason():
    return wait_for(lambda: Source.objects.order_by("pk").last().pause_reason)


def send_task(url, queue):
    with Celery(broker=url, set_as_current=False, fixups=[]) as app:
        app.send_task("bill", queue=queue)


def test_a_queue_with_a_consumer_needs_the_risk_accepted_for_that_queue(rabbit, api):
    rabbit.channel.basic_consume(rabbit.queue, print)
    refused(api, rabbit, "another consumer")
    assert connect(api, rabbit, accept_risk=True)["accept_risk"]
    assert api("PATCH", "sources/orders", {"url": f"{rabbit.url}?heartbeat=9"}).json()["accept_risk"]
    assert refusal(api("PATCH", "sources/orders", {"queue": rabbit.origin})) == LIVE


@pytest.mark.parametrize("managed", [False, True])
def test_a_retry_queue_is_refused_and_a_dead_letter_queue_that_expires_is_not(rabbit, api, managed):
    options = {"management_url": rabbit.server.management_url} if managed else {}
    kind = "quorum" if rabbit.server.killable_at and managed else "classic"
    expiring = {"x-message-ttl": 60_000, "x-queue-type": kind}
    retry, ordinary = unique("orders.dlq"), unique("orders.dlq")
    rabbit.channel.queue_declare(retry, durable=True, arguments=expiring | {"x-dead-letter-exchange": ""})
    rabbit.channel.queue_declare(ordinary, durable=True, arguments=expiring)
    refused(api, rabbit, "delay or retry queue", queue=retry, options=options)
    refused(api, rabbit, "dead-letter exchange of its own", queue=rabbit.origin, options=options)
    assert bool(connect(api, rabbit, queue=ordinary, options=options)["blind_spots"]) != managed


@pytest.mark.parametrize("name", ["rabbitmq_classic_rig", "redis_stream_rig"])
def test_a_celery_work_queue_is_refused_while_its_workers_are_down(request, api, name):
    rig, queue = request.getfixturevalue(name), unique("tasks")
    send_task(rig.url, queue)
    refused(api, rig, "Celery", queue=queue)
    if name == "redis_stream_rig":
        rig.client.delete(queue)
        refused(api, rig, "empty Celery queue", queue=queue)


@with_collectors
def test_tasks_that_never_failed_are_left_in_their_queue(rabbitmq_classic_rig, api):
    rig, queue = rabbitmq_classic_rig, unique("billing")
    rig.channel.queue_declare(queue, durable=True)
    rig.channel.basic_publish("", queue, b"[]", pika.BasicProperties(headers={"task": "bill", "id": "1"}))
    connect(api, rig, queue=queue)
    with collecting():
        assert "Celery tasks" in pause_reason()
    wait_for(lambda: rig.depth(queue) == 1)
    assert not Entry.objects.exists()


@with_collectors
def test_a_consumer_that_appears_pauses_the_source_and_gets_every_message(rabbit, api, monkeypatch):
    monkeypatch.setattr(guard, "CONFIRM_SECONDS", 1)
    connect(api, rabbit)
    rabbit.dead_letter([b"first"])
    handled = []
    with collecting():
        wait_for(Entry.objects.exists)
        with closing(rabbit.server.connect()) as theirs:
            channel = theirs.channel()
            channel.basic_qos(prefetch_count=1)
            channel.basic_consume(rabbit.queue, lambda _, got, *rest: handled.append(got.delivery_tag))
            assert "another consumer" in pause_reason()
            rabbit.dead_letter([b"%d" % number for number in range(20)])
            wait_for(lambda: rabbit.depth(rabbit.queue) == 19)
            assert Entry.objects.count() == 1
            assert "orders was paused" in alerts()["live-queue"]
            wait_for(lambda: not Subscription.objects.exists())
            assert refusal(api("POST", "sources/orders/resume")) == LIVE
        wait_for(lambda: api("POST", "sources/orders/resume").status_code == 200)
        wait_for(lambda: Entry.objects.count() == 21)
    assert "live-queue" not in alerts()


@with_collectors
def test_a_source_that_was_saved_unchecked_is_checked_before_it_takes_anything(rabbitmq_classic_rig, api):
    rig = rabbitmq_classic_rig
    rig.channel.basic_publish("", rig.origin, b"live")
    assert api("POST", "sources?check=false", rig.source(queue=rig.origin)).status_code == 201
    with collecting():
        assert "dead-letter exchange" in pause_reason()
        assert rig.depth(rig.origin) == 1
        assert refusal(api("POST", "sources/orders/resume")) == LIVE
        api("PATCH", "sources/orders", {"accept_risk": True})
        assert api("POST", "sources/orders/resume").status_code == 200
        wait_for(Entry.objects.exists)


def test_a_second_source_that_got_past_the_check_is_paused(redis_stream_rig, redis_broker, api):
    rig, by_socket = redis_stream_rig, f"redis://{redis_broker.socket}"
    connect(api, rig)
    assert api("POST", "sources", rig.source("again", url=by_socket)).status_code == 409
    connect(api, rig, name="elsewhere", queue=rig.origin)
    assert api("POST", "sources?check=false", rig.source("again", url=by_socket)).status_code == 201
    Source.objects.filter(name="orders").update(identities=[])  # as release 0.1.0 left it
    Source.objects.filter(name="again").update(surveyed=True)
    survey_now()
    survey_now()
    assert [each.name for each in Source.objects.filter(paused=True)] == ["again"]
    assert api("POST", "sources/again/resume").status_code == 409


def test_rabbitmq_is_known_by_its_cluster_name_on_another_port(rabbitmq_classic_rig, api):
    rig = rabbitmq_classic_rig
    connect(api, rig)
    with closing(Relay(rig.server.port)) as proxy:
        url = rig.url.replace(str(rig.server.port), str(proxy.port))
        assert api("POST", "sources", rig.source("again", url=url)).status_code == 409


def test_a_stream_is_refused_only_where_collecting_would_take_from_its_readers(redis_stream_rig, api):
    rig = redis_stream_rig
    rig.dead_letter([b"one"])
    rig.client.xreadgroup("inspectors", "sam", {rig.queue: ">"})
    refused(api, rig, "does not suggest dead letters", queue=rig.origin)
    refused(api, rig, "deleted after collecting", options={"collected": "delete"})
    refused(api, rig, "in the group inspectors", options={"group": "inspectors"})
    connect(api, rig)
    survey_now()
    assert not Source.objects.get().paused
    rig.client.xgroup_create(rig.queue, "dlq-triage")
    rig.dead_letter([b"two"])
    rig.client.xreadgroup("dlq-triage", "a-script", {rig.queue: ">"})
    survey_now()
    assert "Another consumer" in pause_reason()


def test_a_topic_is_refused_if_it_is_a_work_topic_or_its_group_is_an_applications(apache_kafka_rig, api):
    rig, group = apache_kafka_rig, unique("audit")
    with closing(Consumer({**rig.settings, "group.id": group})) as theirs:
        theirs.subscribe([rig.origin, rig.queue])
        wait_for(lambda: theirs.poll(0.1) or theirs.assignment())
        refused(api, rig, f"{group} is reading", queue=rig.origin)
        refused(api, rig, "An application uses", options={"group": group})
        connect(api, rig)
    rig.dead_letter([b"one"])  # The origin's group now has offsets, and no members.
    refused(api, rig, "An application uses", name="other", queue=rig.origin, options={"group": rig.group})


def test_an_sqs_queue_is_refused_if_it_redrives_delays_or_has_messages_in_flight(sqs_rig, api):
    rig, delaying = sqs_rig, unique("retry")
    rig.server.create(delaying, DelaySeconds="30")
    refused(api, rig, f"Did you mean {rig.queue}?", queue=rig.origin)
    refused(api, rig, "delays its messages", queue=delaying)
    rig.dead_letter([b"one"])
    rig.api.receive_message(QueueUrl=rig.queue_url, VisibilityTimeout=600)
    refused(api, rig, "another consumer")
    with closing(rig.broker(visibility_seconds="2").receiver()) as receiver:
        assert receiver.consumers() is None
        wait_for(lambda: receiver.backlog() and receiver.consumers() == 2)


def test_apply_refuses_a_live_queue_and_two_spellings_in_one_file(rabbitmq_classic_rig, db, tmp_path):
    rig, file = rabbitmq_classic_rig, tmp_path / "triage.yaml"

    def apply(*sources):
        file.write_text(json.dumps({"sources": sources}))
        call_command("apply", str(file))

    with pytest.raises(CommandError, match="accept_risk"):
        apply(rig.source(queue=rig.origin))
    with pytest.raises(CommandError, match="already collects"):
        apply(rig.source(), rig.source("again", url=rig.url.replace("127.0.0.1", "127.1")))
    apply(rig.source(queue=rig.origin, accept_risk=True))
    assert Source.objects.get().accept_risk
