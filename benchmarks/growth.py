"""The work that touches every entry, at two sizes ten times apart, and how long each command takes to start."""

import re
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks import data
from benchmarks.measuring import postgres_alone, postgres_processor
from tests.servers.stack import Stack

# These also do their least work. A command that calls the API loads it only then, and not for `--help`.
USES = ("version", "token bench", "doctor --only worker", "groups", "show 1")
_SOURCE = "sources:\n  - {name: orders, url: 'http://127.0.0.1:9/'}\n"
_RESOLVE_LONG_AGO = """
UPDATE dlq_entry
SET state = 'skipped', failed_at = failed_at - interval '1 year', changed_at = now() - interval '1 year'
"""
_RETENTION = """
import django
django.setup()
from dlq.policies import retention
while retention.remove_expired(): pass
"""
# A process's peak memory starts at its parent's, so a small one stands between.
_MEASURED = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=open("output", "wb"), check="doctor" not in sys.argv)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)
"""


class Cost(NamedTuple):
    clock: float
    processor: float  # the command's and PostgreSQL's
    mebibytes: float  # the most that one of the command's processes held


def run(count: int) -> None:
    sizes = (count // 10, count)
    small, large = map(_measure, sizes)
    print(f"{'clock s, processor s, MiB':28}", *(f"{size:>24,}" for size in sizes))
    for name in small:
        print(f"{name:28}", *("{:8.2f}{:8.2f}{:8.0f}".format(*costs[name]) for costs in (small, large)))


def run_starts(runs: int) -> None:
    """Print each command's least processor time of some runs, on a database with one entry."""
    stack = Stack()
    try:
        with postgres_alone(stack):
            _prepare(stack, 1)
            stack.run("import", "--source", "orders", "in.jsonl")
            names = re.findall(r"^  (\S+)", stack.run("help").stdout, re.MULTILINE)
            for command in ("--help", *(f"{name} --help" for name in names), *USES):
                costs = [_cost(stack, *stack.program, *command.split()) for _ in range(runs)]
                _, processor, mebibytes = min(costs, key=lambda cost: cost.processor)
                print(f"triage {command:24}{processor:6.2f} s{mebibytes:6.0f} MiB", flush=True)
    finally:
        stack.close()


def _measure(count: int) -> dict[str, Cost]:
    """Only PostgreSQL runs, so that indexing and alerts take no part."""
    first, second = Stack(), Stack()
    try:
        with postgres_alone(first) as database:
            costs = _fill_and_copy(first, count)
            database.execute(_RESOLVE_LONG_AGO)
            database.execute("VACUUM ANALYZE")
            costs["retention"] = _cost(first, sys.executable, "-c", _RETENTION)
            assert not database.execute("SELECT FROM dlq_revision LIMIT 1").rowcount
        with postgres_alone(second) as database:
            costs["restore"] = _cost(second, *second.program, "restore", first.folder / "backup")
            shutil.copy(first.data / "secret-key", second.data)
            second.run("migrate", timeout=600)
            costs["live"] = _cost(second, *second.program, "live", "--yes")
            assert not database.execute("SELECT FROM dlq_entry WHERE state <> 'unknown' LIMIT 1").rowcount
            assert database.execute("SELECT count(*) FROM dlq_revision").fetchone() == (count,)
        return costs
    finally:
        first.close()
        second.close()


def _prepare(stack: Stack, count: int) -> None:
    (stack.folder / "source.yaml").write_text(_SOURCE)
    with (stack.folder / "in.jsonl").open("wb") as file:
        file.writelines(data.entry_line(each, "orders") for each in data.failures(count))
    stack.run("migrate", timeout=600)
    stack.run("apply", "source.yaml")


def _fill_and_copy(stack: Stack, count: int) -> dict[str, Cost]:
    _prepare(stack, count)
    commands = {
        "import": "import --source orders in.jsonl",
        "export": "export --source orders",
        "backup": "backup backup",
    }
    costs = {}
    for name, command in commands.items():
        costs[name] = _cost(stack, *stack.program, *command.split())
        with (stack.folder / "output").open("rb") as output:
            assert name != "export" or sum(1 for _ in output) == count
    return costs


def _cost(stack: Stack, *command: str | Path) -> Cost:
    postgres = int((stack.data / "postgres" / "postmaster.pid").read_text().split()[0])
    started, before = time.perf_counter(), postgres_processor(postgres)
    env = {**stack.env, "DJANGO_SETTINGS_MODULE": "triage.settings"}
    launch = [sys.executable, "-S", "-c", _MEASURED, *command]
    printed = subprocess.check_output(launch, env=env, cwd=stack.folder)
    processor, mebibytes = map(float, printed.split())
    return Cost(time.perf_counter() - started, processor + postgres_processor(postgres) - before, mebibytes)
