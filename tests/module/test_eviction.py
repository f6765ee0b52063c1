"""At its quota, a tenant evicts its own keys by its policy."""

import time

import pytest

from harness import Error, wait_until
from harness.ways import tenant

VALUE = "x" * 5000


def fill(client, count, template="SET k{n} {value}"):
    replies = client.pipeline(template.format(n=n, value=VALUE) for n in range(count))
    return [str(reply) for reply in replies if isinstance(reply, Error)]


def test_a_cache_follows_the_server_s_policy_and_spares_its_neighbours(start):
    server, replica = start("maxmemory-policy allkeys-lru", "notify-keyspace-events Ee"), start()
    a, b, root, listener = (
        tenant(server, "a", "MAXMEMORY", "5mb"),
        tenant(server, "b"),
        server.root,
        server.connect(),
    )
    replica.follow(server)
    listener("SUBSCRIBE __keyevent@0__:evicted")
    b("SET job v"), root("SET job v")
    assert fill(a, 3000) == []
    usage = a.map("NS.USAGE")
    assert usage["memory"] == pytest.approx(5 << 20, rel=0.07) and usage["keys"] + usage["evicted"] == 3000
    assert (b("GET job"), root("GET job"), root.info("stats")["evicted_keys"]) == ("v", "v", "0")
    assert listener.read()[2].startswith("a:k")
    replica.catch_up(server)
    assert replica.root("DEBUG DIGEST") == root("DEBUG DIGEST")
    root("CONFIG SET maxmemory-policy noeviction")
    assert "memory quota" in fill(a, 100, "SET more{n} {value}")[0]


@pytest.mark.parametrize("clock", ["lru", "lfu"])
def test_keys_in_use_stay(start, clock):
    server = start(f"maxmemory-policy volatile-{clock}", "lfu-log-factor 0")
    a = tenant(server, "a", "MAXKEYS", 1000, "POLICY", "allkeys-lru")
    fill(a, 1000, "SET k{n} v")
    time.sleep(1.2 if clock == "lru" else 0)
    hot = [f"k{n}" for n in range(0, 1000, 5)]
    a("MGET", *hot * 3)
    assert fill(a, 500, "SET new{n} v") == []
    assert a("DBSIZE") == 1000 and a("EXISTS", *hot) >= 195


@pytest.mark.parametrize("policy", ["volatile-lru", "volatile-random", "volatile-ttl"])
def test_a_volatile_policy_takes_only_keys_with_a_ttl(server, policy):
    a = tenant(server, "a", "MAXKEYS", 300, "POLICY", policy)
    fill(a, 200, "SET kept{n} v")
    assert fill(a, 400, "SET k{n} v EX 1{n:03}") == []
    assert policy != "volatile-ttl" or a("EXISTS", *(f"k{n}" for n in range(200))) < 10
    a.pipeline(f"PERSIST k{n}" for n in range(400))
    assert "key quota" in a.error("SET more v") and len(a("KEYS kept*")) == 200 and a("DBSIZE") == 300
    assert a.pipeline(["EXPIRE kept0 100", "SET more v", "EXISTS kept0"]) == [1, "OK", 0]


def test_a_write_that_could_never_fit_evicts_nothing(server):
    a = tenant(server, "a", "MAXMEMORY", "1mb", "MAXKEYS", 50, "POLICY", "allkeys-random")
    fill(a, 50)
    assert "memory quota" in a.error("SETRANGE k0 9000000 x")
    assert "key quota" in a.error("MSET", *range(200)) and a("DBSIZE") == 50


@pytest.mark.needs("callers")
def test_a_user_without_access_cannot_have_a_tenant_s_keys_evicted(server):
    a = tenant(server, "a", "MAXKEYS", 1, "POLICY", "allkeys-random")
    a("SET k v")
    for rules in "+@all ~outsider:*", "+@all %R~a:*", "+@all -set ~a:*":
        user = server.user("outsider", rules)
        assert "NOPERM" in user.error("NS.AS a SET other v")
        assert "NOPERM" in str(user.pipeline(["MULTI", "NS.AS a SET other v", "EXEC"]))
    assert a("KEYS *") == ["k"]


def test_no_key_goes_in_the_middle_of_a_script_or_transaction(server):
    a = tenant(server, "a", "MAXKEYS", 20, "POLICY", "allkeys-random")
    keys = [f"k{n}" for n in range(20)]
    fill(a, 20)
    script = "for i = 1, 5 do redis.call('SET', 'new'..i, 1) end return redis.call('EXISTS', unpack(ARGV))"
    assert a("EVAL", script, 0, *keys) == 20 and a("DBSIZE") == 20
    writes = [f"SET t{n} v" for n in range(10)]
    assert a.pipeline(["MULTI", *writes, "EXISTS t0 t1 t2 t3 t4", "EXEC"])[-1] == ["OK"] * 10 + [5]
    assert a("DBSIZE") == 20


def test_it_waits_out_a_pause_and_never_runs_on_a_replica(start, server, root):
    a, replica = tenant(server, "a", "MAXKEYS", 100, "POLICY", "allkeys-lru"), start()
    fill(a, 100)
    replica.follow(server)
    root("CLIENT PAUSE 10000 WRITE")
    a.send("SET new v")
    assert a.is_silent() and root("DBSIZE") == 100
    root("CLIENT UNPAUSE")
    assert a.read() == "OK" and a("DBSIZE") == 100
    root("NS.TENANT SET a MAXKEYS 10")
    wait_until(lambda: root("DBSIZE") == 10)
    replica.catch_up(server)
    assert (
        replica.root("DEBUG DIGEST") == root("DEBUG DIGEST")
        and replica.root.map("NS.USAGE a")["evicted"] == 0
    )


@pytest.mark.parametrize("quota", [("MAXKEYS", 1000), ("MAXMEMORY", "5mb")])
def test_expired_keys_count_against_no_quota(server, root, quota):
    a = tenant(server, "a", *quota)
    root("DEBUG SET-ACTIVE-EXPIRE 0")
    fill(a, 1000, "SET old{n} {value} PX 300")
    time.sleep(0.35)
    assert fill(a, 900) == []
    assert a.map("NS.USAGE")["expired"] > 900
