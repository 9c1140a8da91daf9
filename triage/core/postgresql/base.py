"""The backend: it prepares each session itself, since a pooler refuses settings in the start-up packet."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, cast

import psycopg
from django.conf import settings
from django.db import DEFAULT_DB_ALIAS, connections
from django.db.backends.postgresql import base
from psycopg.pq import Format
from psycopg.sql import SQL, Identifier

from triage.core.postgresql.watched import WatchedConnection

STANDBY = "This PostgreSQL is a read-only standby, not the primary."
_ABOUT = "SELECT pg_backend_pid(), pg_postmaster_start_time(), pg_is_in_recovery(), current_database()"
_ROLE_DEFAULTS = """
    SELECT unnest(setconfig) FROM pg_db_role_setting
    WHERE setrole = quote_ident(session_user)::regrole
      AND setdatabase = (SELECT oid FROM pg_database WHERE datname = current_database())
"""
# Sessions are in UTC, so it gives what Django's loader does. That one is written in Python, and far slower.
_COMPILED_TIME_LOADER: Any = psycopg.adapters.get_loader(
    psycopg.adapters.types["timestamptz"].oid, Format.TEXT
)


class DatabaseWrapper(base.DatabaseWrapper):
    Database = cast(Any, SimpleNamespace(**vars(psycopg) | {"connect": WatchedConnection.open}))
    is_pooled = False  # known once it has connected

    def get_new_connection(self, conn_params: dict[str, Any]) -> WatchedConnection:
        connection: WatchedConnection = super().get_new_connection(conn_params)
        try:
            connection.autocommit = True
            connection.adapters.register_loader("timestamptz", _COMPILED_TIME_LOADER)
            self._prepare(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def create_cursor(self, name: str | None = None) -> Any:
        """Return a plain cursor. Django's would load times with its own loader, and we use no named ones."""
        return self.connection.cursor()

    def _prepare(self, connection: WatchedConnection) -> None:
        pid, started_at, is_standby, database = connection.execute(_ABOUT).fetchall()[0]
        # Kept open, a standby's would refuse every write long after the address led to the primary again.
        if is_standby:
            raise psycopg.OperationalError(STANDBY)
        # A pooler makes up the process id that it announces.
        self.is_pooled = connection.is_pooled = pid != connection.info.backend_pid
        values = self.session_settings()
        if self.is_pooled:
            values = _keep_as_role_defaults(connection, database, values)
            if settings.DIRECT_DATABASE:
                direct = DatabaseWrapper(self.settings_dict | settings.DIRECT_DATABASE)
                connection.direct_parameters = direct.get_connection_params()
        connection.execute(SQL("; ").join(_assignments(values)))
        connection.server_started_at = started_at

    def session_settings(self) -> dict[str, str]:
        """Return our settings, less those that the URL's `options` or PGOPTIONS choose."""
        chosen = self.settings_dict["OPTIONS"].get("options") or os.environ.get("PGOPTIONS", "")
        return {name: value for name, value in settings.DATABASE_SESSION.items() if f"{name}=" not in chosen}

    @contextmanager
    def expecting_quick_answers(self) -> Iterator[None]:
        """Take a silent statement for a hung server, without the wait for a second connection."""
        self.ensure_connection()
        connection = self.connection
        started_at, connection.server_started_at = connection.server_started_at, None
        try:
            yield
        finally:
            connection.server_started_at = started_at

    @contextmanager
    def without_time_limit(self) -> Iterator[None]:
        """Let statements take as long as they need, outside a transaction too. This needs a session of our own."""
        with self.cursor() as cursor:
            limit = cursor.execute("SHOW statement_timeout").fetchone()[0]
            cursor.execute("SET statement_timeout = 0")
        connection = self.connection
        connection.is_watched = False  # Hours of work must not end because a busy server is slow to connect.
        try:
            yield
        finally:
            connection.is_watched = True
            if connection.info.transaction_status.name in ("IDLE", "INTRANS"):
                connection.execute("SELECT set_config('statement_timeout', %s, false)", [limit])


def current() -> DatabaseWrapper:
    """Return this thread's connection, as `django.db.connection` does, under its real type."""
    return cast(DatabaseWrapper, connections[DEFAULT_DB_ALIAS])


def _assignments(values: dict[str, str]) -> list[Any]:
    return [SQL("SET {} = {}").format(Identifier(name), value) for name, value in values.items()]


def _keep_as_role_defaults(
    connection: WatchedConnection, database: str, values: dict[str, str]
) -> dict[str, str]:
    """Have each new session of this role in this database start with our settings. Any role may do that.

    In transaction mode `SET` reaches only one of the pooler's sessions. A default that is there already stays,
    and is returned in place of our value.
    """
    kept = dict(each.split("=", 1) for (each,) in connection.execute(_ROLE_DEFAULTS))
    if missing := {name: value for name, value in values.items() if name not in kept}:
        with connection.transaction():
            connection.execute("SELECT pg_advisory_xact_lock(hashtext('role defaults'))")
            alter = SQL("ALTER ROLE SESSION_USER IN DATABASE {} ").format(Identifier(database))
            for assignment in _assignments(missing):
                connection.execute(alter + assignment)
    return {name: kept.get(name, value) for name, value in values.items()}
