"""Declaring, exporting and cloning tenants in a cluster, and settings that reach every node."""

import subprocess

import pytest

from harness import wait_until
from harness.cluster import CLI

pytestmark = pytest.mark.needs("callers")

KEYS = [f"k{n}" for n in range(60)]


@pytest.fixture
def cluster(start_cluster):
    cluster = start_cluster("cluster-node-timeout 15000", shards=2)
    assert cluster.connect()("NS.TENANT APPLY a SECRET a-secret") == "created"
    a = cluster.connect("a-secret")
    for key in KEYS:
        a("RPUSH", key, key)
    return cluster


def holds_all(client):
    return [client("LRANGE", key, 0, -1) for key in KEYS] == [[key] for key in KEYS]


def test_each_primary_exports_and_clones_its_part(cluster):
    first, second = cluster.nodes
    assert holds_all(cluster.connect(cluster.connect().map("NS.TENANT CLONE a b")["app_secret"]))
    assert second.root.map("NS.TENANT EXPORT a a.resp")["keys"] == len(KEYS)
    first.root("NS.TENANT APPLY c SECRET c-secret")
    for node in cluster.nodes:
        parts = b"".join((node.dir / "a.resp").read_bytes() for node in cluster.nodes)
        load = [CLI, "-p", str(node.port), "--user", "c", "--pass", "c-secret", "--pipe"]
        assert b"MOVED" in subprocess.run(load, input=parts, capture_output=True).stderr
    assert holds_all(cluster.connect("c-secret"))

    (second.dir / "taken").touch()
    assert "exists already" in first.root.error("NS.TENANT EXPORT a taken")
    assert not (first.dir / "taken").exists() and (second.dir / "taken").exists()

    second.root("CLUSTER", "SETSLOT", 16000, "MIGRATING", first.root("CLUSTER MYID"))
    for command in "EXPORT a moving", "CLONE a d":
        assert "slots are being moved" in first.root.error(f"NS.TENANT {command}")
    wait_until(lambda: first.root("KEYS d:*") == [])
    assert not (first.dir / "moving").exists() and first.root("NS.TENANT GET d") is None


def test_settings_and_credentials_reach_a_node_that_redis_cli_adds(cluster):
    first, second = cluster.nodes
    second.root("CONFIG SET ns.shadow-ttl 77"), first.root("NS.TENANT GRANT a bi READONLY SECRET s")
    reader = cluster.connect("a", "s")
    assert holds_all(reader) and reader("EVAL", "return redis.call('LLEN', KEYS[1])", 1, "k1") == 1
    new = cluster.start_node()
    add = [CLI, "--cluster", "add-node", f"127.0.0.1:{new.port}", f"127.0.0.1:{first.port}"]
    subprocess.run(add, check=True, capture_output=True, timeout=60)
    wait_until(lambda: all(node.root("CONFIG GET ns.shadow-ttl")[1] == "77" for node in cluster.nodes))
    wait_until(lambda: new.root("NS.TENANT RESOLVE s"))


def test_a_redirect_names_the_node_as_the_server_s_own_do(cluster):
    first, second = cluster.nodes
    first.root("CONFIG SET cluster-announce-hostname first.example")
    wait_until(lambda: "first.example" in second.root("CLUSTER NODES"))
    for kind in "ip", "hostname", "unknown-endpoint":
        second.root("CONFIG", "SET", "cluster-preferred-endpoint-type", kind)
        assert second.root.error("NS.TENANT CREATE b") == second.root.error("GET", "")
