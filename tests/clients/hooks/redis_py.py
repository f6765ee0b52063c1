"""Usage: redis_py.py URL PORT [RUN]. PORT is the server's own, for an operator."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import redis

from harness import wait_until

sys.path.append(str(Path(__file__).parents[3] / "examples/daily_active_users"))
from hook import NoTenantError, TenantConnection, for_tenant

url, port, *run = sys.argv[1:]
operator = redis.Redis(host="127.0.0.1", port=int(port))
pool = redis.ConnectionPool.from_url(
    url, connection_class=TenantConnection, decode_responses=True, health_check_interval=0.01
)
bare = redis.Redis(connection_pool=pool)
script = bare.register_script("return {KEYS[1], redis.call('GET', 'k')}")
clients = {f"of-{tenant}": for_tenant(pool, tenant, *run) for tenant in "ab"}


def use(mine, client):
    for _ in range(20):
        assert client.set("k", mine) is True
        assert client.pipeline(transaction=False).set("l", mine).mget("k", "l").execute() == [
            True,
            [mine] * 2,
        ]
    assert client.pipeline().hset("h", "f", mine).hgetall("h").execute() == [1, {"f": mine}]
    assert client.transaction(lambda pipe: (pipe.get("k"), pipe.multi(), pipe.rpush("q", mine)), "k") == [1]
    assert tuple(client.blpop(["q"], 1)) == ("q", mine)
    assert script(["k"], client=client) == ["k", mine]
    assert script(["l"], client=client.pipeline()).execute() == [["l", mine]]
    with client.lock("lock", timeout=30), client.client() as single:
        assert single.get("k") == mine
    assert set(client.scan_iter()) == {"k", "l", "h"}
    assert client.flushdb() and client.set("done", mine)


def hear(listener):
    # The reply to a health check comes as None.
    message = wait_until(lambda: listener.get_message(timeout=1))
    return message["type"], message["channel"], message["data"]


with ThreadPoolExecutor() as threads:
    list(threads.map(use, clients, clients.values()))

listeners = {mine: client.pubsub() for mine, client in clients.items()}
for listener in listeners.values():
    listener.subscribe("news"), listener.psubscribe("n*")
for reconnected in False, True:
    if reconnected:
        operator.client_kill_filter(user="web")
        for listener in listeners.values():
            listener.connection.disconnect(), listener.connection.connect()
    for listener in listeners.values():
        assert [hear(listener), hear(listener)] == [("subscribe", "news", 1), ("psubscribe", "n*", 2)]
    assert [client.publish("news", mine) for mine, client in clients.items()] == [2, 2]
    for mine, listener in listeners.items():
        assert [hear(listener), hear(listener)] == [("message", "news", mine), ("pmessage", "news", mine)]
for listener in listeners.values():
    listener.unsubscribe("news")
    assert hear(listener) == ("unsubscribe", "news", 1)
    listener.close()

# The pool's connections have all served a tenant by now.
for attempt in (
    lambda: for_tenant(pool, None),
    lambda: for_tenant(pool, ""),
    lambda: bare.get("of-nobody"),
    lambda: bare.pipeline().get("of-nobody").execute(),
    lambda: bare.pipeline(transaction=False).get("of-nobody").execute(),
    lambda: script(["of-nobody"]),
    lambda: bare.pubsub().subscribe("of-nobody"),
):
    pytest.raises(NoTenantError, attempt)
with pytest.raises(TypeError, match="connection_class=TenantConnection"):
    for_tenant(redis.ConnectionPool.from_url(url), "a").get("of-nobody")
