"""Unmodified libraries and job queues, as two tenants at once with the same names."""

import subprocess
import sys
from pathlib import Path

import pytest
import redis

pytestmark = pytest.mark.needs("callers")

APPS = Path(__file__).parent / "apps"
RUNNERS = {".py": sys.executable, ".js": "node", ".rb": "ruby"}
LIBRARIES = ["redis_py.py", "ioredis.js", "node_redis.js"]


def run_together(app, port, logins, extra=lambda user: []):
    """Each application checks its own results, and at the end sets `done` to its name."""
    processes = []
    for user, secret in logins.items():
        command = [
            RUNNERS[Path(app).suffix],
            APPS / app,
            f"redis://{user}:{secret}@127.0.0.1:{port}",
            user,
            *extra(user),
        ]
        processes.append(
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        )
    try:
        for process in processes:
            output, _ = process.communicate(timeout=90)
            assert process.returncode == 0, output[-4000:]
    finally:
        for process in processes:
            process.kill()


@pytest.mark.parametrize("app", [*LIBRARIES, "bullmq.js", "rq_jobs.py", "celery_jobs.py", "sidekiq_jobs.rb"])
def test_two_tenants_finish_their_own_jobs(server, root, app):
    if app == "rq_jobs.py":
        root("CONFIG SET ns.subscribe-prefixing *")
    logins = {name: server.create_tenant(name) for name in ("a", "b")}
    run_together(app, server.port, logins, lambda user: [f"{user}:"] * (app == "celery_jobs.py"))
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
    run_together(app, cluster.nodes[0].port, logins, lambda user: ["cluster"])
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
