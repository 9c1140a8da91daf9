"""Every page and list among very many entries, as an admin sees them and as the members of two teams do."""

import html
import re
import secrets
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import requests

from benchmarks import large
from benchmarks.measuring import connect, seconds, settle
from tests.servers.desk import Desk
from tests.servers.http import Service
from tests.servers.stack import Stack, wait_for

SAMPLES = 20
TEAMS = {"small team": f"team-{large.SMALL_TEAM}", "large team": f"team-{large.LARGE_TEAM}"}
PAGES = """
    / /entries/ /entries/?state=any /entries/?state=skipped /entries/?source={source} /entries/?group={group}
    /entries/?class=transient /entries/?since=1h /entries/?until=10d
    /entries/?origin=orders /entries/?origin=rare
    /entries/{entry}/ /groups/ /groups/{group}/ /events/ /events/{event}/ /timeline/?q={correlation} /errors/ /handover/
    /actions/ /actions/{action}/ /entries/?action={action} /entries/?state=requeued /entries/?outcome=sent
    /entries/?action={action}&state=open
    /incidents/ /incidents/{incident}/ /alerts/banner/ /runbooks/ /sources/ /sources/{source}/
    /services/ /rules/ /teams/ /audit/ /metrics
    /api/v1/sources /api/v1/entries /api/v1/entries?group={group} /api/v1/entries/{entry}
    /api/v1/groups /api/v1/events /api/v1/actions /api/v1/incidents
""".split()  # noqa: SIM905
# An id, its first digits, a field that most entries have, words that many, some, few and none have,
# and the error of last week's incident.
SEARCHES = """
    /entries/?q={id} /entries/?q={id:.8} /entries/?q=currency%3Dnull /entries/?q=parcel /entries/?q=deadlock
    /entries/?q=OrderMapper /entries/?q=SKU-1080 /entries/?q=nowhere /entries/?q=WarehouseClosedException
    /api/v1/entries?q={id}
""".split()  # noqa: SIM905
PATHS = PAGES + SEARCHES
PREVIEW_OF_ALL = "/actions/new/?action=annotate&since=1000d"

_SUBJECTS = f"""
WITH team AS (SELECT id FROM access_team WHERE name = %(team)s), source AS (
    SELECT s.id, name FROM dlq_source s JOIN dlq_entrycount c ON c.source_id = s.id AND group_id = 0
    WHERE %(team)s::text IS NULL OR team_id IN (TABLE team) GROUP BY 1 ORDER BY sum(count) DESC LIMIT 1
), entry AS (
    SELECT min(id) FROM (
        SELECT id FROM dlq_entry WHERE source_id = (SELECT id FROM source) AND state = 'open'
        ORDER BY failed_at DESC LIMIT 1000
    ) newest
), event AS (
    SELECT id, correlation_id FROM errors_event WHERE service_id = (
        SELECT min(id) FROM errors_service WHERE %(team)s::text IS NULL OR team_id IN (TABLE team)
    ) LIMIT 1
)
SELECT (SELECT name FROM source) AS source,
       (SELECT id FROM errors_group ORDER BY depth DESC LIMIT 1) AS group,
       (TABLE entry) AS entry,
       (SELECT message_id FROM dlq_revision WHERE entry_id = (TABLE entry) AND number = 0) AS id,
       (SELECT min(id) FROM dlq_action WHERE %(team)s::text IS DISTINCT FROM 'team-{large.SMALL_TEAM}') AS action,
       (SELECT id FROM event) AS event,
       (SELECT correlation_id FROM event) AS correlation,
       (SELECT max(id) FROM alerts_incident WHERE %(team)s::text IS NULL OR team_id IN (TABLE team)) AS incident
"""


def run(folder: Path, entries: int) -> None:
    large.build(folder, entries)
    with large.KeptStack(folder) as stack:
        large.catch_up(stack, entries)
        wait_for(lambda: stack.api("GET", "incidents?limit=1").json()["items"], 120)
        admin = _admin(stack)
        columns = {"admin": _time_pages(stack, admin)}
        for title, team in TEAMS.items():
            columns[title] = _time_pages(stack, _member(stack, admin, team), team)
        _print(columns)
        _time_preview(stack, admin)


def run_wide() -> None:
    """1,000 sources, all alerting, with 100,000 groups that have all just begun."""
    with Stack() as stack, Service() as service:
        for n in range(1_000):
            errors = [
                {"type": "KeyError", "message": f"cause {k}", "fingerprint": f"{n} {k}"} for k in range(100)
            ]
            desk = Desk(stack, {"name": f"source-{n}", "url": service.url})
            desk.push([{"body": "x", "error": error} for error in errors])
        settle(stack)
        _print({"wide": _time_pages(stack, _admin(stack))})


def subjects(database: psycopg.Connection, team: str | None) -> dict[str, object]:
    """Return what the paths name: the largest source and group, an entry past the first pages, and so on."""
    found = database.execute(_SUBJECTS, {"team": team})
    named = zip(found.description, found.fetchone(), strict=True)
    return {column.name: value for column, value in named if value is not None}


def _time_pages(stack: Stack, browser: requests.Session, team: str | None = None) -> dict[str, float]:
    with connect(stack) as database:
        values = subjects(database, team)
    paths = [path for path in PATHS if set(re.findall(r"{(\w+)", path)) <= values.keys()]
    timed = {path: _p95(partial(_get, stack, browser, path.format(**values))) for path in paths}
    return timed | {"/entries/, a new page each time": _p95(partial(next, _pages_of_entries(stack, browser)))}


def _pages_of_entries(stack: Stack, browser: requests.Session) -> Iterator[None]:
    """Page through the list. Rows that were shown before are not masked again, so reloading is quicker."""
    query = first = "?sort=oldest"
    while True:
        page = _get(stack, browser, f"/entries/{query}")
        links = re.findall(r'href="(\?[^"]*cursor=[^"]+)"', page)
        query = html.unescape(links[-1]) if links else first  # A small team's list may end early.
        yield


def _time_preview(stack: Stack, browser: requests.Session) -> None:
    for what, path in (("first answer", PREVIEW_OF_ALL), ("in full", f"{PREVIEW_OF_ALL}&counted=1")):
        print(f"preview of every entry, {what}: {seconds(partial(_get, stack, browser, path)):.2f} s")


def _get(stack: Stack, browser: requests.Session, path: str) -> str:
    response = browser.get(stack.url + path, timeout=120)
    assert response.ok and urlsplit(response.url).path != "/login/", (path, response.status_code)
    return response.text


def _p95(request: Callable[[], object]) -> float:
    request()  # each web process compiles a template once
    times = [seconds(request) for _ in range(SAMPLES)]
    return 1000 * statistics.quantiles(times, n=20, method="inclusive")[-1]


def _print(columns: dict[str, dict[str, float]]) -> None:
    print(f"{'p95 in ms':44}", *(f"{title:>10}" for title in columns))
    for path in next(iter(columns.values())):
        print(f"{path:44}", *(f"{column.get(path, float('nan')):10.0f}" for column in columns.values()))


def _admin(stack: Stack) -> requests.Session:
    browser = _set_password(stack.run("admin", "bench").stdout.strip())
    browser.headers["Authorization"] = f"Bearer {stack.token()}"
    return browser


def _member(stack: Stack, admin: requests.Session, team: str) -> requests.Session:
    """Invite an admin of one team, who has no other role, and log in as them."""
    name = f"{team}-{secrets.token_hex(4)}"
    form = {"username": name, "team": team, "team_role": "admin"}
    page = admin.post(
        f"{stack.url}/users/", form | {"csrfmiddlewaretoken": admin.cookies["csrftoken"]}, timeout=60
    )
    browser = _set_password(re.findall(rf"{re.escape(stack.url)}/password/set/[\w-]+/", page.text)[0])
    browser.headers["Authorization"] = f"Bearer {stack.run('token', name, '--team', team).stdout.strip()}"
    return browser


def _set_password(link: str) -> requests.Session:
    browser = requests.Session()
    page = browser.get(link, timeout=60)
    form = {"password": secrets.token_urlsafe(), "csrfmiddlewaretoken": browser.cookies["csrftoken"]}
    browser.post(page.url, form, timeout=60)
    return browser
