"""The bare client of Redis Streams."""

import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from benchmarks.clients.batching import BATCH, Store, batches, plain_headers
from benchmarks.data import Failure
from tests.servers import free_port, streams
from triage.stack import programs, servers


class Stream:
    share = 1.0

    @staticmethod
    @contextmanager
    def server(port: int = 0) -> Iterator[str]:
        program, port = programs.install("redis", servers.REDIS) / "bin/redis-server", port or free_port()
        command = [program, "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            try:
                yield f"redis://127.0.0.1:{port}/0"
            finally:
                process.kill()

    def __init__(self, url: str) -> None:
        self.rig = streams.StreamRig(url)

    def fill(self, failures: Iterable[Failure]) -> None:
        self._add(
            self.rig.queue,
            ({"body": each.body, **plain_headers(each, self.rig.origin)} for each in failures),
        )

    def _add(self, stream: str, entries: Iterable[dict]) -> None:
        for batch in batches(entries, BATCH):
            with self.rig.client.pipeline(transaction=False) as pipeline:
                for fields in batch:
                    pipeline.xadd(stream, fields)
                pipeline.execute()

    def collect(self, count: int, store: Store) -> None:
        while count:
            entries = self.rig.client.xreadgroup("inspectors", "bare", {self.rig.queue: ">"}, BATCH)[0][1]
            store([(fields.pop(b"body"), b"".join(fields.values())) for _, fields in entries])
            self.rig.client.xack(self.rig.queue, "inspectors", *(position for position, _ in entries))
            count -= len(entries)

    def empty(self) -> None:
        self.rig.client.delete(self.rig.origin, self.rig.queue)
