"""Tenants and shadow logins keep counting while slots move and primaries die."""

import collections
import concurrent.futures
import contextlib
import subprocess
import threading
import time

import pytest

from harness import HAS, wait_until
from harness.cluster import CLI

pytestmark = pytest.mark.needs("callers")

# Each adds one to a counter, by a command that runs in place, one that is relayed, and both kinds of script.
INCREMENTS = {
    "plain": lambda client, key: client("INCR", key),
    "relayed": lambda client, key: client("LMPOP", 1, key, "LEFT"),
    "script": lambda client, key: client("EVAL", "return redis.call('INCR', KEYS[1])", 1, key),
    "loop": lambda client, key: client(
        "EVAL", "for i = 1, 1 do return redis.call('INCR', KEYS[1]) end", 1, key
    ),
}
KEYS = [f"{kind}:{n}" for kind in INCREMENTS for n in range(25)]
QUEUE = 3000


def threads():
    return f"io-threads {2 if HAS.sound_threads else 1}"


def value(client, key):
    return QUEUE - client("LLEN", key) if key.startswith("relayed") else int(client("GET", key) or 0)


def count(client, stop, confirm):
    """Returns the increments of each key that were acknowledged, and those that may or may not have run."""
    sure, unsure = collections.Counter(), collections.Counter()
    while not stop.is_set() and sure[KEYS[0]] < QUEUE - 100:
        for key in KEYS:
            unsure[key] += 1
            with contextlib.suppress(OSError):
                INCREMENTS[key.split(":")[0]](client, key)
                if not confirm or client.last("WAIT 1 20") == 1:
                    unsure[key] -= 1
                    sure[key] += 1
    return sure, unsure


def count_during(cluster, upheaval, confirm=False):
    admin = cluster.connect()
    secrets = admin.map("NS.TENANT CREATE a")["app_secret"], admin.map("NS.LOADTEST LOGIN a")["password"]
    for primary, replica in zip(cluster.primaries, cluster.replicas, strict=False):
        replica.catch_up(primary)
    clients, stop = [cluster.connect(secret) for secret in secrets], threading.Event()
    for client in clients:
        for key in KEYS:
            if key.startswith("relayed"):
                client("RPUSH", key, *range(QUEUE))
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        runs = [pool.submit(count, client, stop, confirm) for client in clients]
        try:
            time.sleep(0.5)
            upheaval()
            time.sleep(0.5)
        finally:
            stop.set()
    for client, run in zip(clients, runs, strict=True):
        sure, unsure = run.result()
        assert sum(sure.values()) > 20 and (confirm or not +unsure)
        for key in KEYS:
            assert sure[key] <= value(client, key) <= sure[key] + unsure[key], key
    assert all(clients[1]("NS.TTL", key) > 0 for key in KEYS)

    primaries = [node for node in cluster.nodes if node.process and node.root("ROLE")[0] == "master"]
    for node in primaries:
        keys = node.root("KEYS a:*")
        usage = node.root.map("NS.USAGE a")
        memory = sum(node.root("MEMORY", "USAGE", key) for key in keys)
        assert (usage["keys"], usage["memory"]) == (len(keys), pytest.approx(memory, rel=0.1))
        wait_until(
            lambda node=node, keys=keys: f"keys={len(keys)}," in node.root.info("ns_tenants")["ns_tenant_a"]
        )


def test_resharding_loses_and_doubles_no_acknowledged_write(start_cluster):
    cluster = start_cluster(threads())
    source, target = (node.root("CLUSTER MYID") for node in cluster.nodes[:2])
    reshard = [CLI, "--cluster", "reshard", f"127.0.0.1:{cluster.nodes[0].port}", "--cluster-yes"]
    reshard += ["--cluster-from", source, "--cluster-to", target, "--cluster-slots", "1500"]
    count_during(cluster, lambda: subprocess.run(reshard, check=True, capture_output=True, timeout=120))
    assert cluster.connect().map("NS.TENANT REGISTER after-slot-0-moved")["tenant_id"] == "t_1"


@pytest.mark.needs("atomic_migration")
def test_an_atomic_slot_migration_does_the_same(start_cluster):
    cluster = start_cluster(threads())
    source, target = cluster.nodes[:2]

    def migrate():
        if HAS["cluster|migration"]:
            target.root("CLUSTER MIGRATION IMPORT 0 3000")
        else:
            source.root("CLUSTER", "MIGRATESLOTS", "SLOTSRANGE", 0, 3000, "NODE", target.root("CLUSTER MYID"))
        wait_until(lambda: all("connected 3001-5460" in node.root("CLUSTER NODES") for node in cluster.nodes))

    count_during(cluster, migrate)


def test_a_failover_loses_nothing_that_wait_confirmed(start_cluster):
    cluster = start_cluster(threads(), replicas=True)

    def fail_over():
        cluster.primaries[0].stop(kill=True)
        wait_until(lambda: cluster.replicas[0].root("ROLE")[0] == "master")
        cluster.wait_until_up()

    count_during(cluster, fail_over, confirm=True)
    assert cluster.replicas[0].root.map("NS.TENANT REGISTER after-failover")["tenant_id"] == "t_1"
