"""What only BullMQ's jobs have: flows, priorities, limits on starts and ids that are used again."""

import pytest

from dlq.entries.models import Entry
from dlq.testing.rigs import wait_for
from dlq.testing.sending import collected, outcomes, outgoing, sent
from tests.dlq.actions.in_place.shop import last_reason


@pytest.mark.parametrize("options", [{}, {"failParentOnFailure": True}])
def test_a_bullmq_flow_completes_once_its_child_is_requeued(shop_for, bullmq_rig, options):
    shop = shop_for(rig := bullmq_rig)
    child = {"name": "child", "queueName": rig.queue, "data": ["child"], "opts": options}
    flow = {"name": "parent", "queueName": rig.queue, "data": ["parent"], "children": [child]}
    parent = rig.run("(await flows.add(it)).job.id", flow)
    assert shop.ran(fail=True) == [["child"]]
    assert shop.collect() == ["open"] * (1 + len(options))
    if options:
        shop.act(ids=[Entry.objects.get(revisions__message_id=parent).pk])
        assert "Children of this job" in last_reason()
    shop.act()
    assert shop.ran() == [["child"], ["parent"]]
    assert rig.run("queue.getJobState(it)", parent) == "completed"


def test_bullmq_parents_that_seem_to_have_failed_before_their_child_are_requeued_with_it(
    shop_for, bullmq_rig
):
    shop = shop_for(rig := bullmq_rig)

    def job(name, children, **options):
        options["jobId"] = name
        return {"name": name, "queueName": rig.queue, "data": [name], "opts": options, "children": children}

    child = job("child", [], failParentOnFailure=True)
    parent = job("parent", [child], failParentOnFailure=True)
    rig.run("void await flows.add(it)", job("grandparent", [parent]))
    shop.ran(fail=True)
    # Failures of one millisecond are in the order of their ids, and workers' clocks differ.
    last = rig.client.zscore(rig.failed_key, "grandparent")
    for name, at in [("parent", int(last) + 1), ("child", int(last) + 2)]:
        rig.client.zadd(rig.failed_key, {name: at}, xx=True)
        rig.client.hset(f"bull:{rig.queue}:{name}", "finishedOn", at)
    assert shop.collect() == ["open"] * 3
    shop.act()
    assert shop.states() == ["requeued"] * 3
    assert shop.ran() == [["child"], ["parent"], ["grandparent"]]


def test_a_bullmq_retry_keeps_the_jobs_bytes_and_priority_and_waits_out_a_pause(shop_for, bullmq_rig):
    shop = shop_for(rig := bullmq_rig)
    rig.run(
        "void await queue.addBulk(it)",
        [{"name": "charge", "data": [n], "opts": {"priority": n}} for n in (0, 9)],
    )
    shop.ran(fail=True)
    rig.client.hset(f"bull:{rig.queue}:1", "data", written := b'[0, {"b": 12345678901234567890, "a": 1.10}]')
    shop.collect()
    rig.run("queue.pause()")
    rig.run("void await queue.add('charge', [5], { priority: 5 })")
    shop.act()
    assert (shop.ran(), rig.client.hget(f"bull:{rig.queue}:1", "data")) == ([], written)
    rig.run("queue.resume()")
    assert [data[0] for data in shop.ran()] == [0, 5, 9]


def test_a_bullmq_job_that_has_used_up_its_starts_runs_when_it_is_requeued(bullmq_rig):
    rig = bullmq_rig
    rig.run("void (shop.worker.opts.maxStartedAttempts = 1)")
    rig.fail([["order"]])
    assert outcomes(sent(rig.broker(), [outgoing(*collected(rig.broker(), 1))])) == ["sent"]
    assert [data for data, _ in rig.work(1, fail=False)] == [["order"]]


def test_a_bullmq_id_that_is_used_again_is_another_job(shop_for, bullmq_rig):
    shop = shop_for(rig := bullmq_rig)
    rig.run("void await queue.add('charge', ['first'], { jobId: 'order' })")
    shop.ran(fail=True)
    shop.collect()
    rig.run("queue.remove('order')")
    rig.run("void await queue.add('charge', ['second'], { jobId: 'order' })")
    shop.ran(fail=True)
    assert shop.collect() == ["unknown removed", "open"]
    shop.act("resend")
    assert (shop.ran(), shop.collect()) == ([], ["unknown removed", "open"])


def test_a_running_bullmq_worker_halts_a_requeue_until_it_is_fixed(desk_for, bullmq_rig):
    rig, desk = bullmq_rig, desk_for(bullmq_rig)
    rig.run("void shop.worker.run()")
    rig.run(rig.ADD, [[number] for number in range(30)])
    desk.expect(open=30)
    action = desk.run()
    assert (action["state"], action["counts"]["bounced"]) == ("halted", 5)
    rig.run("void (shop.failing = () => false)")
    desk.control(action["id"], "resume")
    desk.until(action["id"], "done")
    rig.run(rig.RETRY_ALL)
    desk.expect(requeued=30)
    wait_for(lambda: rig.run("queue.getCompletedCount()") == 30)
    assert rig.run("shop.seen.length") == 30 + 5 + 30
