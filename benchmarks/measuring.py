"""What the benchmarks share."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import psycopg

from tests.servers.stack import Stack


def connect(stack: Stack) -> psycopg.Connection:
    return psycopg.connect(stack.database_url, autocommit=True)


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def settle(stack: Stack) -> None:
    """Let indexing and vacuuming finish, so that one run's leftovers do not slow the next."""
    with connect(stack) as database:
        deadline = time.monotonic() + 3600
        waiting = "SELECT FROM search_stale GROUP BY block HAVING bit_count(bit_or(entries)) >= 64"
        while database.execute(waiting).rowcount and time.monotonic() < deadline:
            time.sleep(0.5)
        database.execute("VACUUM ANALYZE")
        database.execute("CHECKPOINT")


def compare(path: str, product: Sequence[float], bare: Sequence[float]) -> None:
    """Print the median rates, their ratio, and the spread of the product's runs."""
    ours, theirs = statistics.median(product), statistics.median(bare)
    spread = f"runs {min(product):,.0f} to {max(product):,.0f}"
    print(f"{path:34} {ours:9,.0f}/s  bare {theirs:9,.0f}/s  {ours / theirs:5.0%}  ({spread})", flush=True)


def memory(stack: Stack) -> float:
    """The PSS of `triage up` and all below it, in MiB, without PostgreSQL."""

    def tree(pid: int) -> Iterator[int]:
        yield pid
        for task in Path(f"/proc/{pid}/task").iterdir():
            with suppress(FileNotFoundError):
                for child in map(int, (task / "children").read_text().split()):
                    if child != stack.pid("postgres"):
                        yield from tree(child)

    rollups = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in tree(stack.process.pid))
    return sum(int(rollup.partition("Pss:")[2].split()[0]) for rollup in rollups) / 1024
