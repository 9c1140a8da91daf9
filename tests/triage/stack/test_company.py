"""One installation under a path behind nginx, with PgBouncer in transaction mode, through outages and failovers."""

import json
import re
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urljoin

import psycopg
import pytest
import requests
from playwright.sync_api import expect

from dlq.testing.rigs import unique
from tests.servers.company import PATH
from tests.servers.desk import Desk
from tests.servers.http import Service
from tests.servers.stack import wait_for
from tests.triage.errors.test_real_senders import OPENTELEMETRY, PYTHON, events_of, run
from triage.core.postgresql import database_settings
from triage.core.postgresql.base import DatabaseWrapper, current

LINKS = """() => [...document.querySelectorAll("*")].flatMap((node) => [...node.attributes])
    .filter(({ name }) => /^(href|src|action|formaction|hx-get|hx-post|data-.*url)$/.test(name))
    .map(({ value }) => value)"""


@pytest.fixture(scope="module")
def chat(company):
    with Service() as service:
        assert company.api("POST", "channels", json={"name": "chat", "url": service.url}).ok
        yield service


@pytest.fixture(params=["stripped", "kept"])
def proxy(request, company):
    with company.proxy(strips=request.param == "stripped"):
        yield


@pytest.fixture
def visitor(browser, company):
    """A page that fails the test if it asks the host for anything outside the path."""
    context, strays = browser.new_context(ignore_https_errors=True), []
    page = context.new_page()
    page.on("response", lambda answer: answer.status in (404, 418) and strays.append(answer.url))
    page.on("pageerror", lambda error: strays.append(str(error)))
    yield page
    context.close()
    assert not strays


def log_in(page, company, path):
    company.provider.claims = {"sub": "1", "preferred_username": "kim", "groups": ["sre"]}
    page.goto(company.base_url + path)
    page.get_by_role("link", name="single sign-on").click()
    expect(page).to_have_url(company.base_url + path)


def desk_with(company, service, count):
    desk = Desk(company, {"name": unique("hooks"), "url": service.url, "watch_seconds": 0.2})
    desk.push(
        [{"body": f"order {n}", "error": {"type": "TimeoutError", "message": "late"}} for n in range(count)]
    )
    return desk


def told(chat, words):
    return wait_for(
        lambda: next((each.body.decode() for each in chat.requests if words.encode() in each.body), "")
    )


def test_a_page_leads_to_its_runbook_and_on_without_leaving_the_path(
    company, proxy, visitor, chat, http_service
):
    page, desk = visitor, desk_with(company, http_service, 3)
    links = re.findall(r'https?://[^"\s\\]+', told(chat, desk.name))
    assert all(link.startswith(company.base_url) and link.count(PATH) == 1 for link in links), links

    runbook = next(link for link in links if "/runbooks/" in link).removeprefix(company.base_url)
    log_in(page, company, runbook)
    cookies = page.context.cookies()
    assert {(cookie["path"], cookie["secure"]) for cookie in cookies} == {(PATH, True)}
    entry = desk.entries()[0]
    others = [
        "/",
        f"/groups/{entry['group']}/",
        f"/entries/?source={desk.name}",
        f"/entries/{entry['id']}/",
    ]
    for path in [runbook, "/runbooks/depth/", *others]:
        page.goto(company.base_url + path)
        ours = [link for link in page.evaluate(LINKS) if not link.startswith(("http", "data:"))]
        assert [link for link in ours if not urljoin(page.url, link).startswith(f"{company.base_url}/")] == []

    page.goto(f"{company.base_url}/actions/new/?action=requeue&source={desk.name}")
    page.locator("button[name=confirm]").click()
    expect(page.locator("h1")).to_contain_text("done", timeout=90_000)
    assert len(http_service.requests) == 3

    with page.expect_response(f"{company.base_url}/api/v1/openapi.json") as description:
        page.goto(f"{company.base_url}/api/v1/docs", wait_until="commit")
    assert description.value.json()["servers"] == [{"url": PATH}]


@pytest.mark.long
@pytest.mark.parametrize("how", ["sent", "noticed by the page"])
def test_a_half_written_runbook_outlives_its_login(company, proxy, visitor, how):
    page, title = visitor, unique("draft")
    page.on("dialog", lambda dialog: dialog.accept())
    log_in(page, company, "/runbooks/new/")
    page.get_by_label("Title").fill(title)
    page.locator("#id_body").fill("Half a thought")
    company.sql("UPDATE django_session SET expire_date = now() RETURNING 1")
    if how == "sent":
        page.get_by_role("button", name="Save").click()
        page.get_by_role("link", name="single sign-on").click()
        expect(page.get_by_role("alert")).to_contain_text("What you typed is back in the form")
    else:
        with page.context.expect_page() as opened:
            page.get_by_role("link", name="Log in again in a new tab").click()
        opened.value.get_by_role("link", name="single sign-on").click()
        expect(opened.value).to_have_url(f"{company.base_url}/")
    expect(page.locator("#id_body")).to_have_value("Half a thought")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("heading", name=title)).to_be_visible()


def test_sdks_and_the_client_reach_it_under_the_path(company, proxy):
    service = company.api("POST", "services", json={"name": unique("shop")}).json()
    trust = dict.fromkeys(("SSL_CERT_FILE", "OTEL_EXPORTER_OTLP_CERTIFICATE"), str(company.certificates.ca))
    run(
        *(sys.executable, "-c", PYTHON + OPENTELEMETRY, service["dsn"], "m-1"),
        OTEL_EXPORTER_OTLP_ENDPOINT=company.base_url,
        OTEL_EXPORTER_OTLP_HEADERS=f"Authorization=Bearer%20{service['key']}",
        **trust,
    )
    assert {"m-1", "m-7"} <= {event["message_id"] for event in events_of(company, service["name"])}
    client = {"TRIAGE_URL": company.base_url, "TRIAGE_TOKEN": company.token(), **trust}
    assert json.loads(run(sys.executable, "-m", "dlq_client", "groups", "--json", **client))


def test_probes_need_no_path_and_plain_http_is_sent_to_the_whole_address(company):
    for path in ("/healthz", "/readyz", f"{PATH}/healthz", f"{PATH}/readyz"):
        assert requests.get(company.url + path, headers={"Host": "10.0.0.7"}, timeout=60).status_code == 200
    for path in ("/sources/", f"{PATH}/sources/"):
        answer = requests.get(company.url + path, allow_redirects=False, timeout=60)
        assert answer.headers["Location"] == f"{company.base_url}/sources/"


def test_a_backup_leaves_every_pooled_session_as_we_need_it(company):
    company.run("backup", company.folder / "backup")
    defaults = company.sql("SELECT unnest(setconfig) FROM pg_db_role_setting")
    assert {("statement_timeout=60s",), ("synchronous_commit=on",)} <= set(defaults)
    assert all(company.api("GET", "sources").ok for _ in range(10))


def test_a_setting_that_was_chosen_for_the_role_holds_behind_the_pooler(company):
    url = company.pool_url("by_session")
    with psycopg.connect(url, autocommit=True) as owner:
        owner.execute("ALTER ROLE owner IN DATABASE dlq SET random_page_cost = 1.5")
    backend = DatabaseWrapper(current().settings_dict | database_settings(url))
    with ThreadPoolExecutor(1) as pool:  # Django refuses to connect on the thread where Playwright runs.
        session = pool.submit(backend.get_new_connection, backend.get_connection_params()).result()
    with session:
        assert session.execute("SHOW random_page_cost").fetchone() == ("1.5",)


def test_only_transaction_mode_needs_a_direct_connection_and_the_doctor_says_so(company):
    def doctor(**env):
        said = company.run("doctor", check=False, env=company.env | {"TRIAGE_DIRECT_DATABASE_URL": ""} | env)
        return " ".join(said.stdout.split())

    assert "ok Pooler" in doctor(DATABASE_URL=company.pool_url("by_session"))
    assert re.search("UNWELL Pooler .* transaction mode.* Set TRIAGE_DIRECT_DATABASE_URL", doctor())
    elsewhere = company.env | {"TRIAGE_DIRECT_DATABASE_URL": company.primary.url("postgres")}
    assert "different databases" in company.run("scheduler", check=False, env=elsewhere).stderr


def test_an_open_status_page_says_that_the_database_hangs_and_then_that_it_is_back(company, visitor):
    with company.proxy(strips=True):
        log_in(visitor, company, "/status/")
        company.token("admin")  # A hung database could not store it.
        with company.hung_database(), ThreadPoolExecutor(40) as callers:
            calls = [callers.submit(company.api, "GET", "sources", timeout=120) for _ in range(40)]
            expect(visitor.get_by_text("Database is not healthy")).to_be_visible(timeout=90_000)
            assert [company.api("GET", path).status_code for path in ("/healthz", "/readyz")] == [200, 503]
            anonymous = company.api("GET", "/status/")
            assert (anonymous.status_code, "Database is not healthy" in anonymous.text) == (503, True)
            assert {call.result().status_code for call in calls} == {503}
        expect(visitor.get_by_text("Everything is healthy")).to_be_visible(timeout=120_000)


def sent_twice(service):
    return [body for body, times in Counter(each.body for each in service.requests).items() if times > 1]


def test_a_failover_to_a_synchronous_standby_loses_nothing_and_repeats_nothing(
    company, http_service, redis_stream_rig
):
    stream = Desk(company, redis_stream_rig.source(unique("orders")))
    standby, desk = company.add_standby(synchronous=True), desk_with(company, http_service, 40)
    action = desk.start(ramp=False, rate=8)
    wait_for(lambda: len(http_service.requests) >= 5)
    redis_stream_rig.dead_letter([b"before %d" % number for number in range(100)])
    wait_for(stream.counts, what="collecting")
    redis_stream_rig.dead_letter([b"during %d" % number for number in range(100)])
    company.fail_over(standby)
    stream.expect(120, open=200)
    counts = desk.until(action, "done", seconds=120)["counts"]
    assert not sent_twice(http_service)
    assert counts.keys() <= {"sent", "unknown"}
    assert counts["sent"] <= len(http_service.requests)
    desk.push([{"body": "a restored copy would refuse this"}])


def test_a_failover_that_loses_commits_halts_the_requeue_and_says_so(company, chat, http_service):
    standby, desk = company.add_standby(synchronous=False), desk_with(company, http_service, 200)
    action = desk.start(ramp=False, rate=2)
    wait_for(lambda: company.sql(f"SELECT FROM dlq_action WHERE id = {action}", standby))
    standby.configure(primary_conninfo="")
    wait_for(lambda: not company.sql("SELECT FROM pg_stat_replication"))
    replicated = len(http_service.requests)
    wait_for(lambda: len(http_service.requests) > replicated + 3)
    company.fail_over(standby)
    assert "may have been sent already" in desk.until(action, "halted", seconds=120)["reason"]
    assert "may be missing" in told(chat, "failed over")
    assert not sent_twice(http_service)
