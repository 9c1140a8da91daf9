"""Retrying BullMQ's and Sidekiq's jobs in place, and what others do to them meanwhile. Real workers run them."""

import shlex
from contextlib import closing

import pytest

from dlq import brokers
from dlq.actions.engine import settling
from dlq.actions.models import Attempt
from dlq.brokers.permissions import PURPOSES
from dlq.entries.models import Entry
from dlq.sources import switches
from dlq.testing.rigs import unique, wait_for
from dlq.testing.sending import checked, collected, consumed, outcomes, outgoing, sent
from tests.dlq.actions.in_place.shop import last_reason
from tests.dlq.engine import ADMIN, dying, work
from tests.servers.relay import Relay


@pytest.fixture(params=["bullmq_rig", "sidekiq_rig"])
def rig(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def shop(shop_for, rig):
    """It has collected one failed job."""
    shop = shop_for(rig)
    rig.fail([[{"amount": "5"}]])
    assert shop.collect() == ["open"]
    return shop


def test_an_entry_has_the_jobs_error_and_frames_and_leaves_the_job_there(shop, api):
    entry = Entry.objects.get()
    shown = api("GET", f"entries/{entry.pk}").json()
    info = entry.revisions.get().info
    assert (entry.origin, info.deliveries, bool(info.message_id)) == (shop.rig.origin, 1, True)
    assert entry.group.title.startswith(("TypeError", "ArgumentError")) and "no currency" in entry.group.title
    assert "_app." in info.error.stack and shown["gone"] == ""
    assert shop.rig.client.zcard(shop.rig.failed_key) == 1


def test_a_job_that_fails_again_is_a_bounce_and_can_be_edited_and_retried_again(shop):
    for _ in range(2):
        shop.act()
        assert shop.collect() == ["requeued"]
        assert shop.ran(fail=True) == [[{"amount": "5"}]]
        assert shop.collect() == ["open"]
    shop.act(edit={"jq": ".[0].amount |= tonumber"})
    assert shop.ran(fail=True) == [[{"amount": 5}]]
    shop.collect()
    shop.act()
    assert (shop.ran(), shop.collect()) == ([[{"amount": 5}]], ["requeued"])
    assert [each.outcome for each in Attempt.objects.order_by("number")] == [*["bounced"] * 3, "sent"]
    assert (
        shop.rig.client.keys(f"*{shop.rig.failed_key}")
        == shop.rig.client.keys(shop.source.broker.collected_key)
        == []
    )


@pytest.mark.parametrize("noticed", ["before", "while queued", "by the requeue"])
def test_a_job_that_was_retried_elsewhere_is_not_run_again(shop, noticed, viewer):
    action = shop.ask() if noticed == "while queued" else None
    if action:
        work(action, steps=1)
        assert shop.states() == ["queued"]
    shop.rig.run(shop.rig.RETRY_ALL)
    assert len(shop.ran()) == 1
    if noticed != "by the requeue":
        shop.collect()
    work(action or shop.ask())
    # Sidekiq keeps nothing of a job that has succeeded.
    expected = "requeued retried" if shop.source.scheme == "bullmq" else "unknown removed"
    assert (shop.states(), shop.ran(), shop.collect()) == ([expected], [], [expected])
    assert "elsewhere" in viewer.get(f"/entries/{Entry.objects.get().pk}/").text


def test_a_job_that_was_retried_elsewhere_and_fails_again_has_one_unresolved_entry(shop):
    shop.rig.run(shop.rig.RETRY_ALL)
    shop.collect()
    shop.ran(fail=True)
    assert shop.collect() == ["requeued retried", "open"]
    shop.act()
    assert len(shop.ran()) == 1


def test_a_job_that_was_removed_is_in_doubt_even_through_a_skip_and_a_resend_makes_it_again(shop):
    shop.act("skip")
    shop.rig.run(shop.rig.REMOVE_ALL)
    assert shop.collect() == ["skipped removed"]
    shop.act("reopen", ids=[Entry.objects.get().pk])
    assert (shop.act().total, shop.states()) == (0, ["unknown removed"])
    shop.act("resend")
    assert (shop.ran(fail=True), shop.collect()) == ([[{"amount": "5"}]], ["open"])


def test_a_job_that_the_broker_trimmed_is_requeued_from_our_copy(shop_for, rig, api):
    if rig.queue == "dead":
        shop, add = shop_for(rig, options={"dead_max_jobs": "3"}), rig.ADD
        rig.run("Sidekiq.options[:dead_max_jobs] = 3")
    else:
        shop = shop_for(rig, options={"remove_on_fail": "2"})
        add = rig.ADD.replace("data }", "data, opts: { removeOnFail: 2 } }")
    for number in range(3):
        rig.run(add, [[number]])
        shop.ran(fail=True)
        shop.collect()
    assert shop.states() == ["open trimmed", "open", "open"]
    preview = api(
        "POST", "actions", {"action": "requeue", "filter": {"source": "orders"}, "dry_run": True}
    ).json()
    assert "trimmed" in [each["code"] for each in preview["warnings"]]
    shop.act()
    assert (sorted(shop.ran()), shop.collect()) == ([[0], [1], [2]], ["requeued"] * 3)


def test_what_cannot_be_done_to_a_job_is_refused_and_leaves_it(shop, api):
    asked = {"action": "requeue", "filter": {"source": "orders"}, "edit": {"body": "{"}, "dry_run": True}
    assert "JSON" in str(api("POST", "actions", asked).json()["warnings"])
    for settings, words in [
        ({"edit": {"body": "{not json"}}, "JSON"),
        ({"edit": {"jq": '.headers.tenant = "a"', "whole_message": True}}, "Only a job's data"),
        ({"to": "nowhere"}, "nowhere"),
    ]:
        action = shop.act(**settings)
        assert words in action.reason + last_reason()
    switches.pause(ADMIN, shop.source, True, "")
    assert "nothing to give back" in str(shop.act("give_back").left_out)
    assert (shop.ran(), shop.collect()) == ([], ["open"])
    shop.act()
    assert shop.ran() == [[{"amount": "5"}]]


def test_a_worker_that_dies_after_retrying_is_settled_by_the_note(shop):
    action = shop.ask()
    with dying():
        work(action)
    work(action, steps=1)
    assert shop.collect() == ["unknown"]
    settling.settle_unknown()
    assert (shop.states(), len(shop.ran())) == (["requeued"], 1)


def test_a_retry_whose_answer_is_lost_is_unknown_and_repeating_it_runs_the_job_once(rig, redis_broker):
    rig.dead_letter([b"order"])
    attempt = outgoing(*collected(rig.broker(), 1))
    with closing(Relay(redis_broker.port, mute_after=b"EVAL")) as relay:
        cut_off = brokers.connect(rig.url.replace(str(redis_broker.port), str(relay.port)), rig.queue, {})
        assert outcomes(sent(cut_off, [attempt])) == ["unknown"]
    wait_for(lambda: rig.broker().find("", [attempt.attempt]))
    attempt.may_restore = True
    assert outcomes(sent(rig.broker(), [attempt])) == ["sent"]
    assert len(rig.work(5, fail=False)) == 1


def test_exactly_what_the_permission_check_prints_is_enough_and_less_changes_nothing(rig):
    user = unique("user")
    rig.client.execute_command("ACL", "SETUSER", user, "on", ">secret", "+select")
    broker = brokers.connect(rig.url.replace("//", f"//{user}:secret@"), rig.queue, {})
    rig.dead_letter([b"order"])

    def grant(count, without=""):
        rules = shlex.split(checked(broker, [rig.origin], PURPOSES[:count])[1].replace(without, ""))
        rig.client.execute_command(*rules[:3], "clearselectors", *rules[3:])
        held = checked(broker, [rig.origin])[0]
        return [name for name in PURPOSES if all(held[each] is True for each in held if each.purpose == name)]

    assert grant(1) == ["watch"]
    with closing(broker.watcher()) as watcher:
        assert (watcher.read().depth, len(watcher.sample(5)), bool(watcher.survey().identities)) == (
            1,
            1,
            True,
        )
    assert rig.queue in [queue.name for queue in broker.topology().queues]
    assert grant(2) == ["watch", "collect"]
    attempt = outgoing(*collected(broker, 1))
    assert grant(3, without=" +sadd" if rig.queue == "dead" else " +xadd") == ["watch", "collect"]
    [refused] = sent(broker, [attempt])
    assert (refused.outcome, "permission" in refused.reason, rig.work(1, False)) == ("refused", True, [])
    assert grant(3) == list(PURPOSES)
    [result] = sent(broker, [attempt])
    assert (result.outcome, len(rig.take(1))) == ("sent", 1)
    assert consumed(broker, rig.origin, [result.position], [])
