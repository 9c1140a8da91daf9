"""A database of very many entries among 50 teams and 1,000 sources, built once in a folder that is kept.

All of it is stored as a user's would be: pushed to the API, indexed by the scheduler, and resolved by actions.
"""

import random
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import redis

from benchmarks import data
from benchmarks.clients import BATCH
from benchmarks.clients.redis import Stream
from benchmarks.intake import SENDERS, ndjson_headers, post
from benchmarks.measuring import connect, seconds, settle
from tests.servers.desk import RESTING, Desk
from tests.servers.http import Service
from tests.servers.stack import Stack, wait_for
from tests.servers.streams import GROUP, StreamRig

TEAMS, SOURCES_EACH = 50, 20
# The small team's entries are all among the oldest tenth, so a list that reads from the newest meets them last.
SMALL_TEAM, LARGE_TEAM = 0, 1
LARGE_SHARE = 0.3
LARGEST_SOURCE = f"source-{LARGE_TEAM}-0"
SOURCES_AT_ONCE = 10
DAYS = 25
RESOLVED_DAYS = 15
# For an hour, a week ago, one source got a hundredth as many entries again, with an error that no others have.
INCIDENT_DAYS_AGO, INCIDENT_TYPE = 7, "WarehouseClosedException"

Timed = Iterable[tuple[data.Failure, datetime]]
Lines = Callable[[random.Random, Timed], Iterator[bytes]]


class KeptStack(Stack):
    """A stack in a given folder, which outlasts it. Starting it migrates the database."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        shutil.rmtree(self.folder)
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.data, self.log_file = folder, folder / "data", folder / "up.log"
        self.env["TRIAGE_DATA_DIR"] = str(self.data)
        self.log_file.touch()

    def close(self) -> None:
        self.stop()


def build(folder: Path, entries: int) -> None:
    """Fill the folder with so many entries and a tenth as many events. A step that has ended is not repeated."""
    if (folder / "built").exists():
        return
    if (folder / "data").exists() and not (folder / "pushed").exists():
        raise SystemExit(f"Pushing to {folder} was interrupted. Remove it, or name another folder.")
    with KeptStack(folder) as stack:
        steps = {
            "pushed": partial(_push_all, stack, entries),
            "incident": partial(_push_incident, stack, entries),
            "resolved": partial(_resolve_old, stack),
            "built": partial(settle, stack),
        }
        for name, step in steps.items():
            if not (folder / name).exists():
                print(f"{name}: {seconds(step):.0f} s", flush=True)
                (folder / name).touch()


def _push_all(stack: Stack, entries: int) -> None:
    with Service() as service, Stream.server() as url:
        _add_teams(stack, service.url, url)
    _push_since(stack, _days_ago(DAYS), entries)


def catch_up(stack: Stack, entries: int) -> None:
    """Push what would have arrived since the build, up to a day's, or pages of the last hours would be empty."""
    with connect(stack) as database:
        ((last,),) = database.execute("SELECT max(last_seen) FROM errors_group")
    _push_since(stack, max(last, _days_ago(1)), entries)
    settle(stack)


def _push_since(stack: Stack, start: datetime, entries: int) -> None:
    """Push at the rate that gives so many entries in `DAYS`, and a tenth as many events."""
    end = datetime.now(UTC)
    count = round(entries * (end - start) / timedelta(DAYS))
    _push(stack, "entries", _entry_lines, start, end, count)
    _push(stack, "events", _event_lines, start, end, count // 10)


def _push_incident(stack: Stack, entries: int) -> None:
    start = _days_ago(INCIDENT_DAYS_AGO)
    _push(stack, "entries", _incident_lines, start, start + timedelta(hours=1), entries // 100)


def _add_teams(stack: Stack, service_url: str, redis_url: str) -> None:
    for team in range(TEAMS):
        owner = {"team": f"team-{team}"}
        stack.api("POST", "teams", json={"name": owner["team"]}).raise_for_status()
        stack.api("POST", "services", json={"name": f"service-{team}", **owner}).raise_for_status()
        for name in (f"source-{team}-{n}" for n in range(SOURCES_EACH)):
            if name == LARGEST_SOURCE:
                Desk(stack, StreamRig(redis_url).source(name, **owner)).call("POST", f"sources/{name}/pause")
            else:
                Desk(stack, {"name": name, "url": service_url, **owner})


def _push(stack: Stack, what: str, lines: Lines, start: datetime, end: datetime, count: int) -> None:
    """Push about so many in order, with times that run evenly from start to end."""
    headers = ndjson_headers(stack)

    def push_batch(first: int) -> None:
        times = [start + (end - start) * (first + n) / count for n in range(BATCH)]
        failures = data.failures(BATCH, f"{what} {times[0]}")
        body = b"".join(lines(random.Random(str(times[0])), zip(failures, times, strict=True)))
        post(stack.port, f"/api/v1/{what}", headers, [body], 1)

    with ThreadPoolExecutor(SENDERS) as pool:
        list(pool.map(push_batch, range(0, count - BATCH + 1, BATCH)))


def _entry_lines(chance: random.Random, failures: Timed) -> Iterator[bytes]:
    names = []
    for failure, at in failures:
        names = names or [_some_source(chance, at) for _ in range(SOURCES_AT_ONCE)]
        yield data.entry_line(failure, chance.choice(names), failed_at=at.isoformat())


def _incident_lines(_: random.Random, failures: Timed) -> Iterator[bytes]:
    for failure, at in failures:
        stack = failure.stack.replace(failure.type, f"com.shop.{INCIDENT_TYPE}")
        yield data.entry_line(failure._replace(stack=stack), LARGEST_SOURCE, failed_at=at.isoformat())


def _some_source(chance: random.Random, at: datetime) -> str:
    if chance.random() < LARGE_SHARE:
        return (
            LARGEST_SOURCE
            if chance.random() < 0.75
            else f"source-{LARGE_TEAM}-{chance.randrange(SOURCES_EACH)}"
        )
    team = chance.choice([each for each in range(TEAMS) if each != LARGE_TEAM])
    if team == SMALL_TEAM and at > _days_ago(0.9 * DAYS):
        return LARGEST_SOURCE
    return f"source-{team}-{chance.randrange(SOURCES_EACH)}"


def _event_lines(chance: random.Random, failures: Timed) -> Iterator[bytes]:
    names = [f"service-{chance.randrange(TEAMS)}" for _ in range(SOURCES_AT_ONCE)]
    for failure, at in failures:
        yield data.event_line(failure, chance.choice(names), occurred_at=at.isoformat())


def _days_ago(days: float) -> datetime:
    return datetime.now(UTC) - timedelta(days)


def _resolve_old(stack: Stack) -> None:
    """For each of the oldest days, requeue the largest source's entries and skip those of a third of the teams."""
    url = stack.api("GET", f"sources/{LARGEST_SOURCE}").json()["address"]
    with Stream.server(urlsplit(url).port), wait_for(partial(_answering, url)) as client:
        for day in range(RESOLVED_DAYS):
            client.delete(data.ORIGIN)  # A stream that was trimmed would be taken for a full one.
            client.xgroup_create(data.ORIGIN, GROUP, mkstream=True)
            teams = ",".join(f"team-{team}" for team in range(2 + day % 3, TEAMS, 3))
            old = {"state": "open", "since": f"{DAYS - day}d", "until": f"{DAYS - day - 1}d"}
            _run(stack, action="requeue", filter={"source": LARGEST_SOURCE, **old}, ramp=False)
            _run(
                stack, action="skip", filter={"team": teams, **old}, note="These orders were entered by hand."
            )


def _answering(url: str) -> redis.Redis | None:
    with suppress(redis.ConnectionError):
        return (client := redis.Redis.from_url(url)).ping() and client
    return None


def _run(stack: Stack, **request: object) -> None:
    started = stack.api("POST", "actions", json=request)
    assert started.ok, started.text
    while (action := stack.api("GET", f"actions/{started.json()['id']}").json())["state"] != "done":
        assert action["state"] not in RESTING, action
        time.sleep(0.5)
