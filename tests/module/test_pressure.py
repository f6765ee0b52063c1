"""Near `maxmemory`, test data goes first and then the largest cache, and nobody else is touched."""

import json
import time

import pytest

from harness import Error, encode, wait_until
from harness.ways import shadow_login, tenant

VALUE = "x" * 2000
POLICIES = ["allkeys-lru", "volatile-ttl", "noeviction"]


def fill(client, name, count, options="EX 5000"):
    replies = client.pipeline(f"SET {name}{n} {VALUE} {options}" for n in range(count))
    return sum(isinstance(reply, Error) for reply in replies)


def evicted(server):
    return int(server.root.info("stats")["evicted_keys"])


@pytest.mark.parametrize("policy", POLICIES)
def test_test_data_makes_room_for_production(start, policy):
    server = start("maxmemory 32mb", f"maxmemory-policy {policy}")
    root, s, listener = server.root, shadow_login(server), server.connect()
    listener("SUBSCRIBE __ns__:alerts")
    fill(root, "real:", 5000)
    assert fill(s, "k", 8000) > 0
    assert fill(root, "more:", 6500) == 0
    assert (evicted(server), len(root("KEYS real:*")), len(root("KEYS more:*"))) == (0, 5000, 6500)
    assert root.map("NS.LOADTEST STATUS")["dropped"] > 1000 and s("DBSIZE") > 0
    alert = wait_until(lambda: (alert := json.loads(listener.read()[2]))["event"] == "dropped" and alert)
    assert alert["keys"] > 0 and "keys of test data" in server.log


def test_with_no_watermark_test_data_is_left_to_the_server(start):
    server = start("maxmemory 16mb", "ns.shadow-watermark 0")
    fill(shadow_login(server), "k", 3000)
    assert fill(server.root, "real:", 5000) > 0 and len(server.root("KEYS shadow:*")) == 3000


@pytest.mark.parametrize("read", ["GET k", "MGET" + " k" * 400], ids=["many replies", "one reply"])
def test_a_shadow_connection_that_reads_no_replies_is_closed(start, read):
    server = start("maxmemory 32mb", "maxmemory-policy allkeys-lru")
    fill(server.root, "real:", 5000)
    s, other = shadow_login(server), server.connect()
    s("SETRANGE k 15000 x")
    s.socket.sendall(encode(s.hook(read.split())) * (8000 // len(read.split())))
    wait_until(lambda: other("SET real:0 v") and "closing shadow connection" in server.log)
    assert evicted(server) == 0 and other("EXISTS shadow:k") == 1


@pytest.mark.parametrize("holder", ["tenant", "ordinary"])
def test_a_cache_without_a_quota_evicts_its_own_keys_and_not_its_neighbour_s_jobs(start, holder):
    server = start("maxmemory 16mb", "maxmemory-policy allkeys-lru")
    a, b = tenant(server, "a") if holder == "tenant" else server.root, tenant(server, "b")
    fill(a, "job", 200, "")
    assert fill(b, "k", 20_000, "") == 0
    assert len(a("KEYS job*")) == 200 and evicted(server) == 0
    server.root("CONFIG SET maxmemory 0")
    assert b("DBSIZE") == len(server.root("KEYS b:*")) == 20_000 - b.map("NS.USAGE")["evicted"]


def test_what_goes_between_two_commands_goes_on_the_replica_too(start):
    server, replica = start("maxmemory 12mb", "repl-backlog-size 1mb"), start()
    cache = tenant(server, "cache", "POLICY", "allkeys-lru")
    limited = tenant(server, "limited", "MAXKEYS", 200)
    replica.follow(server)
    server.root("DEBUG SET-ACTIVE-EXPIRE 0")
    fill(limited, "old", 200, "PX 1")
    cache.pipeline(f"SET {'n' * 200}{n} v" for n in range(3000))
    assert fill(cache, "k", 7000) == fill(limited, "new", 100) == 0
    server.root("CONFIG SET maxmemory 0")
    replica.catch_up(server)
    wait_until(lambda: replica.root("DBSIZE") == server.root("DBSIZE"), 5)
    assert server.root.map("NS.USAGE cache")["evicted"] > 0


def test_only_a_tenant_that_may_evict_and_holds_more_than_the_rest_gives_way(start):
    server = start("maxmemory 16mb")
    root, queue, cache = (
        server.root,
        tenant(server, "queue"),
        tenant(server, "cache", "POLICY", "allkeys-lru"),
    )
    fill(cache, "k", 4000)
    assert fill(queue, "job", 4000) == 0 and cache("DBSIZE") < 3000
    queue("FLUSHDB")
    assert fill(root, "real:", 9000) > 0 and cache("DBSIZE") > 1000


def test_a_small_tenant_of_a_cache_that_runs_full_has_its_index(start):
    server = start("maxmemory 8mb", "maxmemory-policy allkeys-lru")
    root, a = server.root, tenant(server, "a")
    for turn in range(4):
        a.pipeline(f"SET {'n' * 100}{n} v" for n in range(500))
        root.pipeline(f"SET real:{turn}:{n} {'x' * 100}" for n in range(15_000))

    def lists_without_a_scan():
        root("CONFIG RESETSTAT")
        return len(a("KEYS *")) == len(root("KEYS a:*")) and "cmdstat_scan" not in root.info("commandstats")

    wait_until(lists_without_a_scan)


NAMES = [f"{n}{'k' * 200}" for n in range(80_000)]
HOARDS = {
    "watches": [f"WATCH {name}" for name in NAMES],
    "subscriptions": [f"SUBSCRIBE {name}" for name in NAMES],
    "tracked keys": ["HELLO 3", "CLIENT TRACKING ON", *(f"GET {name}" for name in NAMES)],
    "queued reads": ["MULTI", *(f"GET {name}" for name in NAMES)],
}


@pytest.mark.needs("callers")
@pytest.mark.parametrize("hoard", HOARDS)
def test_a_shadow_connection_that_holds_memory_in_other_ways_is_closed(start, hoard):
    server = start("maxmemory 24mb", "maxmemory-policy allkeys-lru")
    fill(server.root, "real:", 7000)
    s = shadow_login(server)
    with pytest.raises(OSError):
        for at in range(0, len(NAMES), 500):
            s.pipeline(HOARDS[hoard][at : at + 500])
    assert evicted(server) == 0 and "closing shadow connection" in server.log


@pytest.mark.needs("callers")
def test_a_shadow_subscriber_that_has_long_been_silent_is_closed_too(start):
    server = start("maxmemory 24mb", "maxmemory-policy allkeys-lru")
    fill(server.root, "real:", 7000)
    shadow_login(server)("SUBSCRIBE news"), time.sleep(0.3)
    for _ in range(100):
        server.root.pipeline([f"NS.SHADOW PUBLISH news {VALUE * 5}"] * 25)
    assert evicted(server) == 0 and "closing shadow connection" in server.log
