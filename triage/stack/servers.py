"""The embedded PostgreSQL and Redis of one data folder. They listen only on sockets in a private folder."""

import contextlib
import os
import pwd
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import psycopg

from triage.stack import StackError, folders, locate, programs
from triage.stack.processes import die_with_parent

# A data folder can be opened only by the major version that made it.
POSTGRES_MAJOR = 18
# The servers that DATABASE_URL may name. The image holds each one's client programs.
POSTGRES_MAJORS = range(14, POSTGRES_MAJOR + 1)
REDIS = ["redis-server=8"]

POSTGRES_SETTINGS = {
    "listen_addresses": "",
    "max_connections": "200",
    # An incident is a burst of COPY, then an update of every row that it wrote.
    "shared_buffers": "512MB",
    "wal_buffers": "16MB",
    "max_wal_size": "4GB",
    "checkpoint_timeout": "15min",
    "work_mem": "32MB",
    "maintenance_work_mem": "256MB",
    "default_toast_compression": "lz4",
    "autovacuum_naptime": "10s",
    "autovacuum_vacuum_cost_limit": "2000",
    "autovacuum_vacuum_scale_factor": "0.05",
    "random_page_cost": "1.1",
    # Compiling costs more than any of our queries takes.
    "jit": "off",
    "timezone": "UTC",
    # The text of a failed statement, and the row in an error's detail, can hold a payload.
    "log_min_error_statement": "panic",
    "log_error_verbosity": "terse",
    "log_checkpoints": "off",
}


def postgres_program(name: str, major: int = POSTGRES_MAJOR) -> Path:
    return programs.install("postgresql", [f"postgresql={major}"]) / "bin" / name


def start_postgres(
    data: Path, settings: Mapping[str, str] = POSTGRES_SETTINGS, keep: Sequence[int] = ()
) -> subprocess.Popen[bytes]:
    cluster = data / "postgres"
    if not cluster.exists():
        _create_cluster(cluster)
    options = [f"--{name}={value}" for name, value in {**folders.settings(cluster), **settings}.items()]
    with _handed_over(cluster, locate.socket_dir(data), keep=keep) as ((files, sockets), access):
        command = [postgres_program("postgres"), "-D", files, "-k", sockets, "-p", "5432", *options]
        return _start(command, data / "postgres.log", access, signal.SIGINT)


def start_redis(data: Path, keep: Sequence[int] = ()) -> subprocess.Popen[bytes]:
    """Start Redis. It only wakes workers, so it keeps nothing on disk."""
    program = programs.install("redis", REDIS) / "bin" / "redis-server"
    with _handed_over(locate.socket_dir(data), keep=keep) as ((sockets,), access):
        command = [program, "--port", "0", "--unixsocket", f"{sockets}/redis.sock", "--save", ""]
        command += ["--loglevel", "warning"]
        return _start(command, data / "redis.log", access, signal.SIGTERM)


def postgres_ready(data: Path) -> bool:
    """Whether PostgreSQL answers. The first time that it does, this makes our database."""
    try:
        with psycopg.connect(
            locate.embedded_database_url(data, "postgres"), autocommit=True, connect_timeout=5
        ) as connection:
            if not connection.execute("SELECT FROM pg_database WHERE datname = 'triage'").rowcount:
                connection.execute("CREATE DATABASE triage")
    except psycopg.OperationalError:
        return False
    return True


def redis_ready(data: Path) -> bool:
    import redis  # It takes a tenth of a second, and most commands start only PostgreSQL.

    try:
        with redis.Redis.from_url(locate.embedded_redis_url(data), socket_timeout=5) as client:
            return bool(client.ping())
    except redis.RedisError:
        return False


def wait_until_ready(server: subprocess.Popen[bytes], ready: Callable[[], bool], log: Path) -> None:
    deadline = time.monotonic() + 600  # Recovery after a crash replays up to max_wal_size.
    while not ready():
        if server.poll() is not None or time.monotonic() > deadline:
            ending = "\n".join(log.read_text(errors="replace").splitlines()[-8:])
            raise StackError(f"The embedded {log.stem} did not start. The end of {log}:\n{ending}")
        time.sleep(0.03)


def _create_cluster(cluster: Path) -> None:
    """Create the cluster aside and rename it, so that an interrupted first start leaves no half-made one."""
    draft = cluster.with_suffix(".new")
    shutil.rmtree(draft, ignore_errors=True)
    options = ["--username=triage", "--auth=trust", "--encoding=UTF8", "--locale=C"]
    options += ["--locale-provider=builtin", "--builtin-locale=C.UTF-8"]
    with _handed_over(draft) as ((files,), access):
        command = [str(postgres_program("initdb")), "-D", files, *options]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300, **access)
    if done.returncode:
        raise StackError(f"Could not create a database in {cluster}: {done.stderr.strip()}")
    draft.rename(cluster)


def _start(
    command: list[Any], log: Path, access: dict[str, Any], stop: signal.Signals
) -> subprocess.Popen[bytes]:
    with log.open("ab") as output:
        return subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            preexec_fn=lambda: die_with_parent(stop),
            **access,
        )


@contextlib.contextmanager
def _handed_over(*paths: Path, keep: Sequence[int] = ()) -> Iterator[tuple[list[str], dict[str, Any]]]:
    """Yield the paths by which a server reaches these private folders, and the arguments that start it.

    PostgreSQL refuses to run as root, so root's servers run as `nobody`. That user may be unable to walk
    down to the folders (root's home is closed to it), and so is given them as open descriptors.
    """
    access: dict[str, Any] = {"cwd": "/", "env": {"PATH": os.defpath, "LC_ALL": "C"}, "pass_fds": keep}
    if os.geteuid() != 0:
        yield [str(_private(folder, os.geteuid())) for folder in paths], access
        return
    user = pwd.getpwnam("nobody")
    opened = [os.open(_private(folder, user.pw_uid), os.O_RDONLY) for folder in paths]
    access |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": [], "pass_fds": [*keep, *opened]}
    try:
        yield [f"/proc/self/fd/{descriptor}" for descriptor in opened], access
    finally:
        for descriptor in opened:
            os.close(descriptor)


def _private(folder: Path, owner: int) -> Path:
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.lstat().st_uid not in (owner, os.geteuid()):
        raise StackError(f"{folder} belongs to another user. Run as that user, or use another data folder.")
    os.chown(folder, owner, -1)
    folder.chmod(0o700)
    return folder
