"""Several collectors on one source, and one collector on many quiet sources."""

import os
import subprocess
from contextlib import closing, contextmanager
from datetime import timedelta
from uuid import uuid4

import pytest
from confluent_kafka import TopicPartition
from django.conf import settings
from django.db import connection
from django.utils import timezone

from dlq.brokers.base import OtherShares, Share
from dlq.brokers.kafka.receiver import KafkaReceiver
from dlq.brokers.redis.streams import StreamReceiver
from dlq.collecting import supervisor
from dlq.entries.models import Entry, Revision
from dlq.sources import status, subscriptions
from dlq.sources.models import CollectorStatus, Gap, Source, Subscription
from dlq.testing.rigs import collect, gather, wait_for
from tests.dlq.storing import collecting, connect
from tests.servers.kafka import PARTITIONS
from tests.servers.stack import TRIAGE
from triage.stack import locate


def fill(rig, word, count):
    """Put so many records in each partition, and return their bodies."""
    each = [[f"{word} {partition} {n}".encode() for n in range(count)] for partition in range(PARTITIONS)]
    for partition, bodies in enumerate(each):
        rig.publish(rig.queue, bodies, partition=partition)
    return [body for bodies in each for body in bodies]


def partitions(deliveries):
    return {each.message.properties["partition"] for each in deliveries}


@contextmanager
def halves(rig):
    with closing(rig.broker().receiver()) as one, closing(rig.broker().receiver()) as other:
        one.share(Share(0, 2))
        other.share(Share(1, 2))
        yield one, other


def test_each_reads_its_share_and_knows_how_far_the_other_has_acknowledged(apache_kafka_rig):
    rig = apache_kafka_rig
    fill(rig, "first", 5)
    with halves(rig) as (one, other):
        own, held = collect(one, 10), gather(lambda wanted: other.fetch(wanted, 0.2), 10, 20)
        assert sorted([*partitions(own), *partitions(held)]) == list(range(PARTITIONS))
        before = timezone.now()
        rest = one.other_shares()
        assert (one.backlog(), rest.backlog, rest.read_until) == (0, 10, None)

        between = timezone.now()
        fill(rig, "second", 1)
        other.acknowledge(held)
        other.other_shares()  # waits for its commit
        rest = one.other_shares()
        assert (one.backlog(), rest.backlog) == (2, 2)
        assert before <= rest.read_until <= between


def test_an_older_offset_that_the_last_owner_commits_late_is_put_right(apache_kafka_rig):
    rig = apache_kafka_rig
    fill(rig, "first", 5)
    with closing(rig.broker().receiver()) as last_owner, halves(rig) as (one, other):
        held = gather(lambda _: last_owner.fetch(1, 0.2), 1, 20)
        for receiver in (one, other):
            collect(receiver, 10)
            receiver.other_shares()
        last_owner.acknowledge(held)
        last_owner.close()
        wait_for(lambda: one.other_shares().backlog + other.other_shares().backlog == 0)


def test_what_retention_deleted_is_one_gap_of_the_partitions_owner(apache_kafka_rig):
    rig = apache_kafka_rig
    fill(rig, "first", 1)
    with closing(rig.broker().receiver()) as alone:
        collect(alone, PARTITIONS)
    fill(rig, "second", 5)
    for deleted in rig.server.admin.delete_records([TopicPartition(rig.queue, 0, 4)]).values():
        deleted.result(30)
    with halves(rig) as both:
        assert sum(each.other_shares().backlog for each in both) == 17
        assert [gap.lost for each in both for gap in each.take_gaps()] == [3]


@pytest.mark.django_db(transaction=True)
def test_a_stalled_partition_is_not_called_read_for_what_arrives_on_another(
    apache_kafka_rig, api, monkeypatch
):
    rig, fetch, stalled = apache_kafka_rig, KafkaReceiver.fetch, [True]
    connect(api, rig)
    rig.publish(rig.queue, [b"stalled"], partition=0)

    def fetch_among_arrivals(receiver, limit, seconds):
        (receiver.consumer.pause if stalled else receiver.consumer.resume)([TopicPartition(rig.queue, 0)])
        rig.publish(rig.queue, [b"new"], partition=1)
        return fetch(receiver, limit, seconds)

    monkeypatch.setattr(KafkaReceiver, "fetch", fetch_among_arrivals)
    with collecting():
        wait_for(lambda: Entry.objects.count() > 3)
        wait_for(CollectorStatus.objects.filter(reported_at__gt=timezone.now()).exists)
        assert CollectorStatus.objects.get().read_until is None
        stalled.clear()
        wait_for(CollectorStatus.objects.exclude(read_until=None).exists)  # although more keep arriving
        assert Revision.objects.filter(body=b"stalled").exists()


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize(("silent_for", "unseen_seconds"), [(-600, 0), (60, 600)], ids=["stuck", "silent"])
def test_a_source_is_read_only_as_far_as_its_slowest_collector(
    redis_stream_rig, api, monkeypatch, silent_for, unseen_seconds
):
    monkeypatch.setattr(StreamReceiver, "unseen_seconds", unseen_seconds, raising=False)
    connect(api, redis_stream_rig)
    source, other, start = Source.objects.get(), str(uuid4()), timezone.now()
    subscriptions.begin(other, source.pk, source.identities)
    Subscription.objects.update(reported_at=start - timedelta(seconds=silent_for))
    redis_stream_rig.dead_letter([b"first"])
    with collecting():
        wait_for(Subscription.objects.exclude(read_until=None).exists)
        assert CollectorStatus.objects.get().read_until is None
        status.report([status.Report(source.pk, start, 0, "", other, unseen_seconds)])
        assert CollectorStatus.objects.get().read_until == start
        Subscription.objects.filter(pk=other).update(reported_at=start - timedelta(hours=1))
        wait_for(CollectorStatus.objects.filter(read_until__gt=start).exists)


@contextmanager
def another_collector():
    url = locate.embedded_database_url(locate.data_dir(), connection.settings_dict["NAME"])
    env = {**os.environ, "DATABASE_URL": url, "TRIAGE_SECRET_KEY": settings.SECRET_KEY}
    with subprocess.Popen([*TRIAGE, "collect"], env=env) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.django_db(transaction=True)
def test_a_killed_collectors_partitions_are_taken_over_and_not_called_read_until_then(apache_kafka_rig, api):
    rig = apache_kafka_rig
    connect(api, rig)

    def wait_until_read(count):
        now = timezone.now()
        wait_for(CollectorStatus.objects.filter(read_until__gt=now).exists)
        assert Entry.objects.count() == count

    with another_collector() as doomed, collecting():
        wait_for(lambda: len(subscriptions.shares()) == 2, 120)
        bodies = fill(rig, "shared", 25)
        wait_until_read(100)
        bodies += fill(rig, "in flight", 25)
        doomed.kill()
        bodies += fill(rig, "orphaned", 25)
        wait_until_read(300)
        wait_for(CollectorStatus.objects.filter(backlog=0, problem="").exists)
    assert sorted(bytes(body) for body in Revision.objects.values_list("body", flat=True)) == sorted(bodies)
    assert not Gap.objects.exists()


@pytest.mark.django_db(transaction=True)
def test_a_quiet_source_among_many_is_still_collected_and_stays_subscribed(
    redis_stream_rig, api, monkeypatch
):
    monkeypatch.setattr(supervisor, "QUIET_LOOKS_A_SECOND", 0.5)  # as if there were 100
    connect(api, redis_stream_rig)
    with collecting():
        wait_for(CollectorStatus.objects.exclude(read_until=None).exists)
        Subscription.objects.all().delete()  # as after a long time without the database
        wait_for(Subscription.objects.exists)
        redis_stream_rig.dead_letter([b"late"])
        wait_for(Entry.objects.exists)


def test_stream_entries_that_another_collector_holds_are_not_called_read(redis_stream_rig):
    rig = redis_stream_rig
    rig.dead_letter([b"first"])
    with closing(rig.broker().receiver()) as one, closing(rig.broker().receiver()) as other:
        collect(one, 1)
        rig.dead_letter([b"a", b"b"])
        held = gather(lambda wanted: other.fetch(wanted, 0.2), 2, 20)
        assert (one.backlog(), one.other_shares()) == (0, OtherShares(2, None))
        assert (other.backlog(), other.other_shares()) == (0, None)
        other.acknowledge(held)
        assert (one.backlog(), one.other_shares()) == (0, None)


@pytest.mark.django_db
def test_a_paused_source_is_not_let_go_while_its_quiet_collector_is_subscribed(redis_stream_rig, api):
    connect(api, redis_stream_rig)
    Source.objects.update(paused=True)
    CollectorStatus.objects.update(reported_at=timezone.now() - timedelta(seconds=8))
    source, subscription = Source.objects.get(), str(uuid4())
    subscriptions.begin(subscription, source.pk, source.identities)
    Subscription.objects.update(
        reported_at=timezone.now() + timedelta(minutes=5)
    )  # however slow this test is
    assert source.still_collected
    subscriptions.end(subscription, closed=True)
    assert not source.still_collected
