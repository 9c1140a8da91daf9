"""What a broker removes before it is collected is reported, until a person acknowledges it."""

import time
from contextlib import closing

import pytest
from confluent_kafka import Producer, TopicPartition

from dlq import brokers
from dlq.entries.models import Entry
from dlq.testing.rigs import collect, unique
from tests.dlq.storing import alerts, collecting, connect, survey_now
from tests.servers.stack import wait_for


@pytest.fixture(params=["redis_stream_rig", "apache_kafka_rig"])
def rig(request):
    return request.getfixturevalue(request.param)


def add(rig, count, keep=None):
    """Add dead letters, and have the broker remove all but the newest `keep`."""
    if rig.url.startswith("redis"):
        with rig.client.pipeline() as transaction:
            for number in range(count):
                transaction.xadd(rig.queue, {"body": number}, maxlen=keep, approximate=False)
            transaction.execute()
        return
    last = rig.publish(rig.queue, [b"x"] * count)[-1]
    if keep is not None:
        before = TopicPartition(rig.queue, 0, last.offset() + 1 - keep)
        for deleted in rig.server.admin.delete_records([before]).values():
            deleted.result(30)


def lost(api):
    return sum(gap["lost"] for gap in api("GET", "sources/orders").json()["gaps"])


@pytest.mark.django_db(transaction=True)
def test_a_gap_is_reported_once_while_paused_and_lasts_until_acknowledged(rig, api, operator):
    add(rig, 20, keep=5)  # What went before the source was connected is no gap.
    connect(api, rig)
    with collecting():
        wait_for(lambda: Entry.objects.count() == 5)
    api("POST", "sources/orders/pause")
    add(rig, 1_000, keep=100)
    survey_now()
    assert lost(api) == 900
    assert "removed 900 uncollected messages" in alerts()["gap"]
    stale = operator.get("/sources/orders/")
    add(rig, 50, keep=100)
    api("POST", "sources/orders/resume")
    with collecting():
        wait_for(lambda: Entry.objects.count() == 105)
    survey_now()
    until = stale.context["gaps"][0].noticed_at.isoformat()
    assert until in stale.text
    operator.post("/sources/orders/gaps/acknowledge/", {"until": until})
    assert lost(api) == 950
    assert api("POST", "sources/orders/gaps/acknowledge", role="viewer").status_code == 403
    assert api("POST", "sources/orders/gaps/acknowledge", role="operator").json()["gaps"] == []
    add(rig, 3, keep=3)  # Only what was collected is removed.
    survey_now()
    assert lost(api) == 0
    assert "gap" not in alerts()


def test_a_receiver_reports_what_is_removed_ahead_of_it(rig):
    """It has read nothing yet. On Kafka its client may have fetched some before they went."""
    with closing(rig.broker().receiver()) as receiver:
        assert receiver.fetch(10, 0.3) == []
    add(rig, 300, keep=100)
    assert [gap.lost for gap in rig.broker().survey(first=False).gaps] == [200]
    with closing(rig.broker().receiver()) as receiver:
        assert len(collect(receiver, 100)) == 100
        assert [gap.lost for gap in receiver.take_gaps()] == [200]
        add(rig, 2, keep=2)
        assert len(collect(receiver, 2)) == 2
        assert receiver.take_gaps() == []
    assert rig.broker().survey(first=False).gaps == ()


def test_a_running_kafka_receiver_reports_records_that_retention_took_first(apache_kafka_rig):
    rig = apache_kafka_rig
    producer = Producer({**rig.settings, "transactional.id": unique("writer")})
    producer.init_transactions(30)
    with closing(rig.broker().receiver()) as receiver:
        producer.begin_transaction()
        producer.produce(rig.queue, b"committed", partition=1)
        producer.commit_transaction(30)
        add(rig, 1)
        assert len(collect(receiver, 2)) == 2
        receiver.consumer.pause([TopicPartition(rig.queue, 0)])  # as if it were far behind
        receiver.fetch(1, 0.5)
        add(rig, 30, keep=10)
        receiver.consumer.resume([TopicPartition(rig.queue, 0)])
        assert len(collect(receiver, 10)) == 10
        assert [gap.lost for gap in receiver.take_gaps()] == [20]
    # The transaction's marker has an offset too, and its removal loses nothing.
    for deleted in rig.server.admin.delete_records([TopicPartition(rig.queue, 1, 2)]).values():
        deleted.result(30)
    assert rig.broker().survey(first=False).gaps == ()


@pytest.mark.parametrize("collected", ["keep", "delete"])
def test_a_burst_that_overruns_a_stream_is_counted(redis_stream_rig, collected):
    rig = redis_stream_rig
    with closing(rig.broker(collected=collected).receiver()) as receiver:
        for _ in range(2):
            add(rig, 30, keep=10)
            assert len(collect(receiver, 10)) == 10
            assert [gap.lost for gap in receiver.take_gaps()] == [20]
        add(rig, 4)
        assert len(receiver.fetch(10, 1)) == 4
        assert receiver.take_gaps() == []
    rig.client.xtrim(rig.queue, 0, approximate=False)
    with closing(rig.broker().receiver()) as receiver:
        assert receiver.fetch(10, 0) == []
        assert [gap.lost for gap in receiver.take_gaps()] == [None]


def test_a_paused_source_is_warned_before_its_stream_is_trimmed(redis_stream_rig, api):
    rig = redis_stream_rig
    add(rig, 110, keep=100)
    connect(api, rig)
    with closing(rig.broker().receiver()) as receiver:
        collect(receiver, 100)
    api("POST", "sources/orders/pause")
    add(rig, 10, keep=100)
    survey_now()
    assert alerts() == {}
    add(rig, 50, keep=100)
    survey_now()
    assert "60 of its 100 entries are unread" in alerts()["retention"]
    assert lost(api) == 0


def test_a_paused_source_is_warned_before_retention_reaches_its_records(apache_kafka_rig, api):
    rig, topic = apache_kafka_rig, unique("dlt")
    rig.server.create(topic, config={"retention.ms": str(10 * 3_600_000)})
    connect(api, rig, queue=topic)
    brokers.connect(rig.url, topic, {}).receiver().close()
    api("POST", "sources/orders/pause")
    for partition, hours in ((0, 1), (1, 8)):
        survey_now()
        assert alerts() == {}
        rig.producer.produce(
            topic, b"x", partition=partition, timestamp=int((time.time() - hours * 3600) * 1000)
        )
        rig.producer.flush(30)
    survey_now()
    assert "1 of which have used up three quarters" in alerts()["retention"]
