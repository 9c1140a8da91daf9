"""The database backend, on a real server."""

import os
import signal
from pathlib import Path
from tempfile import TemporaryDirectory

import psycopg
import pytest
from django.db import OperationalError

from tests.servers import free_port, proxies
from tests.servers.databases import DatabaseServer
from triage.core import sql
from triage.core.postgresql import database_settings, watched
from triage.core.postgresql.base import DatabaseWrapper, current
from triage.stack import locate

pytestmark = pytest.mark.django_db


@pytest.fixture
def connect(monkeypatch):
    """Opens connections that look into a silence at once."""
    monkeypatch.setattr(watched, "SILENT_SECONDS", 0.1)
    monkeypatch.setattr(watched, "FAIL_FAST_SECONDS", 0)
    opened = []

    def open_one(elsewhere=None, **options):
        given = current().settings_dict | (elsewhere or {})
        with monkeypatch.context() as patient:
            patient.setattr(watched, "SILENT_SECONDS", 60)
            opened.append(DatabaseWrapper(given | {"OPTIONS": given["OPTIONS"] | options}))
            opened[-1].ensure_connection()
        return opened[-1]

    yield open_one
    for each in opened:
        each.close()


def value(connection, query):
    return connection.connection.execute(query).fetchone()[0]


def test_a_session_has_our_settings_unless_the_url_chooses_others(connect):
    connection = connect(options="-c statement_timeout=7s")
    assert [value(connection, f"SHOW {name}") for name in ("statement_timeout", "random_page_cost")] == [
        "7s",
        "1.1",
    ]
    assert not connection.is_pooled
    assert not sql.rows("SELECT FROM pg_db_role_setting")


def test_the_time_limit_comes_back_after_it_was_lifted(connect):
    connection = connect()
    with connection.without_time_limit():
        assert value(connection, "SHOW statement_timeout") == "0"
    assert value(connection, "SHOW statement_timeout") == "1min"


def wait_patiently_for(monkeypatch, chosen):
    """Never take these second connections for hung, or a busy machine would fail the test."""
    opening = watched.WatchedConnection.open

    def open_patiently(**parameters):
        other = opening(**parameters)
        other.is_watched = not chosen(parameters)
        return other

    monkeypatch.setattr(watched.WatchedConnection, "open", staticmethod(open_patiently))


def test_a_slow_statement_is_waited_for_while_its_server_answers(connect, monkeypatch):
    connection = connect()
    wait_patiently_for(monkeypatch, lambda parameters: True)
    assert value(connection, "SELECT 1 FROM pg_sleep(0.6)") == 1


def test_a_statement_is_given_up_once_its_address_leads_to_another_server(connect):
    connection = connect()
    connection.connection.server_started_at = connection.connection.server_started_at.replace(year=2001)
    pid = connection.connection.info.backend_pid
    with pytest.raises(psycopg.OperationalError, match="does not answer"):
        value(connection, "SELECT pg_sleep(60)")
    sql.run("SELECT pg_terminate_backend(%s)", [pid])
    assert connection.connection.closed


def test_a_check_gives_up_on_a_stopped_session(connect):
    connection = connect()
    pid = connection.connection.info.backend_pid
    os.kill(pid, signal.SIGSTOP)
    try:
        with (
            pytest.raises(OperationalError),
            connection.expecting_quick_answers(),
            connection.cursor() as cursor,
        ):
            cursor.execute("SELECT 1")
    finally:
        os.kill(pid, signal.SIGCONT)


@pytest.fixture(scope="module")
def servers():
    """The address of a server, and that of a pool with one session of it."""
    with DatabaseServer() as server, TemporaryDirectory() as folder:
        server.create("dlq")
        server.data.chmod(0o711)  # PgBouncer does not run as root.
        Path(folder).chmod(0o711)
        with proxies.pgbouncer(Path(folder), port := free_port(), locate.socket_dir(server.data), "dlq"):
            yield server.url("dlq"), f"postgresql://owner@127.0.0.1:{port}/one_session"


@pytest.fixture
def pooled(servers, connect):
    return lambda: connect(database_settings(servers[1]))


def test_a_full_pool_is_not_taken_for_a_hung_server(pooled):
    connection = pooled()
    assert value(connection, "SELECT 1 FROM pg_sleep(0.8)") == 1
    with pytest.raises(OperationalError, match="no free connection"):
        DatabaseWrapper(connection.settings_dict).ensure_connection()


def test_behind_a_full_pool_the_direct_connection_is_asked(pooled, servers, settings, monkeypatch):
    settings.DIRECT_DATABASE = database_settings(servers[0])
    monkeypatch.setattr(watched, "LONGEST_DOUBT_SECONDS", 0)
    wait_patiently_for(monkeypatch, lambda parameters: not parameters.get("port"))
    assert value(pooled(), "SELECT 1 FROM pg_sleep(0.8)") == 1


@pytest.mark.parametrize("second_connection", [{}, {"dbname": "refused"}])
def test_a_pool_that_says_nothing_of_its_server_is_given_up_in_the_end(
    pooled, monkeypatch, second_connection
):
    monkeypatch.setattr(watched, "LONGEST_DOUBT_SECONDS", 0)
    connection = pooled()
    connection.connection.parameters |= second_connection
    with pytest.raises(psycopg.OperationalError, match="does not answer"):
        value(connection, "SELECT pg_sleep(60)")


@pytest.mark.parametrize(
    ("url", "wanted"),
    [
        ("postgresql://u@one:5432,two:5433/dlq", "primary"),
        ("postgresql://u@/dlq?host=one,two", "primary"),
        ("postgresql://u@one,two/dlq?target_session_attrs=read-write", "read-write"),
        ("postgresql://u@pgbouncer:6432/dlq", None),
    ],
)
def test_among_several_hosts_the_primary_is_chosen(url, wanted):
    assert database_settings(url)["OPTIONS"].get("target_session_attrs") == wanted
