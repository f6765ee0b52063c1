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
from harness.resharding import begin_atomic_move, move_slot_atomically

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
        assert sum(sure.values()) > (20 if confirm else 200) and (confirm or not +unsure)
        for key in KEYS:
            assert sure[key] <= value(client, key) <= sure[key] + unsure[key], key
    # With confirmations, a slow run may not have got to every key.
    assert all(clients[1]("NS.TTL", key) > 0 for key in KEYS if not confirm or clients[1]("EXISTS", key))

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


@pytest.mark.needs("atomic_migration")
def test_keys_on_their_way_are_not_the_target_s_to_list_evict_or_flush(start_cluster):
    source, target = start_cluster("rdbcompression no", shards=2).primaries
    secret = source.create_tenant("a", "MAXKEYS", 40, "POLICY", "allkeys-lru")
    there, here, keys = source.connect(secret), target.connect(secret), [f"{{b}}{n}" for n in range(40)]
    there.pipeline(f"SET {key} 1000" for key in keys)
    source.root.pipeline(
        [*(f"SET {{b}}slow{n} {'x' * 5000}" for n in range(160)), "CONFIG SET rdb-key-save-delay 12000"]
    )
    begin_atomic_move(3300, source, target)
    wait_until(lambda: int(target.root.info("ns_tenants")["ns_tenant_a"].split("keys=")[1].split(",")[0]) > 5)
    assert here.pipeline(["KEYS *", "DBSIZE", "RANDOMKEY"]) == [[], 0, None]
    assert source.root.error("NS.TENANT EXPORT a file").startswith("TRYAGAIN")
    here.pipeline([*(f"SET {{a}}{n} v" for n in range(40)), "FLUSHALL"])
    assert there.pipeline(f"INCR {key}" for key in keys) == [1001] * 40
    wait_until(lambda: here("DBSIZE") == 40)
    assert here("MGET", *keys) == ["1001"] * 40


@pytest.mark.needs("atomic_migration")
def test_no_flushed_key_leaves_with_its_slot(start_cluster):
    source, target = start_cluster(shards=2).primaries
    secret = source.create_tenant("a")
    a = source.connect(secret)
    for tag, count in ("f", 150_000), ("b", 200):
        a("EVAL", "for i = 1, ARGV[1] do redis.call('SET', KEYS[1] .. i, 1) end", 1, f"{{{tag}}}", count)
    a.send("FLUSHALL"), time.sleep(0.005)
    move_slot_atomically(3300, source, target)
    assert a.read() == "OK"
    wait_until(lambda: " 3300 " in target.root("CLUSTER NODES"))
    assert target.connect(secret)("KEYS *") == []


def test_a_test_can_write_to_a_production_key_that_has_just_been_migrated(start_cluster):
    cluster = start_cluster(shards=2)
    (source, target), client = cluster.primaries, cluster.connect()
    client("SET {b}stock 100")
    test = cluster.connect(client.map("NS.LOADTEST START r READTHROUGH *")["password"])
    target.root("CLUSTER", "SETSLOT", 3300, "IMPORTING", source.root("CLUSTER MYID"))
    source.root("CLUSTER", "SETSLOT", 3300, "MIGRATING", target.root("CLUSTER MYID"))
    source.root("MIGRATE", "127.0.0.1", target.port, "{b}stock", 0, 5000)
    assert test("DECR {b}stock") == 99
