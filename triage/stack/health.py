"""The one list of checks behind the status page and `triage doctor`."""

import functools
import shutil
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.conf import settings
from django.db import OperationalError, connection
from django.db.migrations.loader import MigrationLoader
from django.db.migrations.recorder import MigrationRecorder
from django.template.defaultfilters import filesizeformat
from django.utils import timezone

from triage.core import amounts, failovers, sql
from triage.core.postgresql.base import STANDBY, current
from triage.core.problems import DATABASE_DOWN
from triage.core.queries import heartbeats
from triage.stack import direct, locate, restores, secret

SILENCE = timedelta(seconds=30)
# A worker beats every 5 s. Beside an action that waits, three missed beats are reason enough to name it.
SILENCE_BESIDE_AN_ACTION = timedelta(seconds=15)
FAILOVER_SHOWN_FOR = timedelta(days=1)
LOW_DISK_BYTES = 2**30

# For each heartbeat, the command that makes it, and what its silence means.
ROLES = {
    "scheduler": ("scheduler", "No alert is raised or delivered"),
    "alerts": ("scheduler", "Alert rules are not being evaluated"),
    "worker": ("worker", "Requeues and other actions wait"),
    "collector": ("collect", "Dead letters wait at their brokers"),
}
DATABASE_EFFECT = "Nothing is collected or sent, and no alert is raised. Dead letters wait at their brokers."

# Any role sees that there are standbys, and what its own sessions wait for.
_REPLICATION = """
    SELECT current_setting('synchronous_standby_names') <> '', (SELECT count(*) FROM pg_stat_replication),
        EXISTS (SELECT FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND state_change < now() - interval '10 s')
"""


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    detail: str
    advice: str = ""  # what it means, and what to do, when it is not ok
    warning: str = ""  # what someone should know, although it is ok


def checks() -> list[Check]:
    """Run every check, but those that cannot be judged while the database is unwell."""
    try:
        found = _checks_in_database()
    except DATABASE_DOWN as error:
        found = [
            Check("Database", False, _first_line(error), f"{DATABASE_EFFECT} {locate.database_advice()}")
        ]
    return [*found, wake_ups(), *([disk()] if locate.embeds_postgres() else [])]


def _checks_in_database() -> list[Check]:
    require_database()
    found = [database(), migrations()]
    if found[-1].ok:
        found.append(live())
        roles = [role for role in ROLES if found[-1].ok or role != "alerts"]  # A copy evaluates no rules.
        found += [secret_key(), *map(heartbeat, roles), *([] if locate.embeds_postgres() else [standby()])]
    return [*found, *([pooler()] if current().is_pooled or settings.DIRECT_DATABASE else [])]


def require_database() -> None:
    """Raise one of `DATABASE_DOWN` unless a primary answers, within seconds even if it hangs."""
    with current().expecting_quick_answers():
        if sql.rows("SELECT pg_is_in_recovery()")[0][0]:  # A pooler can be turned to one under a connection.
            raise OperationalError(STANDBY)


def is_ready() -> bool:
    try:
        require_database()
        return migrations().ok
    except DATABASE_DOWN:
        return False


def why_actions_wait() -> str:
    """Name the stopped part that keeps actions from getting a worker, or return ""."""
    if not wake_ups().ok:
        return "Redis does not answer, so no worker can be woken."
    recent = {role for role, at in heartbeats().items() if timezone.now() - at < SILENCE_BESIDE_AN_ACTION}
    if "worker" in recent:
        return ""
    if "scheduler" in recent:
        return "No worker is running."
    return "No worker has taken this action, and the scheduler that wakes them is not running."


def database() -> Check:
    query = "SELECT current_setting('server_version'), pg_database_size(current_database())"
    version, size = sql.rows(query)[0]
    return Check("Database", True, f"PostgreSQL {version}, holding {filesizeformat(size)}")


def pooler() -> Check:
    advice = f"{direct.NEEDED_BY} need a direct connection. {direct.ADVICE}"
    try:
        problem = direct.problem()
    except DATABASE_DOWN as error:
        problem = f"No direct connection: {_first_line(error)}"
    if not problem and sql.rows("SHOW synchronous_commit")[0][0] == "off":
        problem = "The pooler's sessions have synchronous_commit off."
        advice = "A crash could lose messages. Run RECONNECT in PgBouncer's console, or restart it."
    way = f"use {direct.SETTING}" if settings.DIRECT_DATABASE else "use it too, since it is in session mode"
    return Check("Pooler", not problem, problem or f"{direct.NEEDED_BY} {way}", advice)


def standby() -> Check:
    is_synchronous, standbys, is_stuck = sql.rows(_REPLICATION)[0]
    if is_stuck:
        advice = f"{DATABASE_EFFECT} Bring a standby back, or change synchronous_standby_names."
        return Check("Standby", False, "Commits wait for a standby that does not answer", advice)
    unsynchronised = "Not synchronous: a failover can lose the last commits" if standbys else "None seen"
    detail, warning = "Synchronous" if is_synchronous else unsynchronised, ""
    if (last := failovers.latest()) and last.failed_over_at:
        detail += f". Last failover: {amounts.clock_time(last.failed_over_at)}"
        if last.in_doubt_after and timezone.now() - last.failed_over_at < FAILOVER_SHOWN_FOR:
            warning = failover_advice(last.in_doubt_after)
    return Check("Standby", True, detail, warning=warning)


def failover_advice(after: datetime) -> str:
    return (
        f"{failovers.describe_doubt(after)} Dead letters collected since then may be only in the old primary, so "
        "keep its data. Entries sent since then may show as unsent, so any action that was sending has been halted."
    )


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]


@functools.cache
def _newest_migrations() -> frozenset[tuple[str, str]]:
    return frozenset(MigrationLoader(None).graph.leaf_nodes())


def migrations() -> Check:
    missing = _newest_migrations() - MigrationRecorder(connection).applied_migrations().keys()
    detail = f"Behind in {', '.join(sorted(app for app, _ in missing))}" if missing else "Up to date"
    return Check("Migrations", not missing, detail, "Run `triage migrate`.")


def live() -> Check:
    noticed = restores.restored_at()
    detail = f"A restored copy, inert since {amounts.clock_time(noticed)}" if noticed else "The live database"
    return Check(
        "Live state", noticed is None, detail, f"This is a restored copy. {restores.EFFECT} {restores.ADVICE}"
    )


def secret_key() -> Check:
    ok = secret.matches()
    detail = "Matches the database" if ok else "Not the key that this database was set up with"
    return Check("Secret key", ok, detail, secret.mismatch_advice())


def heartbeat(role: str) -> Check:
    command, effect = ROLES[role]
    advice = f"{effect}. See that `triage {command}` (or `triage up`) is running, and read its log."
    if role == "worker":
        advice += (
            " A worker is also silent while Redis or the scheduler is down, or all its threads are busy."
        )
    beat = heartbeats().get(role)
    if beat is None:
        return Check(role.title(), False, "Never seen", advice)
    return Check(role.title(), timezone.now() - beat < SILENCE, f"Last seen {amounts.ago(beat)}", advice)


def wake_ups() -> Check:
    import redis  # It takes a tenth of a second, and a role's probe does not need it.

    advice = "Actions wait, and nothing is lost. Alerts and collecting go on. Check Redis and REDIS_URL."
    try:
        with redis.Redis.from_url(settings.REDIS_URL, socket_timeout=2, socket_connect_timeout=2) as client:
            client.ping()
    except (redis.RedisError, ValueError) as error:
        return Check("Redis", False, str(error), advice)
    return Check("Redis", True, "Answering")


def disk() -> Check:
    free = shutil.disk_usage(locate.make_data_dir()).free
    advice = "When it is full, collecting stops and messages stay at their brokers. Free some space."
    return Check("Disk", free >= LOW_DISK_BYTES, f"{filesizeformat(free)} free", advice)
