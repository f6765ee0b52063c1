"""The index agrees with the real keyspace, whatever happens to that."""

import itertools
import random
import time
from pathlib import Path

import pytest

from harness import wait_until
from harness.commands import ALL_KEYS, random_commands
from harness.resharding import move_slot, move_slot_atomically
from harness.ways import tenant

NEIGHBOUR = Path(__file__).parents[1] / "harness/neighbour.c"
VIEWS = {
    "a:": "NS.AS a",
    "shadow:a:": "NS.SHADOW NS.AS a",
    "shadow:": "NS.SHADOW",
    "default:": "NS.AS default",
}


def check(server):
    root = server.connect()
    for db, (prefix, wrapper) in itertools.product((0, 1), VIEWS.items()):
        root("SELECT", db)
        # Unlike KEYS, a scan expires what is overdue, which DBSIZE would count.
        real = sorted({key[len(prefix) :] for key in root.scan_all("MATCH", prefix + "*", "COUNT", 9999)})
        root.hook = lambda command, wrapper=wrapper: [*wrapper.split(), *command]
        assert (root("DBSIZE"), sorted(root("KEYS *"))) == (len(real), real), (db, prefix)
        assert sorted(set(root.scan_all())) == real and root("RANDOMKEY") in (real or [None])
        root.hook = lambda command: command
    root.close()


def upheaval(rng):
    key, other = (rng.choice(list(VIEWS)) + rng.choice(ALL_KEYS) for _ in range(2))
    wrapper = rng.choice(list(VIEWS.values())).split()
    return rng.choice(
        [
            *[[["NEIGHBOUR.DEL", key], ["RENAME", other, key + "2"]], [["RENAME", key, other]]] * 3,
            *[[["PEXPIRE", key, 1]], [["MOVE", key, 1]]] * 3,
            [["SWAPDB", 0, 1]],
            # A load drops overdue keys without telling the replica, so they are expired first.
            [
                "DEBUG SLEEP 0.003",
                "SELECT 1",
                "SCAN 0 COUNT 999",
                "SELECT 0",
                "SCAN 0 COUNT 999",
                "DEBUG RELOAD",
            ],
            [[*wrapper, rng.choice(["FLUSHDB", "FLUSHALL"])]],
            [["FLUSHDB"]],
            ["CONFIG SET maxmemory-policy volatile-random maxmemory 1", "PING", "CONFIG SET maxmemory 0"],
        ]
    )


def test_after_random_commands_and_upheavals_on_a_primary_and_its_replica(start):
    server, replica, rng = start(), start(), random.Random(1)
    for node in server, replica:
        node.load_c_module(NEIGHBOUR)
    server.create_tenant("a", "SHARED", "yes")
    replica.follow(server)
    commands = (command for command, _ in random_commands(server.root, 5) if command[0][0] != "B")
    for turn in range(40):
        batch = [[*rng.choice(list(VIEWS.values())).split(), *next(commands)] for _ in range(120)]
        server.root.pipeline([*(c for c in batch if "BLOCK" not in c), *upheaval(rng), *upheaval(rng)])
        time.sleep(0.002)
        check(server)
        if turn % 10 == 9:
            server.root("WAIT 1 9000")
            check(replica)


@pytest.mark.needs("vadd")
def test_a_removal_without_an_event_costs_no_neighbour_its_keys(server):
    a, b = tenant(server, "a"), tenant(server, "b")
    b("SET k v")
    a.pipeline(["VADD v VALUES 2 1 1 x", "VREM v x"])
    assert b.pipeline(["RENAME k l", "DBSIZE", "KEYS *"]) == ["OK", 1, ["l"]]
    assert a.pipeline(["DBSIZE", "KEYS *"]) == [0, []]


def test_a_scan_misses_nothing_while_the_index_grows_goes_and_comes_back(server, root):
    a = tenant(server, "a")
    a.pipeline(f"SET stays{n} v" for n in range(3000))
    changes = [
        lambda: a.pipeline(f"SET other{n} v" for n in range(20_000)),
        lambda: root("CONFIG SET maxmemory 1"),
        lambda: root("CONFIG SET maxmemory 0") and time.sleep(0.15),
        lambda: a.pipeline(f"DEL other{n}" for n in range(20_000)),
    ]
    for order in changes, [changes[0], changes[3]]:
        cursor, met, pending = "0", set(), list(order)
        while not met or cursor != "0":
            cursor, page = a("SCAN", cursor, "COUNT", 200)
            met |= set(page)
            if pending:
                pending.pop(0)()
        assert met >= {f"stays{n}" for n in range(3000)}


@pytest.mark.parametrize("aof", ["no", "yes"])
def test_after_a_restart(start, aof):
    server = start(f"appendonly {aof}")
    server.create_tenant("a")
    server.root.pipeline(f"{wrapper} SET k{n} v" for wrapper in VIEWS.values() for n in range(500))
    server.root.pipeline(["NS.AS a MOVE k1 1", "NS.DEL k2", "SAVE"])
    server.restart()
    check(server)


@pytest.mark.parametrize("outcome", ["done", "given up"])
def test_a_replica_that_loads_aside_serves_its_old_keys_meanwhile(start, outcome):
    server, replica = start("repl-backlog-size 16kb", "rdbcompression no"), start("repl-diskless-load swapdb")
    server.create_tenant("a")
    server.root("NS.AS a MSET k old gone old")
    replica.follow(server)
    server.root("CONFIG SET rdb-key-save-delay 3000")
    writes = [f"NS.AS a SET new{n} {'x' * 9000}" for n in range(300)]
    server.root.pipeline(["MULTI", "CLIENT KILL TYPE replica", "NS.AS a DEL gone", *writes, "EXEC"])
    replica.root("CONFIG SET loading-process-events-interval-bytes 1024")
    wait_until(lambda: replica.root.info("persistence")["async_loading"] == "1")
    assert replica.root.pipeline(["NS.AS a GET gone", "NS.AS a DBSIZE"]) == ["old", 2]
    assert sorted(replica.root("NS.AS a KEYS *")) == ["gone", "k"]
    if outcome == "done":
        replica.catch_up(server)
    else:
        server.root.send("SHUTDOWN NOSAVE NOW")
    wait_until(lambda: replica.root.info("persistence")["async_loading"] == "0")
    assert replica.root("NS.AS a DBSIZE") == (301 if outcome == "done" else 2)
    check(replica)


@pytest.mark.needs("callers")
@pytest.mark.parametrize(
    "move", [move_slot, pytest.param(move_slot_atomically, marks=pytest.mark.needs("atomic_migration"))]
)
def test_after_a_slot_migration_on_primaries_and_replicas(start_cluster, move):
    cluster = start_cluster(shards=2, replicas=True)
    client, (source, target) = cluster.connect(), cluster.primaries
    client("NS.TENANT CREATE a MAXKEYS 400 POLICY allkeys-lru")
    source.root.pipeline(f"NS.AS a SET {{{tag}}}{n} v" for tag in "bc" for n in range(150))
    move(3300, source, target)
    for node, tag in zip(cluster.nodes, "cbcb", strict=True):
        names = sorted(f"{{{tag}}}{n}" for n in range(150))
        node.root("READONLY")
        wait_until(lambda node=node: node.root("DBSIZE") == 150)
        assert (node.root("NS.AS a DBSIZE"), sorted(node.root("NS.AS a KEYS *"))) == (150, names)
    script = "for i = 1, 500 do redis.call('SET', KEYS[1]..i, 1) end"
    source.root.pipeline(
        [["NS.AS", "a", "EVAL", script, 1, "{f}"], *(f"NS.AS a SET {{j}}{n} v" for n in range(50))]
    )
    assert source.root("DBSIZE") == 400 and source.root("NS.AS a FLUSHDB") == "OK"
    wait_until(lambda: [node.root("DBSIZE") for node in cluster.nodes] == [0, 150, 0, 150])


def test_the_index_is_never_what_pushes_a_server_into_eviction(start):
    server = start(module=False)
    server.root("DEBUG", "POPULATE", 200000, "a:" + "n" * 30)
    server.root("SAVE")
    server.restart()
    limit = int(server.root.info("memory")["used_memory"]) + 4_000_000
    server.configure(f"maxmemory {limit}", "maxmemory-policy allkeys-lru")
    server.restart()
    server.create_tenant("a", "ADOPT")
    for _ in range(2):
        assert server.root.pipeline(["NS.AS a SET k v", "NS.AS a DBSIZE", "DBSIZE"]) == [
            "OK",
            200_001,
            200_001,
        ]
        assert server.root("NS.AS a KEYS ?") == ["k"]
        server.restart()
