"""What release 0.1.0 stored opens whole, and its nodes can be replaced one by one.

The fixtures are files that it wrote.
"""

import fcntl
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import LIBRARY, wait_until
from harness.logins import can_log_in
from harness.ways import log_in

FIXTURES = Path(__file__).parent / "fixtures"
ROOT = Path(__file__).parents[2]
RELEASED_COMMIT = "f8e8f1a"


def records(server):
    listed = [dict(zip(record[::2], record[1::2], strict=True)) for record in server.root("NS.TENANT LIST")]
    return {record["tenant_id"]: record for record in listed}


def test_a_registry_of_format_1_keeps_its_logins_and_its_behaviour(start):
    server = start("maxmemory-policy allkeys-lru", start=False)
    registry = server.dir / "ns-registry.db"
    shutil.copy(FIXTURES / "format-1.registry", registry)
    shutil.copy(FIXTURES / "format-1.rdb", server.dir / "dump.rdb")
    server.start()
    before = records(server)
    assert {name: record["policy"] for name, record in before.items()} == {
        **dict.fromkeys(["plain", "suspended", "rotated", "keyless", "t_1"], "server"),
        **dict.fromkeys(["sized", "counted"], "noeviction"),
    }
    assert {(r["shared"], r["scripts"], r["maxcpu"]) for r in before.values()} == {("yes", "yes", 0)}
    assert (before["sized"]["maxmemory"], before["sized"]["maxrate"]) == (10 << 20, 5000)
    assert (before["plain"]["name"], before["keyless"]["default_ttl"]) == ("Plain", 60)

    server.create_tenant("new", "MAXKEYS", 5)
    server.restart(kill=True)
    assert registry.read_text().startswith("redis-ns-registry 2 ")
    after = records(server)
    assert (after["new"]["shared"], after.pop("new")["policy"]) == ("no", "server") and after == before
    assert log_in(server, "plain", "secret-plain")("GET k") == "v"
    assert log_in(server, "secret-counted").error("SET c 3").startswith("OOM")
    for name in "suspended", "rotated", "keyless", "gone":
        assert server.connect().error("AUTH", name, f"secret-{name}").startswith("WRONGPASS")

    server.root("NS.TENANT SET counted SHARED no POLICY server")
    server.restart(kill=True)
    assert records(server)["counted"] == before["counted"] | {"shared": "no", "policy": "server"}


@pytest.fixture(scope="session")
def released():
    """The library of the released commit: REDIS_NS_RELEASED_LIBRARY, or built once under target/."""
    if given := os.environ.get("REDIS_NS_RELEASED_LIBRARY"):
        return given
    source = ROOT / "target/released"
    library = source / "target/release/libredis_ns.so"
    source.mkdir(parents=True, exist_ok=True)
    with (source / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not library.exists():
            archive = subprocess.run(["git", "archive", RELEASED_COMMIT], cwd=ROOT, capture_output=True)
            if archive.returncode:
                pytest.skip("this copy of the project lacks the released commit")
            subprocess.run(["tar", "-x"], input=archive.stdout, cwd=source, check=True)
            build = ["cargo", "build", "--release", "--locked", "--target-dir", "target"]
            subprocess.run(
                build, cwd=source, check=True, env=os.environ | {"CARGO_PROFILE_RELEASE_OPT_LEVEL": "0"}
            )
    return str(library)


def upgrade(node, released, *config):
    node.stop()
    node.conf.write_text(node.conf.read_text().replace(released, LIBRARY) + "\n".join(config))
    node.start()


@pytest.mark.timeout(900)
def test_upgrading_a_replicated_pair_loses_no_login(start, released):
    old = f"loadmodule {released}"
    first = start(old, module=False)
    second = start(old, f"replicaof 127.0.0.1 {first.port}", module=False)
    secrets = [first.create_tenant("a"), first.root.map("NS.LOADTEST LOGIN")["password"]]
    first.root("NS.TENANT SET a MAXKEYS 5"), first.root("NS.AS a SET k v"), second.catch_up(first)

    upgrade(second, released)
    secrets.append(first.create_tenant("b"))
    first.root("NS.TENANT SET b MAXMEMORY 1mb")
    second.catch_up(first)
    wait_until(lambda: all(can_log_in(second, secret) for secret in secrets))
    first.root("FAILOVER")
    wait_until(
        lambda: (
            second.root("ROLE")[0] == "master"
            and first.root.info("replication")["master_failover_state"] == "no-failover"
        )
    )
    secrets.append(second.create_tenant("c"))
    wait_until(lambda: can_log_in(first, secrets[-1]))
    upgrade(first, released, f"replicaof 127.0.0.1 {second.port}")
    first.catch_up(second)

    wait_until(lambda: records(first) == records(second))
    settings = {name: (record["shared"], record["policy"]) for name, record in records(first).items()}
    assert settings == {"a": ("yes", "noeviction"), "b": ("yes", "noeviction"), "c": ("no", "server")}
    for node in first, second:
        assert (
            all(can_log_in(node, secret) for secret in secrets) and log_in(node, secrets[0])("GET k") == "v"
        )


@pytest.mark.needs("callers")
@pytest.mark.timeout(900)
def test_upgrading_a_cluster_loses_no_login(start_cluster, released):
    cluster = start_cluster(
        f"loadmodule {released}", "cluster-node-timeout 15000", shards=2, replicas=True, module=False
    )
    secrets = [cluster.connect().map("NS.TENANT CREATE a")["app_secret"]]
    a = cluster.connect(secrets[0])
    assert [a("SET", f"k{n}", n) for n in range(20)] == ["OK"] * 20

    def check_logins():
        cluster.wait_until_up()
        secrets.append(cluster.connect().map("NS.TENANT", "CREATE", f"t{len(secrets)}")["app_secret"])
        wait_until(lambda: all(can_log_in(node, secret) for node in cluster.nodes for secret in secrets))

    for primary, replica in zip(cluster.primaries, cluster.replicas, strict=True):
        upgrade(replica, released), replica.catch_up(primary)
    check_logins()
    for replica in cluster.replicas:
        replica.root("CLUSTER FAILOVER")
        follower = f"slave {replica.root('CLUSTER MYID')}"
        wait_until(
            lambda follower=follower: all(follower in node.root("CLUSTER NODES") for node in cluster.nodes)
        )
        check_logins()
    for primary in cluster.primaries:
        upgrade(primary, released)

    wait_until(lambda: all(records(node) == records(cluster.replicas[0]) for node in cluster.nodes))
    assert [record["shared"] for record in records(cluster.nodes[0]).values()] == ["yes", "yes", "no", "no"]
    check_logins()
    a = cluster.connect(secrets[0])
    assert [a("GET", f"k{n}") for n in range(20)] == [str(n) for n in range(20)]
