"""Sentry envelopes and pushed batches, beside a bare Django view on the same server software."""

import http.client
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial
from urllib.parse import urlsplit

import requests

from benchmarks import data
from benchmarks.clients import BATCH, batches
from benchmarks.measuring import compare, connect, seconds, settle
from tests.servers import free_port
from tests.servers.desk import Desk
from tests.servers.stack import Stack, wait_for
from triage.stack.web import default_processes


def post(port: int, path: str, headers: dict[str, str], bodies: Sequence[bytes], senders: int) -> None:
    def send(mine: Sequence[bytes]) -> None:
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as client:
            for body in mine:
                client.request("POST", path, body, headers)
                response = client.getresponse()
                answer = response.read()
                assert response.status < 300, answer

    with ThreadPoolExecutor(senders) as pool:
        list(pool.map(send, [bodies[n::senders] for n in range(senders)]))


def ndjson_headers(stack: Stack) -> dict[str, str]:
    return {"Authorization": f"Bearer {stack.token()}", "Content-Type": "application/x-ndjson"}


def in_batches(line: Callable[[data.Failure, str], bytes], name: str, count: int, seed: str) -> list[bytes]:
    return [
        b"".join(line(each, name) for each in batch) for batch in batches(data.failures(count, seed), BATCH)
    ]


def run(count: int, runs: int) -> None:
    with Stack() as stack, _bare_site(stack) as bare_port:
        desk = Desk(stack, {"name": "pushed", "url": f"http://127.0.0.1:{bare_port}/one"})
        dsn = urlsplit(desk.call("POST", "services", 201, json={"name": "billing"})["dsn"])
        sentry = {"X-Sentry-Auth": f"Sentry sentry_version=7, sentry_key={dsn.username}"}

        def measure(title, path, bare_path, headers, make, items, senders) -> None:
            ours, theirs = [], []
            for seed in range(runs):
                bodies = make(f"{title} {seed}")
                for rates, port, where in ((theirs, bare_port, bare_path), (ours, stack.port, path)):
                    settle(stack)
                    rates.append(items / seconds(lambda: post(port, where, headers, bodies, senders)))  # noqa: B023
            compare(f"{title} {items:,}", ours, theirs)

        few = count // 10
        envelopes = lambda seed: [data.envelope(each) for each in data.failures(few, seed)]  # noqa: E731
        measure("sentry envelopes", f"/api{dsn.path}/envelope/", "/one", sentry, envelopes, few, 8)
        for what, line, name in (
            ("entries", data.entry_line, "pushed"),
            ("events", data.event_line, "billing"),
        ):
            make = partial(in_batches, line, name, count)
            measure(f"pushed {what}", f"/api/v1/{what}", "/lines", ndjson_headers(stack), make, count, 2)
        with connect(stack) as database:
            stored = database.execute("SELECT count(*) FROM errors_event").fetchone()[0]
        assert stored == runs * (few + count), stored


@contextmanager
def _bare_site(stack: Stack) -> Iterator[int]:
    with connect(stack) as database:
        database.execute("CREATE TABLE bare (id bigserial PRIMARY KEY, body bytea)")
    port = free_port()
    command = [sys.executable, "-m", "granian", "--interface", "wsgi", "--port", str(port), "--no-log"]
    command += [
        "--workers",
        str(default_processes()),
        "--blocking-threads",
        "8",
        "benchmarks.bare_site:application",
    ]

    def answers() -> bool:
        with suppress(requests.ConnectionError):
            return requests.post(f"http://127.0.0.1:{port}/one", timeout=10).ok
        return False

    with subprocess.Popen(command, env={**os.environ, "DATABASE_URL": stack.database_url}) as process:
        try:
            wait_for(answers)
            yield port
        finally:
            process.terminate()
