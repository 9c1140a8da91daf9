"""Collecting, requeueing and following a requeue, on every broker that is collected from."""

import json
import signal
import subprocess
import sys
from contextlib import closing

import msgspec
import pytest

from dlq import brokers, conventions
from dlq.brokers.base import BrokerError, Outgoing
from dlq.brokers.monitor import Sends
from dlq.testing.rigs import collect, gather
from dlq.testing.sending import given_back, inspected, outcomes, outgoing
from dlq.wire.message import FailureInfo, Header, Message

CRASHING_COLLECTOR = """
import json, os, signal, sys
from dlq import brokers
receiver = brokers.connect(*json.load(sys.stdin)).receiver()
if any(receiver.fetch(10, 1) for _ in range(30)):
    os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture
def receiver(rig):
    with closing(rig.broker().receiver()) as opened:
        yield opened


def send(rig, batch):
    """A batch holds each key once, so messages with keys go one by one."""
    with closing(rig.broker().sender()) as sender:
        if any(each.message.key is not None for each in batch):
            return [result for each in batch for result in sender.send([each])]
        return sender.send(batch)


def test_dead_letters_are_collected_once_with_their_origin(rig):
    bodies = [b"order %d" % number for number in range(25)]
    rig.dead_letter(bodies, key=b"customer-7", headers={"tenant": "Zoë"})
    rig.broker().check()
    with closing(rig.broker().receiver()) as receiver:
        deliveries = collect(receiver, 25)
        assert receiver.backlog() == 0
    arrange = list if rig.ordered else sorted
    assert arrange(rig.bodies(deliveries)) == arrange(bodies)
    for delivery in deliveries:
        assert conventions.read(delivery.message).origin == rig.origin
        assert not rig.has_headers or delivery.message.header("tenant").value == "Zoë".encode()
        assert delivery.message.key == b"customer-7" or not rig.keyed
    rig.dead_letter([b"later"])
    with closing(rig.broker().receiver()) as receiver:
        assert rig.bodies(collect(receiver, 1, 20 + rig.redelivery_seconds)) == [b"later"]


def test_a_fetch_keeps_to_its_limit_and_the_rest_is_backlog(rig, receiver):
    rig.dead_letter([b"order %d" % number for number in range(5)])
    first = gather(lambda _: receiver.fetch(2, 0.5), 1, 20)
    assert 1 <= len(first) <= 2
    assert receiver.backlog() > 0
    receiver.hold(0.1)
    receiver.acknowledge(first)
    assert len({*rig.bodies(first + collect(receiver, 5 - len(first)))}) == 5


def test_identical_dead_letters_are_two_deliveries(rig, receiver):
    rig.dead_letter([b"same", b"same"])
    first, second = collect(receiver, 2)
    assert first.identity != second.identity if rig.identified else first.identity is second.identity is None


def test_what_is_not_acknowledged_is_delivered_again(rig):
    rig.dead_letter([b"only copy"])
    with closing(rig.broker().receiver()) as receiver:
        [first] = gather(lambda _: receiver.fetch(1, 0.5), 1, 20)
    with closing(rig.broker().receiver()) as receiver:
        [again] = collect(receiver, 1, 20 + rig.redelivery_seconds)
    assert rig.bodies([again]) == [b"only copy"]
    assert again.identity == first.identity if rig.identified else again.redelivered


def test_acknowledging_one_fetch_leaves_the_next_one_unacknowledged(rig):
    rig.dead_letter([b"one"], key=b"a")
    rig.dead_letter([b"two"], key=b"b")
    with closing(rig.broker().receiver()) as receiver:
        first, second = (gather(lambda _: receiver.fetch(1, 0.5), 1, 20) for _ in range(2))
        receiver.acknowledge(first)
    with closing(rig.broker().receiver()) as receiver:
        assert rig.bodies(collect(receiver, 1, 20 + rig.redelivery_seconds)) == rig.bodies(second)


def test_what_another_collector_holds_cannot_pass_for_read(rig):
    rig.dead_letter([b"held"])
    with closing(rig.broker().receiver()) as other:
        gather(lambda _: other.fetch(1, 0.5), 1, 20)
        with closing(rig.broker().receiver()) as receiver:
            counted = receiver.backlog()
            if not (receiver.overtaken() or receiver.unseen_seconds or (receiver.consumers() or 0) > 1):
                assert counted
                assert rig.bodies(receiver.fetch(1, 0.5)) == [b"held"]


def test_a_collector_that_is_killed_loses_nothing(rig, pytestconfig):
    rig.dead_letter([b"one", b"two", b"three"])
    collector = subprocess.run(
        [sys.executable, "-c", CRASHING_COLLECTOR],
        input=json.dumps([rig.url, rig.queue, rig.options]).encode(),
        cwd=pytestconfig.rootpath,
        timeout=90,
    )
    assert collector.returncode == -signal.SIGKILL
    with closing(rig.broker().receiver()) as receiver:
        assert {*rig.bodies(collect(receiver, 3, 20 + rig.redelivery_seconds))} == {b"one", b"two", b"three"}


def test_a_requeue_delivers_the_same_bytes_once_with_its_attempt(rig, receiver):
    bodies = ['{"price": 1.10, "name": "Zoë 🚚"}\r\n'.encode(), b"x" * (rig.large_body - 2048)]
    bodies += [bytes(range(256)), b""] * rig.any_bytes + [None] * rig.null_bodies
    rig.dead_letter(bodies, key=b"customer-7")
    deliveries = collect(receiver, len(bodies))
    batch = [outgoing(delivery) for delivery in deliveries]
    assert outcomes(send(rig, batch)) == ["sent"] * len(bodies)
    taken = rig.take(len(bodies))
    expected = zip([each.attempt for each in batch], rig.bodies(deliveries), strict=True)
    assert {each.attempt: each.body for each in taken} == dict(expected)
    assert {each.body for each in taken} == set(bodies)
    assert {each.key for each in taken} == {b"customer-7"} or not rig.keyed
    assert rig.take(1, 0.2) == []


def test_a_bounce_is_recognised_and_does_not_grow(rig, receiver):
    rig.dead_letter([b"still broken"])
    [delivery] = collect(receiver, 1)
    header_counts = set()
    for _ in range(3):
        attempt = outgoing(delivery)
        assert outcomes(send(rig, [attempt])) == ["sent"]
        assert len(rig.reject(1)) == 1
        [delivery] = collect(receiver, 1)
        info = conventions.read(delivery.message)
        assert (info.attempt, info.origin) == (attempt.attempt, rig.origin)
        header_counts.add(len(delivery.message.headers))
    assert len(header_counts) == 1


def test_a_missing_destination_is_refused_and_not_created(rig, receiver):
    if not rig.can_be_missing:
        pytest.skip("This server makes any queue that is asked about.")
    rig.dead_letter([b"misdirected", b"fine"])
    missing, (first, second) = rig.missing(), collect(receiver, 2)
    refused, sent = send(rig, [outgoing(first, missing), outgoing(second)])
    assert (refused.outcome, refused.harmless, sent.outcome) == ("refused", True, "sent")
    assert missing in refused.reason
    assert inspected(rig.broker(), missing).problem
    assert not inspected(rig.broker(), rig.origin).problem
    with pytest.raises(BrokerError) as raised:
        brokers.connect(rig.url, missing, rig.options).check()
    assert raised.value.field == "queue"
    assert not rig.exists(missing)
    assert [each.body for each in rig.take(1)] == rig.bodies([second])


def test_an_entry_that_is_given_back_is_the_same_dead_letter(rig, receiver):
    if rig.broker().in_place:
        pytest.skip("Its jobs are never taken, and so never given back.")
    rig.dead_letter([b"given back"])
    [result] = send(rig, [given_back(*collect(receiver, 1), rig.queue)])
    if not rig.takes_back:
        assert not rig.broker().takes_back
        assert (result.outcome, result.harmless) == ("refused", True)
        return
    assert result.outcome == "sent"
    [again] = collect(receiver, 1)
    assert (again.message.body, conventions.read(again.message).origin) == (b"given back", rig.origin)


def test_an_imported_message_can_be_sent(rig):
    headers = [Header("tenant", b"acme", "text"), Header("size", b"3", "json"), Header("raw", b"abc")]
    message = Message(b'{"id": 1}', b"customer-7", headers, {"content_type": "application/json"})
    [result] = send(rig, [Outgoing("attempt-1", message, rig.origin, FailureInfo())])
    if rig.broker().in_place:  # It is no job.
        assert (result.outcome, result.harmless, rig.take(1, 0.1)) == ("refused", True, [])
        return
    assert result.outcome == "sent"
    assert [(each.body, each.attempt) for each in rig.take(1)] == [(b'{"id": 1}', "attempt-1")]


def test_progress_counts_down_as_the_consumer_finishes_our_messages(rig, receiver):
    rig.dead_letter([b"one", b"two", b"three"])
    batch = [outgoing(delivery) for delivery in collect(receiver, 3)]
    sends = Sends(consumers=list({each.info.consumer for each in batch} - {""}))
    with closing(rig.broker().monitor()) as monitor:
        monitor.inspect(rig.origin)
        assert monitor.progress(rig.origin, sends).waiting == 0
        sends.new = [result.position for result in send(rig, batch)]
        for waiting in (3, 2, 1):
            sends = msgspec.json.decode(msgspec.json.encode(sends), type=Sends)  # as another worker finds it
            progress = monitor.progress(rig.origin, sends)
            assert (progress.waiting, progress.finished) == (waiting, False)
            assert len(rig.take(1)) == 1
        assert monitor.progress(rig.origin, sends).finished


def test_a_failure_is_known_to_come_back_only_from_its_origin_or_by_settings(rig, receiver):
    rig.dead_letter([b"broken"])
    attempt = outgoing(*collect(receiver, 1))
    with closing(rig.broker().monitor()) as monitor:
        monitor.inspect(rig.origin)
        monitor.inspect(rig.queue)  # a queue whose own failures go nowhere
        assert monitor.shows_failure(rig.origin, attempt.message, attempt.info, at_origin=True)
        assert not monitor.shows_failure(rig.queue, attempt.message, attempt.info, at_origin=False)
    own = [rig.broker().is_own_queue(name) for name in (rig.queue, rig.origin)]
    assert own == [rig.queue != rig.origin, False]


def test_a_marked_send_is_found_and_an_unsent_one_is_not(rig, receiver):
    rig.dead_letter([b"in doubt"])
    attempt = outgoing(*collect(receiver, 1))
    with closing(rig.broker().sender()) as sender:
        mark = sender.mark([attempt])
        [result] = sender.send([attempt])
    expected = {attempt.attempt: result.position} if mark else {}
    assert rig.broker().find(mark, [attempt.attempt, "never sent"]) == expected
