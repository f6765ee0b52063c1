"""Unmodified libraries and job queues, as two tenants at once with the same names."""

import contextlib
from pathlib import Path

import pytest
import redis
from programs import started

from harness import SERVER, VERSION

pytestmark = pytest.mark.needs("callers")

LIBRARIES = ["apps/redis_py.py", "apps/ioredis.js", "apps/node_redis.js"]
APPS = [
    *LIBRARIES,
    pytest.param(
        "apps/redis_py_cache.py",
        marks=pytest.mark.skipif(
            "valkey" in Path(SERVER).name or VERSION < (7, 4),
            reason="redis-py caches only on Redis 7.4 or later",
        ),
    ),
    "apps/node_redis_cache.js",
    "apps/socket_io.js",
    "apps/django_channels.py",
    "apps/bull.js",
    "apps/bullmq.js",
    "apps/celery_jobs.py",
    "apps/rq_jobs.py",
    "apps/sidekiq_jobs.rb",
    "go/go-redis",
    "go/rueidis",
    *(
        pytest.param(f"clients.{name}App", marks=pytest.mark.jvm)
        for name in ("Jedis", "Redisson", "SpringData", "SpringSession")
    ),
]


def comes_to_meet(process):
    """False if it ends instead."""
    for line in process.stdout:
        if line == "meet\n":
            return True
        print(line, end="")
    assert process.wait() == 0, process.args
    return False


def run_together(app, port, logins, *arguments):
    """Each application checks its own results, and at the end sets `done` to its name.

    One that prints "meet" waits for a line of input, which comes when the other has printed it too.
    """
    with contextlib.ExitStack() as stack:
        processes = [
            stack.enter_context(started(app, f"redis://{user}:{secret}@127.0.0.1:{port}", user, *arguments))
            for user, secret in logins.items()
        ]
        while all([comes_to_meet(process) for process in processes]):
            for process in processes:
                print(file=process.stdin)


@pytest.mark.parametrize("app", APPS)
def test_two_tenants_finish_their_own_jobs(server, root, app):
    run_together(app, server.port, {name: server.create_tenant(name) for name in ("a", "b")})
    assert root("MGET a:done b:done") == ["a", "b"]
    assert all(key.startswith(("a:", "b:")) for key in root("KEYS *"))


@pytest.mark.parametrize("app", LIBRARIES)
def test_cluster_clients_are_never_redirected(start_cluster, app):
    cluster = start_cluster()
    admin = cluster.connect()
    logins = {
        "a": admin.map("NS.TENANT CREATE a")["app_secret"],
        "shadow.a": admin.map("NS.LOADTEST LOGIN a")["password"],
    }
    run_together(app, cluster.nodes[0].port, logins, "cluster")
    assert not any("errorstat_MOVED" in node.root.info("errorstats") for node in cluster.nodes)
    assert [admin("NS.AS a GET done"), admin("NS.SHADOW NS.AS a GET done")] == ["a", "shadow.a"]
    assert admin("NS.SHADOW NS.AS a TTL done") > 0


def test_redis_py_routes_the_module_s_commands_by_itself(start_cluster):
    cluster = start_cluster()
    cluster.nodes[0].create_tenant("a")
    client = redis.RedisCluster(host="127.0.0.1", port=cluster.nodes[0].port, decode_responses=True)
    for number in range(30):
        client.execute_command("NS.SET", number, "own")
        client.execute_command("NS.AS", "a", "SET", number, "tenant")
        client.execute_command("NS.SHADOW", "NS.AS", "a", "INCR", number)
        assert client.execute_command("NS.AS", "a", "GET", number) == "tenant"
    assert not any("errorstat_MOVED" in node.root.info("errorstats") for node in cluster.nodes)
