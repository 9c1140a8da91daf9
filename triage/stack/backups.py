"""Backing the database up to one file, and restoring it. The secret key is never in that file."""

import os
import subprocess
import tempfile
from pathlib import Path

from django.db import connection
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from triage import sql
from triage.access import audit
from triage.access.roles import COMMAND_LINE
from triage.stack import StackError, locate, servers

_LONGEST_SECONDS = 24 * 3600

# An action may have gone on after the backup. Left running, it would send those entries a second time.
_PAUSE_ACTIONS = """
    UPDATE dlq_action
    SET state = 'paused', reason = 'Restored from a backup. What waits here may have been sent since.'
    WHERE state IN ('pending', 'running', 'watching')
"""


def backup(target: Path) -> None:
    """Write one consistent snapshot. The file appears, readable only by its owner, once it is complete."""
    if target.exists():
        raise StackError(f"{target} exists already. A backup never overwrites a file.")
    if not connection.introspection.table_names():
        raise StackError("The database is empty. Check TRIAGE_DATA_DIR or DATABASE_URL.")
    audit.record(COMMAND_LINE, "database.backup", f"file {target.name}")
    with tempfile.NamedTemporaryFile(dir=target.parent, prefix=f".{target.name}.", delete=False) as draft:
        try:
            _run("pg_dump", "--format=custom", "--compress=1", f"--file={draft.name}")
            os.fsync(draft.fileno())
            Path(draft.name).rename(target)
        finally:
            Path(draft.name).unlink(missing_ok=True)


def restore(source: Path) -> None:
    """All or nothing, and only into an empty database: what is there may be a message's only copy."""
    if connection.introspection.table_names():
        raise StackError(
            "The database is not empty, and a restore never overwrites one. "
            "Point TRIAGE_DATA_DIR at a new folder, or DATABASE_URL at an empty database."
        )
    _run("pg_restore", "--single-transaction", "--no-owner", "--no-privileges", str(source.absolute()))
    sql.run(_PAUSE_ACTIONS)
    audit.record(COMMAND_LINE, "database.restore", f"file {source.name}")
    sql.run("SET statement_timeout = 0")
    sql.run("ANALYZE")


def _run(program: str, *options: str) -> None:
    # A client of another major version writes statements that the server may not know.
    major = int(sql.rows("SHOW server_version_num")[0][0]) // 10_000
    path = servers.postgres_program(program, major)
    # The password goes by environment, where other users cannot read it.
    parameters = conninfo_to_dict(locate.database_url())
    password = {"PGPASSWORD": str(parameters.pop("password"))} if "password" in parameters else {}
    done = subprocess.run(
        [path, "--no-password", "--dbname", make_conninfo("", **parameters), *options],
        capture_output=True,
        env={"PGCONNECT_TIMEOUT": "10", **os.environ, **password},
        timeout=_LONGEST_SECONDS,
    )
    if done.returncode:
        reason = done.stderr.decode(errors="replace").partition("\n")[0]  # Later lines can quote a row.
        raise StackError(f"Nothing was changed. {reason}")
