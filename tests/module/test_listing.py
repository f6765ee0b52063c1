"""KEYS, SCAN, DBSIZE, RANDOMKEY, FLUSHDB and FLUSHALL see the namespace alone."""

from harness import wait_until
from harness.ways import tenant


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


def test_a_small_tenant_among_a_million_keys(server, root):
    alice = server.user("alice")
    alice.pipeline(f"NS.SET k{n} v" for n in range(100))
    root("DEBUG POPULATE 1000000")
    cursor, calls, names = "0", 0, set()
    while calls == 0 or cursor != "0":
        cursor, page = alice("NS.SCAN", cursor)
        calls, names = calls + 1, names | set(page)
    assert len(names) == 100 and calls <= 1000

    # Others are served meanwhile, and can watch the job.
    alice.send("NS.KEYS *")
    [job] = wait_until(lambda: root("NS.JOBS"))
    assert dict(zip(job[::2], job[1::2], strict=True)).items() >= {"type": "keys", "total": 1000100}.items()
    assert set(alice.read()) == names
    assert alice("NS.RANDOMKEY") in names

    # A listing ends with its client.
    alice.send("NS.DBSIZE")
    wait_until(lambda: root("NS.JOBS"))
    alice.close()
    wait_until(lambda: not root("NS.JOBS"))


def test_a_flush_waits_out_a_pause_and_follows_a_swap(server, root):
    a = tenant(server, "a")
    root("DEBUG POPULATE 200000 a")
    a.send("FLUSHALL")
    wait_until(lambda: root("DBSIZE") < 200000)
    root.pipeline(["SWAPDB 0 1", "CLIENT PAUSE 300 WRITE"])
    assert a.read() == "OK"
    assert root.info("keyspace") == {}


def test_a_flush_breaks_a_watch(server, root):
    root("NS.SET k v")
    watcher = server.connect()
    watcher("WATCH default:k")
    root("NS.FLUSHDB")
    assert watcher.pipeline(["MULTI", "PING", "EXEC"])[-1] is None
