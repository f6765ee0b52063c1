"""KEYS, SCAN, DBSIZE, RANDOMKEY, FLUSHDB and FLUSHALL see the namespace alone."""

import time

import pytest

from harness import wait_until
from harness.ways import log_in, tenant


def test_a_neighbour_s_keys_are_not_listed(way, a):
    way.connect("b")("MSET t:2 x s x")
    assert (a("KEYS *"), a("RANDOMKEY"), a("DBSIZE"), a.scan_all()) == ([], None, 0, [])
    a("SET t:1 x")
    assert (a("KEYS t:*"), a("RANDOMKEY"), a("DBSIZE")) == (["t:1"], "t:1", 1)


def test_the_names_from_a_scan_can_be_used(a):
    a("SET k x")
    assert a.scan_all() == ["k"]
    assert a("DEL k") == 1


def test_scan_takes_the_native_options(a, root):
    a.pipeline([*(f"SET s{n} v" for n in range(300)), "RPUSH l v"])
    assert len(set(a.scan_all("COUNT", 7))) == 301
    assert a.scan_all("TYPE", "list") == ["l"]
    assert sorted(a.scan_all("match", "s1?", "COUNT", 1000)) == [f"s1{n}" for n in range(10)]
    assert len(a("SCAN 0")[1]) < 50
    for bad in ["SCAN x", "SCAN 0 COUNT 0", "SCAN 0 COUNT x", "SCAN 0 MATCH", "SCAN 0 NEW 1", "FLUSHDB NOW"]:
        assert a.error(bad) == root.error(bad)


def test_names_that_are_not_text_stay_apart(a):
    a("SET", b"\xef", 1), a("SET", b"\xee", 2)
    assert a("DBSIZE") == 2


def test_flushing_spares_the_neighbours(way, a, root):
    b = way.connect("b")
    root("SET k root"), b("SET k b")
    a.pipeline(["SET k 0", "SELECT 1", "SET k 1", "SELECT 2", "SET k 2"])
    assert a("FLUSHDB ASYNC") == "OK"
    assert a.pipeline(["DBSIZE", "SELECT 1", "DBSIZE", "FLUSHALL", "DBSIZE", "SELECT 0", "DBSIZE"])[::2] == [
        0,
        1,
        0,
        0,
    ]
    assert (b("GET k"), root("GET k")) == ("b", "root")


def test_a_star_in_a_user_s_name_is_no_glob(server):
    star, ab = server.user("a*"), server.user("ab")
    ab("NS.SET k 1")
    assert star("NS.KEYS *") == [] and star("NS.FLUSHDB") == "OK"
    assert ab("NS.GET k") == "1"


def test_in_transactions_and_scripts_they_run_in_one_piece(a, root):
    root("DEBUG POPULATE 50000")
    commands = ["MULTI", "SET k v", "KEYS *", "DBSIZE", "FLUSHDB", "DBSIZE", "EXEC"]
    assert a.pipeline(commands)[-1] == ["OK", ["k"], 1, "OK", 0]
    script = "local r = redis.call r('SET', 'k', 1) return {r('KEYS', '*'), r('FLUSHALL'), r('DBSIZE')}"
    assert a("EVAL", script, 0) == [["k"], "OK", 0]
    assert root("DBSIZE") == 50000


def scans(root):
    return int(root.info("commandstats").get("cmdstat_scan", "calls=0").split(",")[0][6:])


def test_a_small_namespace_among_many_keys_takes_no_scan(way, a, root):
    a.pipeline(f"SET k{n} v" for n in range(100))
    root.pipeline(["MULTI", "DEBUG POPULATE 100000", "EXEC"])
    names = {f"k{n}" for n in range(100)}
    assert set(a("KEYS *")) == set(a.scan_all()) == names and a("DBSIZE") == 100
    assert set(a.pipeline(["RANDOMKEY"] * 10_000)) == names
    assert a.map("NS.USAGE")["keys"] == 100
    assert a("EVAL", "return redis.call('FLUSHDB')", 0) == "OK" and root("DBSIZE") == 100_000
    assert scans(root) == 0


def test_tenants_come_and_go_without_a_scan_once_the_keyspace_has_been_seen(server, root):
    root.pipeline(["DEBUG POPULATE 100000", "SET t_1:k v", "SET shadow:old:k v EX 99"])
    server.create_tenant("first")
    assert root.error("NS.TENANT CREATE old").startswith("ERR keys under")
    assert root.map("NS.TENANT REGISTER x")["tenant_id"] == "t_2"
    wait_until(lambda: not root("NS.JOBS"))
    before = scans(root)
    tenant(server, "b")("SET k v")
    root.pipeline(["NS.TENANT DELETE b", "NS.LOADTEST PURGE"])
    assert tenant(server, "b")("KEYS *") == []
    assert scans(root) == before
    root("SET late:k v")
    assert root.error("NS.TENANT CREATE late").startswith("ERR keys under")


def test_namespaces_that_need_a_scan_share_one(server, root):
    root.pipeline(["DEBUG POPULATE 200000", *(f"SET u{n}:k v" for n in range(30))])
    users = [server.user(f"u{n}") for n in range(30)]
    for user in users:
        user.send("NS.KEYS *")
    assert [user.read() for user in users] == [["k"]] * 30
    assert scans(root) < 3 * 200_000 / 256


def test_a_listing_can_be_watched_and_ends_with_its_client(server, root):
    a = tenant(server, "a")
    root("DEBUG POPULATE 500000 a")
    a.send("KEYS *9999")
    job = wait_until(lambda: [job for job in root("NS.JOBS") if "keys" in job])[0]
    assert dict(zip(job[::2], job[1::2], strict=True))["total"] == 500_000
    assert len(a.read()) == 50
    a.send("KEYS *")
    a.close()
    wait_until(lambda: "keys" not in str(root("NS.JOBS")))


@pytest.mark.needs("callers")
def test_info_counts_ttls_and_never_waits_for_a_scan(start):
    server = start("ns.tenant-users carol")
    server.root("DEBUG POPULATE 500000")
    carol = server.user("carol")
    assert carol.info("keyspace") == {} and scans(server.root) < 500_000 / 256
    carol.pipeline(["SET k v", "SET soon v EX 100", "SET late v EX 300", "SET gone v PX 1", "KEYS *"])
    time.sleep(0.01)
    keys, expires, ttl = carol.info("keyspace")["db0"].split(",")[:3]
    assert (keys, expires) == ("keys=3", "expires=2") and 170_000 < int(
        ttl.removeprefix("avg_ttl=")
    ) <= 200_000


def test_keys_sees_a_transaction_whole_or_not_at_all(server, root):
    secret = server.create_tenant("a")
    a, a2 = log_in(server, secret), log_in(server, secret)
    root("DEBUG POPULATE 100000 a"), a("DBSIZE"), a.pipeline(f"SET todo:{n} 1" for n in range(200))
    for old, new in [("todo", "done"), ("done", "todo")] * 2:
        a2.pipeline(["MULTI", *(f"RENAME {old}:{n} {new}:{n}" for n in range(200))])
        a.send("KEYS *o*:*"), time.sleep(0.002), a2("EXEC")
        assert sorted(a.read()) in [sorted(f"{state}:{n}" for n in range(200)) for state in (old, new)]
