"""This pytest process's own PostgreSQL and Redis, started when the first test needs them."""

import signal

import pytest

from triage.stack import locate, servers


@pytest.fixture(scope="session")
def postgres_server():
    data = locate.make_data_dir()
    # Tests that crash PostgreSQL use a Stack, which keeps fsync on.
    server = servers.start_postgres(data, servers.POSTGRES_SETTINGS | {"fsync": "off"})
    servers.wait_until_ready(server, lambda: servers.postgres_ready(data), data / "postgres.log")
    yield locate.embedded_database_url(data)
    server.send_signal(signal.SIGQUIT)
    server.wait(30)


@pytest.fixture(scope="session")
def redis_server():
    """The URL of the Redis that settings point at."""
    data = locate.make_data_dir()
    server = servers.start_redis(data)
    servers.wait_until_ready(server, lambda: servers.redis_ready(data), data / "redis.log")
    yield locate.embedded_redis_url(data)
    server.terminate()
    server.wait(30)


@pytest.fixture(scope="session")
def django_db_modify_db_settings(postgres_server, redis_server):
    """pytest-django asks for this before it makes the test database."""
