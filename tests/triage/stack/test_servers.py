import psycopg
import redis


def test_postgres_listens_on_no_network_address(postgres_server):
    with psycopg.connect(postgres_server) as connection:
        assert connection.execute("SHOW listen_addresses").fetchone() == ("",)


def test_redis_listens_on_no_network_address(redis_server):
    assert redis.Redis.from_url(redis_server).config_get("port") == {"port": "0"}
