"""What the benchmarks share."""

import os
import signal
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg

from tests.servers.stack import Stack
from triage.stack import servers


def connect(stack: Stack) -> psycopg.Connection:
    return psycopg.connect(stack.database_url, autocommit=True)


@contextmanager
def postgres_alone(stack: Stack) -> Iterator[psycopg.Connection]:
    stack.data.mkdir(mode=0o700, exist_ok=True)
    server = servers.start_postgres(stack.data)
    try:
        servers.wait_until_ready(
            server, lambda: servers.postgres_ready(stack.data), stack.data / "postgres.log"
        )
        with connect(stack) as database:
            yield database
    finally:
        server.send_signal(signal.SIGINT)
        server.wait()


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def settle(stack: Stack, *, searched: bool = True) -> None:
    """Let indexing and vacuuming finish, so that one run's leftovers do not slow the next.

    Entries that will not be `searched` are left unindexed.
    """
    with connect(stack) as database:
        if not searched:
            database.execute("DELETE FROM search_pending")
        deadline = time.monotonic() + 12 * 3600
        waiting = "SELECT FROM search_pending LIMIT 1"
        while database.execute(waiting).rowcount and time.monotonic() < deadline:
            time.sleep(0.5)
        database.execute("VACUUM ANALYZE")
        database.execute("CHECKPOINT")


class Meter:
    """Time by the clock, and processor time by who spent it, from when it is made until `each`."""

    def __init__(self, stack: Stack) -> None:
        self._stack = stack
        self._before = self._read()

    def each(self, count: int) -> dict[str, float]:
        """Microseconds for each of so many messages."""
        return {name: 1e6 * (now - self._before[name]) / count for name, now in self._read().items()}

    def _read(self) -> dict[str, float]:
        up, postgres = self._stack.process.pid, self._stack.pid("postgres")
        return {
            "clock": time.perf_counter(),
            "triage": _processor(_tree(up, but=postgres)),
            "postgres": _processor(_tree(postgres)),
            "broker or bare site": _processor(_tree(os.getpid(), but=up)) - _processor([os.getpid()]),
            "client": time.process_time(),
        }


def compare(
    path: str, product: Sequence[dict[str, float]], other: Sequence[dict[str, float]], called: str = "bare"
) -> None:
    """Print the median rates, their ratio if there is another side, the product's spread, and where the time went."""
    rates = [1e6 / run["clock"] for run in product]
    ours, beside = statistics.median(rates), ""
    if other:
        theirs = statistics.median(1e6 / run["clock"] for run in other)
        beside = f"{called} {theirs:9,.0f}/s  {ours / theirs:5.0%}  "
    print(f"{path:34} {ours:9,.0f}/s  {beside}(runs {min(rates):,.0f} to {max(rates):,.0f})")
    for side, runs in (("product", product), (called, other))[: 1 + bool(other)]:
        parts = (f"{name} {statistics.median(run[name] for run in runs):.1f}" for name in runs[0])
        print(f"    {side:8} µs each: {', '.join(parts)}", flush=True)


def memory(stack: Stack) -> float:
    """The PSS of `triage up` and all below it, in MiB, without PostgreSQL."""
    ours = _tree(stack.process.pid, but=stack.pid("postgres"))
    rollups = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in ours)
    return sum(int(rollup.partition("Pss:")[2].split()[0]) for rollup in rollups) / 1024


def postgres_processor(postmaster: int) -> float:
    """Seconds that a PostgreSQL server has used."""
    return _processor(_tree(postmaster))


def processor_seconds(stack: Stack, role: str) -> float:
    return _processor(_tree(stack.pid(role)))


def _tree(pid: int, but: int | None = None) -> Iterator[int]:
    yield pid
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(FileNotFoundError, ProcessLookupError):
            for child in map(int, children.read_text().split()):
                if child != but:
                    yield from _tree(child, but)


def _processor(pids: Iterator[int] | Sequence[int]) -> float:
    """Seconds that these processes have used, with those of their children that have ended."""
    ticks = 0
    for pid in pids:
        with suppress(FileNotFoundError, ProcessLookupError):
            ticks += sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")
