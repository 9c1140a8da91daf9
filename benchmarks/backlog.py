"""Memory while a backlog is collected, requeued and indexed, at several sizes."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait

from benchmarks import brokers, data
from benchmarks.clients import Kafka
from benchmarks.measuring import memory, settle
from tests.servers.stack import Stack

_REST_SECONDS = 35  # Each role notices within 20 s that it is idle, and then gives memory back.


def run(sizes: Sequence[int]) -> None:
    with Kafka.server() as server:
        for size in sizes:
            with Stack() as stack:
                client = Kafka(server)
                client.fill(data.failures(size))
                before, most = _at_rest(stack), _most(stack, client, size)
                print(
                    f"backlog of {size:9,}: {before:.0f} MiB before, {most:.0f} at most, {_at_rest(stack):.0f} after",
                    flush=True,
                )
                client.empty()


def _at_rest(stack: Stack) -> float:
    time.sleep(_REST_SECONDS)
    return memory(stack)


def _most(stack: Stack, client: Kafka, size: int) -> float:
    def work() -> None:
        brokers.product(stack, client, size)
        settle(stack)

    most = 0.0
    with ThreadPoolExecutor(1) as thread:
        working = thread.submit(work)
        while not wait([working], timeout=0.25).done:
            most = max(most, memory(stack))
        working.result()
    return most
