"""What only Apache Kafka itself can show: administration, limits, transactions, TLS and SASL."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import quote

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AclBinding, NewPartitions

from dlq import brokers
from dlq.brokers.base import PERHAPS_TWICE, BrokerError, Outgoing
from dlq.brokers.kafka import receiver as receiving
from dlq.brokers.kafka import sender as sending
from dlq.testing.rigs import collect, gather, unique
from dlq.testing.sending import collected, fresh, inspected, outcomes, sent
from dlq.wire.message import FailureInfo, Message
from tests.servers.kafka import PASSWORD, USER
from tests.servers.stack import wait_for

LOGIN = f"{USER}:{quote(PASSWORD, safe='')}@"


@pytest.fixture
def rig(apache_kafka_rig, monkeypatch):
    monkeypatch.setattr(receiving, "REFRESH_SECONDS", 0.2)
    return apache_kafka_rig


def bodies(deliveries):
    return [delivery.message.body for delivery in deliveries]


def numbered(word, count):
    return [f"{word} {number}".encode() for number in range(count)]


def remake(rig, count):
    rig.server.delete(rig.queue)
    rig.server.create(rig.queue)
    rig.producer = Producer(rig.settings)
    rig.publish(rig.queue, numbered("new", count))


def test_a_topic_made_again_under_a_running_collector_is_read_from_its_start(rig):
    rig.publish(rig.queue, numbered("old", 3))
    with closing(rig.broker().receiver()) as receiver:
        old = gather(lambda wanted: receiver.fetch(wanted, 0.2), 3, 20)
        remake(rig, 8)
        receiver.acknowledge(old)  # it commits offset 3 in the new topic
        receiver.hold(0.2)
        new = collect(receiver, 8)
    assert bodies(new) == numbered("new", 8)
    assert not {each.identity for each in old} & {each.identity for each in new}


def test_a_batch_of_the_old_topic_that_is_acknowledged_late_skips_nothing_in_the_new_one(rig):
    rig.publish(rig.queue, numbered("old", 3))
    with closing(rig.broker().receiver()) as receiver:
        old = gather(lambda wanted: receiver.fetch(wanted, 0.2), 3, 20)
        remake(rig, 8)
        gather(lambda wanted: receiver.fetch(wanted, 0.2), 8, 20)
        receiver.acknowledge(old)
    with closing(rig.broker().receiver()) as receiver:
        assert bodies(collect(receiver, 8)) == numbered("new", 8)


def test_a_commit_from_an_earlier_topic_of_the_same_name_is_void(rig):
    rig.publish(rig.queue, numbered("old", 3))
    with closing(rig.broker().receiver()) as receiver:
        old = gather(lambda wanted: receiver.fetch(wanted, 0.2), 3, 20)
        remake(rig, 8)
        receiver.acknowledge(old)
    assert bodies(collected(rig.broker(), 8)) == numbered("new", 8)


def test_an_offset_that_a_person_has_set_is_respected(rig):
    rig.publish(rig.queue, numbered("old", 3))
    with closing(Consumer({**rig.settings, "group.id": f"dlq-triage.{rig.queue}"})) as tool:
        tool.commit(offsets=[TopicPartition(rig.queue, 0, 2)], asynchronous=False)
    assert bodies(collected(rig.broker(), 1)) == [b"old 2"]


def test_a_new_partition_is_read(rig):
    with closing(rig.broker().receiver()) as receiver:
        rig.server.admin.create_partitions([NewPartitions(rig.queue, 5)])[rig.queue].result(30)
        wait_for(lambda: len(rig.producer.list_topics(rig.queue, 10).topics[rig.queue].partitions) == 5)
        rig.publish(rig.queue, [b"fifth"], partition=4)
        assert bodies(collect(receiver, 1)) == [b"fifth"]


def test_aborted_dead_letters_are_not_collected_and_are_no_backlog(rig):
    producer = Producer({**rig.settings, "transactional.id": unique("app")})
    producer.init_transactions(30)
    for body, end in ((b"kept", producer.commit_transaction), (b"aborted", producer.abort_transaction)):
        producer.begin_transaction()
        producer.produce(rig.queue, body, partition=0)
        producer.flush(30)
        end(30)
    with closing(rig.broker().receiver()) as receiver:
        assert bodies(collect(receiver, 2, 1)) == [b"kept"]
        assert receiver.backlog() == 0


def test_a_message_that_fits_only_without_our_header_is_sent_without_it(rig):
    rig.origin = unique("small")
    rig.server.create(rig.origin, partitions=1, config={"max.message.bytes": "2000"})
    sizes = (1000, 1001, 1920, 2100)
    results = sent(rig.broker(), [fresh(rig.origin, b"x" * size) for size in sizes])
    assert outcomes(results) == ["sent", "sent", "sent", "refused"]
    assert results[3].harmless
    taken = rig.take(4, 1)
    assert [(len(each.body), bool(each.attempt)) for each in taken] == [
        (1000, True),
        (1001, True),
        (1920, False),
    ]
    assert outcomes(sent(rig.broker(compression="lz4"), [fresh(rig.origin, b"x" * 2100)])) == ["sent"]


def test_a_compacted_topic_is_warned_of_and_refuses_only_the_message_without_a_key(rig):
    topic = unique("state")
    rig.server.create(topic, partitions=1, config={"cleanup.policy": "compact"})
    assert inspected(rig.broker(), topic).compacted
    batch = [Outgoing(unique("a"), Message(b"{}", key), topic, FailureInfo()) for key in (b"a", None, b"b")]
    results = sent(rig.broker(), batch)
    assert [(each.outcome, each.position) for each in results] == [
        ("sent", "0:0"),
        ("refused", ""),
        ("sent", "0:1"),
    ]


def test_a_preview_learns_who_reads_the_topic(rig):
    assert (inspected(rig.broker(), rig.origin).consumers, inspected(rig.broker(), rig.origin).warnings) == (
        0,
        (),
    )
    rig.dead_letter([b"failed in billing"])
    with closing(Consumer({**rig.settings, "group.id": "mail"})) as mail:
        mail.subscribe([rig.origin])
        wait_for(lambda: mail.poll(0.05) or mail.assignment())
        destination = inspected(rig.broker(), rig.origin)
    assert destination.consumers == 1
    assert f"mail, {rig.group}." in destination.warnings[0]


def test_a_send_to_a_stalled_broker_is_unknown_and_is_found_afterwards(rig, monkeypatch):
    monkeypatch.setattr(sending, "SEND_SECONDS", 4)
    monkeypatch.setattr(sending, "KNOWN_SECONDS", 60)
    attempt = fresh(rig.origin)
    with closing(rig.broker().sender()) as sender:
        attempt.info.origin, attempt.info.partition = rig.origin, 1
        assert outcomes(sender.send([fresh(rig.origin, b"opens the connection")])) == ["sent"]
        mark = sender.mark([attempt])
        os.kill(rig.server.java.process.pid, signal.SIGSTOP)
        os.waitpid(rig.server.java.process.pid, os.WUNTRACED)  # Its threads go on until the signal is taken.
        try:
            assert outcomes(sender.send([attempt])) == ["unknown"]
        finally:
            os.kill(rig.server.java.process.pid, signal.SIGCONT)
        assert [each.attempt for each in rig.take(3, 2)].count(attempt.attempt) == 1
    assert rig.broker().find(mark, [attempt.attempt])[attempt.attempt].startswith("1:")


def test_a_topic_deleted_under_an_open_sender_is_not_made_again(rig):
    with closing(rig.broker().sender()) as sender:
        assert outcomes(sender.send([fresh(rig.origin)])) == ["sent"]
        rig.server.delete(rig.origin)
        assert outcomes(sender.send([fresh(rig.origin)])) == ["refused"]
    assert not rig.exists(rig.origin)


def secured(rig, listener, login, **options):
    return brokers.connect(f"kafka://{login}127.0.0.1:{rig.server.ports[listener]}", rig.queue, options)


def test_tls_and_sasl_carry_messages_both_ways(rig, certificates):
    trust = {"ca_certificate": certificates.options["ca_certificate"]}
    for broker in (
        secured(rig, "SASL_PLAINTEXT", LOGIN, tls="off"),
        secured(rig, "SASL_SSL", LOGIN, sasl_mechanism="SCRAM-SHA-256", **trust),
        secured(rig, "SASL_SSL", LOGIN, sasl_mechanism="SCRAM-SHA-512", **trust),
        secured(rig, "SSL", "", **certificates.options),
    ):
        broker.check()
        attempt = fresh(rig.queue, unique("body").encode())
        assert outcomes(sent(broker, [attempt])) == ["sent"]
        assert bodies(collected(broker, 1)) == [attempt.message.body]


@pytest.mark.parametrize(
    ("listener", "login", "options", "words", "field"),
    [
        ("SASL_PLAINTEXT", f"{USER}:wrong@", {"tls": "off"}, "refused the login", "url"),
        ("SASL_PLAINTEXT", "", {}, "a user and password", "url"),
        ("SASL_PLAINTEXT", LOGIN, {}, "set TLS to off", "tls"),
        ("PLAINTEXT", LOGIN, {"tls": "off"}, "does not use SASL", "url"),
        ("SASL_SSL", LOGIN, {}, "not trusted", "ca_certificate"),
        ("SSL", "", {}, "may need TLS", "url"),
        ("SSL", "", {"ca_certificate": None}, "requires a client certificate", "client_certificate"),
        ("SSL", "", {"ca_certificate": "-----BEGIN nonsense"}, "cannot be read", "ca_certificate"),
    ],
)
def test_a_wrong_setting_is_told_in_plain_words(rig, certificates, listener, login, options, words, field):
    options = {name: value or certificates.options[name] for name, value in options.items()}
    with pytest.raises(BrokerError, match=words) as raised:
        secured(rig, listener, login, **options).check()
    assert raised.value.field == field


def allow(rig, kind, name, operation, user=USER):
    rule = AclBinding(kind, name, "LITERAL", f"User:{user}", "*", operation, "ALLOW")
    rig.server.admin.create_acls([rule])[rule].result(30)
    time.sleep(0.2)  # the broker hears of it from the controller


def test_the_documented_permissions_are_enough_and_a_missing_one_is_named(rig):
    broker, group = secured(rig, "SASL_PLAINTEXT", LOGIN, tls="off"), f"dlq-triage.{rig.queue}"
    rig.publish(rig.queue, [b"dead"])
    for kind, name in (("TOPIC", rig.queue), ("GROUP", group)):
        allow(rig, kind, name, "READ", user="somebody-else")
        with pytest.raises(BrokerError, match=f"{kind.lower()} {name}"):
            broker.check()
        allow(rig, kind, name, "READ")
    assert bodies(collected(broker, 1)) == [b"dead"]
    allow(rig, "TOPIC", rig.origin, "DESCRIBE")
    [refusal] = sent(broker, [fresh(rig.origin)])
    assert (refusal.outcome, "needs Write" in refusal.reason) == ("refused", True)
    allow(rig, "TOPIC", rig.origin, "WRITE")
    assert outcomes(sent(broker, [fresh(rig.origin)])) == ["sent"]
    assert not inspected(broker, rig.origin).problem


@pytest.mark.parametrize("meanwhile", ["the permission is withdrawn", "the topic is deleted"])
def test_a_refusal_of_the_clients_second_try_leaves_the_first_unknown(rig, monkeypatch, meanwhile):
    broker, attempt = secured(rig, "SASL_PLAINTEXT", LOGIN, tls="off"), fresh(rig.origin, b"answer is lost")
    monkeypatch.setattr(rig.server.relay, "mute_after", attempt.message.body)
    with ThreadPoolExecutor(1) as thread:
        results = thread.submit(sent, broker, [attempt])
        assert [each.attempt for each in rig.take(1)] == [attempt.attempt]
        if "deleted" in meanwhile:
            rig.server.delete(rig.origin)
        else:
            allow(rig, "TOPIC", rig.origin, "DESCRIBE")
        rig.server.relay.mute_after = None
    assert outcomes(results.result()) == ["unknown"]


def test_a_lost_answer_beside_a_refusal_writes_nothing_twice_silently(rig):
    small = unique("small")
    rig.server.create(small, partitions=1, config={"max.message.bytes": "2000"})
    broker, attempt = secured(rig, "SASL_PLAINTEXT", LOGIN, tls="off"), fresh(rig.origin, b"answer is lost")
    rig.server.relay.mute_once_after = attempt.message.body
    with closing(broker.sender()) as sender:
        batch = [fresh(small, b"x" * 3000), attempt]
        mark, results = sender.mark(batch), sender.send(batch)
    # On a busy machine the client's own retry can leave before it is stopped, and the result must then say so.
    in_doubt = results[1].outcome == "unknown" or results[1].reason == PERHAPS_TWICE
    assert len(rig.take(1) + rig.take(1, 0.5)) in ((1, 2) if in_doubt else (1,))
    # It is sent if the client happened to put it first, as the refusal is then lost with its answer.
    assert outcomes(results) in (["refused", "unknown"], ["refused", "sent"])
    assert list(broker.find(mark, [attempt.attempt])) == [attempt.attempt]
