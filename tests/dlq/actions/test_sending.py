"""What holds while one batch is sent, the one before it is recorded and the next one is made."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta
from unittest import mock

import pytest
from django.db import OperationalError, connection, connections
from django.utils import timezone

from dlq.actions import destinations, queries
from dlq.actions.engine import batch, facts, settling
from dlq.actions.engine.connections import BrokerClients
from dlq.actions.models import Action, Attempt, Selection
from dlq.brokers.base import Sender
from dlq.brokers.http import HTTP, KEY_SECONDS
from dlq.entries.models import Entry
from dlq.sources import switches
from dlq.sources.models import Source
from tests.dlq import engine

pytestmark = pytest.mark.django_db
SIZE = HTTP.batch_size


@pytest.fixture
def action(http_service):
    engine.connect(http_service.url)
    engine.push(*[{"id": n, "body": n} for n in range(4 * SIZE)])
    return engine.request("requeue", filter={"source": "hooks"}, ramp=False)


def counts(action):
    return {name: count for name, count in queries.counts(action).items() if count}


def on_call(module, name, number, instead):
    """Replace one call of a function. `instead` is given the real call to make, or not."""
    real, calls = getattr(module, name), iter(range(1, 1_000))

    def replacement(*arguments):
        return instead(lambda: real(*arguments)) if next(calls) == number else real(*arguments)

    return mock.patch.object(module, name, replacement)


def test_a_crash_leaves_at_most_two_batches_unknown_and_sends_none_twice(action, http_service):
    with engine.dying():
        engine.work(action)
    assert counts(engine.work(action)) == {"unknown": 2 * SIZE, "sent": 2 * SIZE}
    assert sorted(int(request.body) for request in http_service.requests) == list(range(4 * SIZE))


def test_a_fault_in_making_the_next_batch_loses_no_outcome(action):
    with on_call(batch, "make", 3, lambda _: 1 / 0), pytest.raises(ZeroDivisionError):
        engine.work(action)
    assert counts(Action.objects.get()) == {"sent": 2 * SIZE, "waiting": 2 * SIZE}


def test_credentials_that_cannot_be_read_halt_with_the_reason_and_send_nothing(action):
    Source.objects.update(credentials="from another secret key")
    Selection.objects.update(sources=destinations.freeze(Source.objects.values_list("id", flat=True)))
    assert counts(engine.work(action)) == {"waiting": 4 * SIZE}
    assert action.state == "halted"
    assert "secret key" in action.reason


def test_a_commit_that_fails_after_it_happened_is_rescued(action, http_service):
    def fail(send):
        raise OperationalError

    with on_call(BrokerClients, "send", 2, fail), pytest.raises(OperationalError):
        engine.work(action)
    Action.objects.update(lease=None, lease_until=None)
    assert counts(engine.work(action)) == {"unknown": SIZE, "sent": 3 * SIZE}
    assert len(http_service.requests) == 3 * SIZE


def test_a_bounce_stored_after_the_next_batch_was_made_still_holds_its_key(http_service):
    engine.connect(http_service.url)
    engine.push(*[{"id": n, "body": n, "key": "customer"} for n in range(2)])
    action = engine.request("requeue", filter={"source": "hooks"}, ramp=False)

    def bounce_then_mark(mark):
        headers = {"triage-attempt": http_service.requests[0].headers["triage-attempt"]}
        engine.push({"id": 0, "body": 0, "key": "customer", "headers": headers})
        return mark()

    with on_call(Sender, "mark", 2, bounce_then_mark):
        engine.work(action)
    assert [request.body for request in http_service.requests] == [b"0"]
    assert list(Entry.objects.order_by("id").values_list("state", "held")) == [
        ("open", False),
        ("queued", True),
    ]


def test_the_kill_switch_stops_a_batch_that_has_been_made(action, http_service):
    def make_then_stop(make):
        made = make()
        switches.stop_sending(engine.ADMIN, None, True)
        return made

    with on_call(batch, "make", 1, make_then_stop):
        engine.work(action)
    assert (counts(action), http_service.requests) == ({"waiting": 4 * SIZE}, [])


def test_an_entry_that_bounces_after_its_batch_was_made_is_not_sent_again(http_service):
    engine.connect(http_service.url)
    engine.push({"id": 0, "body": 0})
    engine.work(engine.request("requeue", filter={"source": "hooks"}, ramp=False))
    again = engine.request("send_again", filter={"source": "hooks"}, ramp=False)

    def make_then_bounce(make):
        made = make()
        engine.push(
            {
                "id": 0,
                "body": 0,
                "headers": {"triage-attempt": http_service.requests[0].headers["triage-attempt"]},
            }
        )
        return made

    with on_call(batch, "make", 1, make_then_bounce):
        engine.work(again)
    assert (len(http_service.requests), Entry.objects.get().state) == (1, "open")


@pytest.mark.parametrize(("seconds_ago", "sends"), [(60, 2), (KEY_SECONDS, 1)])
def test_an_unknown_outcome_is_repeated_only_while_its_receiver_drops_repeats(
    http_service, seconds_ago, sends
):
    engine.connect(http_service.url, idempotent=True)
    engine.push({"id": 0, "body": 0})
    action = engine.request("requeue", filter={"source": "hooks"}, ramp=False)
    with engine.dying():
        engine.work(action)
    engine.work(action)
    then = timezone.now() - timedelta(seconds=seconds_ago)
    Attempt.objects.update(started_at=then, finished_at=timezone.now() - timedelta(seconds=10))
    settling.settle_unknown()
    engine.work(action)
    assert len(http_service.requests) == sends


@pytest.mark.django_db(transaction=True)
def test_a_decision_is_made_on_facts_of_one_moment_while_bounces_are_stored(action, http_service):
    engine.work(action, steps=3)
    sent = list(http_service.requests)

    def bounce(request):
        headers = {"triage-attempt": request.headers["triage-attempt"]}
        engine.push({"id": int(request.body), "body": int(request.body), "headers": headers})

    with ThreadPoolExecutor(1) as collector, closing(BrokerClients(action.pk)) as clients:

        def bounce_first(execute, *arguments):
            collector.submit(bounce, sent.pop()).result()
            return execute(*arguments)

        try:
            with connection.execute_wrapper(bounce_first):
                [wave] = facts.load(action, clients).waves
        finally:
            collector.submit(connections.close_all).result()
    assert len(wave.failed_places) == wave.counts["bounced"] > 0
