"""`make bench`, or `make bench ARGS="rabbitmq intake --count 20000 --runs 1"`."""

import argparse
import os
from pathlib import Path

import django

os.environ.update(DJANGO_SETTINGS_MODULE="triage.settings", TRIAGE_SECRET_KEY="unused")
django.setup()

from benchmarks import backlog, brokers, growth, idle, intake, pacing, repairs, scale, soak, starting  # noqa: E402
from benchmarks.clients import CLIENTS  # noqa: E402
from tests.servers.sqs import ENVIRONMENT  # noqa: E402

USUAL = [
    *CLIENTS,
    "starting",
    "pacing",
    "intake",
    "bugsink",
    "idle",
    "repairs",
    "backlog",
    "scale",
    "wide",
    "growth",
    "commands",
]

parser = argparse.ArgumentParser(prog="make bench")
parser.add_argument("parts", nargs="*", help=f"of {', '.join(USUAL)} (the default) and soak")
parser.add_argument("--count", type=int, default=100_000, help="messages in each run")
parser.add_argument("--runs", type=int, default=3)
parser.add_argument("--entries", type=int, default=1_000_000, help="for `starting`, `backlog` and `scale`")
parser.add_argument("--folder", type=Path, help="where `scale` builds and keeps its database")
parser.add_argument("--sources", type=int, default=1_000, help="sources for `idle`")
parser.add_argument("--broker", choices=CLIENTS, default="redis", help="their broker")
parser.add_argument("--minutes", type=float, default=20, help="the length of `soak`")
arguments = parser.parse_args()
os.environ.update(ENVIRONMENT)

for part in arguments.parts or USUAL:
    if part in CLIENTS:
        brokers.run(part, arguments.count, arguments.runs)
    elif part == "starting":
        starting.run(arguments.entries)
    elif part == "pacing":
        pacing.run()
    elif part == "intake":
        intake.run(arguments.count, arguments.runs)
    elif part == "bugsink":
        intake.run_beside_bugsink(arguments.count, arguments.runs)
    elif part == "idle":
        idle.run(arguments.broker, arguments.sources)
    elif part == "repairs":
        repairs.run(arguments.count, arguments.runs)
    elif part == "backlog":
        backlog.run([arguments.entries // 20, arguments.entries])
    elif part == "scale":
        folder = arguments.folder or Path(f".bench/{arguments.entries}")
        scale.run(folder.resolve(), arguments.entries)
    elif part == "wide":
        scale.run_wide()
    elif part == "growth":
        growth.run(arguments.count)
    elif part == "commands":
        growth.run_starts(arguments.runs)
    elif part == "soak":
        soak.run(arguments.minutes)
    else:
        parser.error(f"there is no part called {part}")
