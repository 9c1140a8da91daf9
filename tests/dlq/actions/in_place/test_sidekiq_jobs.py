"""Redirecting Sidekiq's jobs, and requeueing to a running Sidekiq process."""

import json
import os
import subprocess

from dlq.actions.models import Attempt
from dlq.testing.rigs import wait_for
from tests.servers.jobs import SIDEKIQ_APP


def test_a_sidekiq_job_can_go_to_another_queue_and_bounces_from_there(shop_for, sidekiq_rig):
    shop = shop_for(rig := sidekiq_rig)
    rig.fail([[2**70]])
    shop.collect()
    rig.client.sadd("queues", "slow")
    shop.act(to="slow")
    assert [data for data, _ in rig.run("work('slow', 1, true)")] == [[2**70]]
    assert (shop.collect(), Attempt.objects.get().outcome) == (["open"], "bounced")


def test_a_running_sidekiq_process_takes_a_requeue(desk_for, sidekiq_rig, request):
    rig, desk = sidekiq_rig, desk_for(sidekiq_rig)
    env = {**os.environ, "REDIS_URL": rig.url.replace("sidekiq", "redis")}
    command = ["sidekiq", "-r", SIDEKIQ_APP, "-q", rig.origin, "-c", "2"]
    process = subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    request.addfinalizer(lambda: (process.kill(), process.wait()))
    rig.run(rig.ADD, [[number] for number in range(12)])
    desk.expect(open=12)
    wait_for(lambda: "no_consumer" not in str(desk.preview()["warnings"]))
    rig.client.set("fixed", 1)
    assert desk.run()["counts"] == {"sent": 12}
    wait_for(lambda: rig.client.llen("ledger") == 12)
    assert sorted(json.loads(each)[0] for each in rig.client.lrange("ledger", 0, -1)) == list(range(12))
