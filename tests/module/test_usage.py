"""NS.USAGE, INFO, and counts that must not drift."""

import itertools

import pytest

from harness import wait_until
from harness.commands import random_commands
from harness.ways import tenant


def truth(server):
    """The tenant's keys and memory, as the server itself reports them."""
    client, sizes = server.connect(), []
    for db in range(3):
        client("SELECT", db)
        sizes += client.pipeline(["MEMORY", "USAGE", key] for key in client("KEYS a:*"))
    # The server leaves out each key's place in its tables.
    return len(sizes), sum(sizes) + 28 * len(sizes)


def line(server):
    fields = server.root.info("ns_tenants")["ns_tenant_a"].split(",")
    return {name: int(value) for name, value in (field.split("=") for field in fields)}


def check(server):
    keys, memory = truth(server)
    usage = server.root.map("NS.USAGE a")
    assert (usage["keys"], usage["memory"]) == (keys, pytest.approx(memory, rel=0.1))
    wait_until(
        lambda: (line(server)["keys"], line(server)["memory"]) == (keys, pytest.approx(memory, rel=0.1))
    )


@pytest.fixture(params=["0", "20mb"], ids=["no quota", "quota"])
def a(request, server):
    a = tenant(server, "a", "MAXMEMORY", request.param, "SHARED", "yes")
    a.pipeline(f"SET k{n} {'x' * (n % 5000)}" for n in range(0, 15000, 3))
    return a


def test_keys_that_expire_leave_nothing_behind(server):
    a = tenant(server, "a")
    a.pipeline(f"SET k{n} v PX 50" for n in range(10_000))
    wait_until(lambda: a("DBSIZE") == 0)
    assert a.map("NS.USAGE").items() >= {"keys": 0, "memory": 0, "clients": 1}.items()


@pytest.mark.parametrize(
    "upheaval",
    [
        ["CONFIG SET maxmemory-policy allkeys-random maxmemory 9mb", "SET k v", "CONFIG SET maxmemory 0"],
        ["RENAME a:k3 a:k6", "RENAME a:k9 b:k", "COPY b:k a:k12 REPLACE", "MOVE a:k15 1", "SET a:root 1"],
        ["SELECT 1", "NS.AS a SET other v", "SELECT 0", "FLUSHDB"],
        ["SWAPDB 0 2", "NS.AS a SET k v"],
        ["DEBUG RELOAD"],
    ],
    ids=["eviction", "renames", "flush", "swap", "reload"],
)
def test_usage_is_right_after(server, a, root, upheaval):
    root.pipeline(upheaval)
    assert a("DBSIZE") == len(root("KEYS a:*"))
    check(server)


def test_usage_is_right_after_a_restart_and_a_promotion(start, server, a):
    replica = start()
    replica.follow(server)
    a("DEL k3 k6")
    wait_until(lambda: server.root.pipeline(["SAVE"]) == ["OK"])
    replica.catch_up(server)
    replica.root("REPLICAOF NO ONE")
    server.restart()
    check(server), check(replica)


def test_the_count_follows_every_command_with_no_scan(server, root):
    a = tenant(server, "a")
    root("CONFIG SET hz 500")
    for command, _ in itertools.islice(random_commands(root, 3), 4000):
        a.pipeline([command])
        assert line(server)["keys"] == sum(
            int(db.split(",")[0][5:]) for db in root.info("keyspace").values()
        ), command
    assert "cmdstat_scan" not in root.info("commandstats")


def test_dbsize_of_a_registered_tenant_needs_no_scan(server, root):
    a = tenant(server, "a")
    root("DEBUG POPULATE 50000 a")
    replies = root.pipeline(["MULTI", "CONFIG RESETSTAT", "NS.AS a DBSIZE", "INFO commandstats", "EXEC"])[-1]
    assert replies[1] == a("DBSIZE") == 50000 and "cmdstat_scan" not in replies[2]


def test_a_recount_is_exact_while_keys_come_and_go(server, root):
    root("DEBUG POPULATE 300000 a")
    admin = server.connect()
    admin.send("NS.TENANT CREATE a ADOPT")
    for n in itertools.count():
        root.pipeline([f"DEL a:{n}", f"SET a:new{n} v", f"SET a:more{n} v"])
        if not admin.is_silent(0):
            break
    assert line(server)["keys"] == root("DBSIZE")


def test_usage_is_for_the_tenant_and_for_those_who_may_read_it(server, root):
    a = tenant(server, "a", "MAXKEYS", 1)
    server.create_tenant("b")
    a.pipeline(["SET k v", "SET refused v"])
    assert a.map("NS.USAGE a").items() >= {"keys": 1, "rejected": 1, "maxkeys": 1, "maxmemory": 0}.items()
    assert a.error("NS.USAGE b").startswith("NOPERM")
    assert server.user("app", "+@all ~app:*").error("NS.USAGE a").startswith("NOPERM")
    assert root.map("NS.USAGE a")["commands"] >= 2


def test_info_has_the_module_s_counters(server, root):
    tenant(server, "a")("NS.SHADOW SET k v")
    info = root.info("ns")
    assert (info["ns_tenants"], info["ns_shadow_state"], info["ns_shadow_keys"]) == ("1", "running", "1")
    assert int(info["ns_commands_in_place"]) + int(info["ns_commands_relayed"]) == 1
    assert line(server)["shadow_keys"] == 1
