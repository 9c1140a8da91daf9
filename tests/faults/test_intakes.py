"""Whatever was answered 2xx is kept, whatever dies and however full the disk is."""

import errno
import os
import random
import signal
import subprocess
import threading
import time
from contextlib import contextmanager

import psycopg
import pytest

from tests.faults.incident import miscounted, query, recover
from tests.faults.intakes import SEED, Intakes, Ledger
from tests.servers.desk import Desk
from tests.servers.stack import Stack, wait_for


def test_nothing_accepted_is_lost_to_a_power_cut_or_a_restart_of_postgresql(make_stack, http_service):
    stack, moments = make_stack(start=False).premigrated().start(), random.Random(SEED)
    with Ledger(Intakes(stack, http_service.url)).sending() as ledger:

        def at_some_moment():
            ledger.wait_until_each_says(200, 201)
            time.sleep(moments.uniform(0, 0.5))

        at_some_moment()
        stack.kill_everything()
        stack.start()
        ledger.wait_until_each_says(200, 201)
        after_the_power_cut = len(ledger.answers)
        for stop in (lambda: stack.kill("postgres"), lambda: shut_down_postgres(stack)):
            at_some_moment()
            with nothing_restarted(stack):
                stop()
                ledger.wait_until_each_says(503)
        at_some_moment()
    print(ledger.balance())
    assert all(status for _, _, status, _ in ledger.answers[after_the_power_cut:])
    assert miscounted(lambda statement: query(stack, statement)) == []


def shut_down_postgres(stack):
    os.kill(stack.pid("postgres"), signal.SIGINT)


@contextmanager
def nothing_restarted(stack):
    stack.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        stack.process.send_signal(signal.SIGCONT)


@pytest.fixture
def small_stack():
    """Its whole data folder is a file system of its own."""
    stack = Stack()
    stack.data.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=256m,mode=700", "tmpfs", stack.data]
    if subprocess.run(mount, capture_output=True).returncode:
        stack.close()
        pytest.skip("Mounting a small file system needs root on Linux")
    try:
        yield stack.start()
    finally:
        print(stack.log[-6_000:])
        stack.stop()
        subprocess.run(["umount", "--lazy", stack.data], check=True)
        stack.close()


@contextmanager
def disk_full(folder):
    """It also takes whatever is freed meanwhile."""
    ballast, done = folder / "ballast", threading.Event()

    def fill():
        with ballast.open("ab", buffering=0) as file, pytest.raises(OSError) as refusal:
            while True:
                file.write(bytes(2**20))
        assert refusal.value.errno == errno.ENOSPC

    def keep_full():
        while not done.wait(0.01):
            fill()

    fill()
    thread = threading.Thread(target=keep_full)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        ballast.unlink()


def test_a_full_disk_refuses_intake_and_leaves_messages_at_the_broker(
    small_stack, http_service, rabbitmq_classic_rig
):
    stack, rig = small_stack, rabbitmq_classic_rig
    desk, bodies = Desk(stack, rig.source()), {b"%d" % n + bytes(500) for n in range(300)}
    stored = "SELECT body FROM dlq_revision WHERE key IS NULL"
    # A collector that starts on a full disk cannot subscribe, and so never holds a message.
    wait_for(lambda: query(stack, "SELECT id FROM dlq_subscription"), what="the collector's subscription")
    with Ledger(Intakes(stack, http_service.url)).sending(1) as ledger:
        ledger.wait_until_each_says(200, 201)
        # On a full disk, PostgreSQL may be unable to open a new connection.
        with psycopg.connect(stack.database_url, autocommit=True) as database, disk_full(stack.data):
            ledger.wait_until_each_says(503)
            rig.dead_letter(bodies)
            wait_for(lambda: "cannot store" in stack.log, what="the collector's refusal")
            # What the collector held dies with it, so whatever is stored later was kept by the broker.
            with nothing_restarted(stack):
                stack.kill("collect")
                wait_for(lambda: rig.depth(rig.queue) + database.execute(stored).rowcount >= len(bodies))
                assert rig.depth(rig.queue) > len(bodies) / 2
                stack.kill("postgres")
            time.sleep(3)  # both are restarted on the full disk
            assert stack.process.poll() is None
        recover(stack)
        ledger.wait_until_each_says(200, 201)
    print(ledger.balance())
    wait_for(lambda: {body for (body,) in query(stack, stored)} == bodies, what="every dead letter")
    wait_for(lambda: desk.source()["healthy"])
    assert miscounted(lambda statement: query(stack, statement)) == []
