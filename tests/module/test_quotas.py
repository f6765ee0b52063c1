"""The limits of NS.TENANT SET."""

import itertools
import time

import pytest

from harness import HAS, Error, wait_until
from harness.ways import log_in, tenant

QUOTA = 8 << 20


def memory(root, prefix="a:"):
    return sum(root.pipeline(["MEMORY", "USAGE", key, "SAMPLES", 0] for key in root("KEYS", prefix + "*")))


def write_until_refused(client, commands):
    while True:
        if errors := [r for r in client.pipeline(itertools.islice(commands, 1000)) if isinstance(r, Error)]:
            return str(errors[0])


GROWTH = {
    "small strings": lambda n: f"SET k{n} {'x' * 30}",
    "large strings": lambda n: f"SET k{n} {'x' * 20_000}",
    "many at once": lambda n: "MSET " + " ".join(f"k{n}:{i} {'x' * 100}" for i in range(20)),
    "one list": lambda n: f"RPUSH l {'x' * 200}",
    "one sorted set": lambda n: f"ZADD z {n} member:{n:040}",
    "one stream": lambda n: f"XADD s * f {'x' * 200}",
    "many hashes": lambda n: f"HSET h{n % 5000} f{n} {'x' * 40}",
    "many sets": lambda n: f"SADD s{n % 300} member:{n}",
    "appends": lambda n: f"APPEND k{n % 4000} {'x' * 100}",
    "far bits": lambda n: f"SETBIT k{n} {800_000 + n} 1",
    "copies": lambda n: f"COPY k c{n}" if n else "SETRANGE k 200000 x",
    "scripts": lambda n: [
        "EVAL",
        "redis.call('DEL', 'tmp') redis.call('SET', ARGV[1], ARGV[2])",
        0,
        n,
        "x" * 900,
    ],
}


def in_transactions(write, first=None):
    """Fifty commands each, MULTI and EXEC included."""
    ends = {0: lambda n: "MULTI", 1: first or write, 49: lambda n: "EXEC"}
    return lambda n: ends.get(n % 50, write)(n)


def fill_hash(n):
    return f"HSET h{n // 50} f{n} {'x' * 12}"


if HAS.callers:
    GROWTH |= {
        "transactions of strings": in_transactions(GROWTH["small strings"]),
        "transactions that fill a hash": in_transactions(fill_hash),
        "transactions that fill a list anew": in_transactions(
            lambda n: f"RPUSH l{n // 150} {'x' * 100}", lambda n: f"DEL l{n // 150}"
        ),
        "transactions with a script": in_transactions(fill_hash, GROWTH["scripts"]),
        "transactions with a SELECT that fails": in_transactions(fill_hash, lambda n: "SELECT 99"),
    }


@pytest.mark.parametrize("growth", GROWTH)
def test_a_tenant_is_stopped_within_a_tenth_of_its_memory_quota(server, root, growth):
    a = tenant(server, "a", "MAXMEMORY", QUOTA)
    assert "memory quota" in write_until_refused(a, map(GROWTH[growth], itertools.count()))
    # The server's figure leaves out each key's place in its tables.
    assert memory(root) + 30 * root("DBSIZE") == pytest.approx(QUOTA, rel=0.1)
    assert a("FLUSHDB") == "OK" and a("SET k v") == "OK"


def test_one_huge_write_is_refused_and_changes_nothing(server, root):
    a = tenant(server, "a", "MAXMEMORY", "1mb")
    for write in "SETBIT k 4000000000 1", "SETRANGE k 9000000 x", "BITFIELD k SET u8 #9000000 1":
        assert a.error(write).startswith("OOM")
    assert root("DBSIZE") == 0 and a("SET k v") == "OK"


def test_a_tenant_under_its_quota_is_never_refused(server, root):
    a = tenant(server, "a", "MAXMEMORY", "2mb")
    writes = [f"SET k{n} {'x' * 900}" for n in range(1000)] + [f"HSET h f{n} {'x' * 900}" for n in range(200)]
    writes += [f"SET big {'x' * 300_000}", "SETBIT bits 800000 1", f"RPUSH q {'x' * 50_000}", "LPOP q"]
    assert not any(isinstance(reply, Error) for reply in a.pipeline(writes * 30))
    assert 0.7 < memory(root) / (2 << 20) < 0.95


@pytest.mark.parametrize("freeing", ["DEL l", "LTRIM l 0 10", "PEXPIRE l 50", "root"])
def test_reads_and_deletes_work_at_the_quota_and_free_room(server, root, freeing):
    a = tenant(server, "a", "MAXMEMORY", "1mb")
    write_until_refused(a, itertools.repeat(f"RPUSH l {'x' * 1000}"))
    assert a("LLEN l") > 900 and a.error("SET k v").startswith("OOM")
    root("LTRIM a:l 0 10") if freeing == "root" else a(freeing)
    wait_until(lambda: a.pipeline(["SET k v"]) == ["OK"], 10)


def test_a_quota_counts_what_was_there_before_it(server, root):
    a = tenant(server, "a")
    root("DEBUG POPULATE 20000 a 100")
    root("NS.TENANT SET a MAXMEMORY 1mb")
    assert a.error("SET k v").startswith("OOM")
    root("SAVE")
    server.restart()
    wait_until(lambda: "OOM" in str(server.root.pipeline(["NS.AS a SET k v"])))
    server.root("NS.TENANT SET a MAXMEMORY 0")
    assert server.root("NS.AS a SET k v") == "OK"


def test_a_script_or_transaction_is_let_in_or_refused_whole(server, root):
    a = tenant(server, "a", "MAXMEMORY", "1mb")
    script = ["EVAL", "for i = 1, 30 do redis.call('SETRANGE', ARGV[1]..i, 50000, 'x') end return 1", 0]
    assert a(*script, "first") == 1 and a("DBSIZE") == 30
    assert "OOM" in a.error(*script, "second") and a("DBSIZE") == 30
    replies = a.pipeline(["MULTI", "SET k v", "DEL first1", "EXEC"])
    assert "OOM" in str(replies) and a("DBSIZE") == 30
    assert a("EVAL", "return redis.call('DEL', KEYS[1])", 1, "first1") == 1


def test_the_key_quota_is_exact(way, a, root):
    if way.name == "ns":
        pytest.skip("limits are for registered tenants")
    root("NS.TENANT SET a MAXKEYS 100")
    assert a.pipeline(f"SET k{n} v" for n in range(98)).count("OK") == 98
    assert "key quota" in a.error("MSET x 1 y 2 z 3") and a("MSET x 1 x 2 y 3") == "OK"
    for write in [
        "SET z v",
        "HSET z f v",
        "COPY x z",
        "COPY x x DB 1",
        "EVAL \"return redis.call('INCR', 'z')\" 0",
    ]:
        assert "key quota" in a.error(write)
    assert a.pipeline(["INCR x", "RENAME x z", "DEL z", "SET w v", "DBSIZE"]) == [3, "OK", 1, "OK", 100]


@pytest.mark.needs("callers")
def test_transactions_cannot_pass_the_key_quota_together(server):
    secret = server.create_tenant("a", "MAXKEYS", 3)
    first, second = log_in(server, secret), log_in(server, secret)
    (
        first.pipeline(["MULTI", "SET a 1", "SET a 2", "SET b 1"]),
        second.pipeline(["MULTI", "SET c 1", "SET d 1"]),
    )
    assert first("EXEC") == ["OK"] * 3 and second.error("EXEC").startswith("EXECABORT")
    assert str(first.pipeline(["MULTI", "SET c 1", "SET d 1", "EXEC"])[-1]).startswith("EXECABORT")
    assert first("DBSIZE") == 2


@pytest.mark.needs("callers")
def test_a_transaction_under_a_quota_needs_no_relay(server, root):
    a = tenant(server, "a", "MAXMEMORY", "1mb", "MAXKEYS", 9)
    before = root.info("ns")["ns_commands_relayed"]
    assert a.pipeline(["MULTI", "HSET h f v", "EXPIRE h 9", "MSET k 1 l 2", "EXEC"])[-1] == [1, 1, "OK"]
    assert root.info("ns")["ns_commands_relayed"] == before


@pytest.mark.needs("callers")
def test_a_multi_that_the_server_rejects_begins_no_transaction(server):
    a = tenant(server, "a", "MAXKEYS", 1)
    a("SUBSCRIBE a:news")
    assert "only (P|S)SUBSCRIBE" in a.error("MULTI")
    a("UNSUBSCRIBE")
    assert a.pipeline(["SET k v", "DEL k", "SET l v"]) == ["OK", 1, "OK"]
    assert a.error("SET m v").startswith("OOM")


def test_the_shadow_has_the_same_limits_counted_apart(server, root):
    server.create_tenant("a", "MAXKEYS", 1, "MAX-TTL", 60)
    assert root("NS.AS a SET k v") == root("NS.SHADOW NS.AS a SET k v") == "OK"
    assert root.error("NS.SHADOW NS.AS a SET other v").startswith("OOM")
    assert root("TTL shadow:a:k") <= 60


def test_the_rate_has_a_burst_of_one_second(server, root):
    a, b = tenant(server, "a", "MAXRATE", 100), tenant(server, "b")
    started = time.monotonic()
    replies = a.pipeline(["GET k", "EVAL 'return' 0", "NS.INCR n"] * 300) + root.pipeline(
        ["NS.AS a GET k"] * 300
    )
    refusals = [str(reply) for reply in replies if isinstance(reply, Error)]
    assert 100 <= len(replies) - len(refusals) <= 101 + 100 * (time.monotonic() - started)
    assert all(refusal.startswith("ERR rate limit exceeded") for refusal in refusals)
    assert a("PING") == "PONG" and b("GET k") is None
    wait_until(lambda: a.pipeline(["GET k"]) == [None])


@pytest.mark.needs("callers")
def test_a_user_without_access_cannot_spend_a_tenant_s_rate(server):
    a = tenant(server, "a", "MAXRATE", 5)
    outsider = server.user("outsider", "+@all ~outsider:*")
    assert all(str(reply).startswith("NOPERM") for reply in outsider.pipeline(["NS.AS a GET k"] * 100))
    assert a.pipeline(["GET k"] * 5) == [None] * 5


def test_the_number_of_clients(server):
    secret = server.create_tenant("a", "MAXCLIENTS", 2)
    first, second = server.connect(secret), server.connect("a", secret)
    for login in ["AUTH", secret], ["HELLO", 3, "AUTH", "a", secret]:
        assert server.connect().error(*login).startswith("ERR max number of clients")
    assert not HAS.callers or first("AUTH", secret) == "OK"
    second.close()
    wait_until(lambda: server.connect().pipeline([["AUTH", secret]]) == ["OK"])


def test_a_default_ttl_goes_on_keys_written_without_one(server):
    a = tenant(server, "a", "DEFAULT-TTL", 100)
    a.pipeline(["SET s v", "HSET h f v", "MSET m v", "SET own v EX 5000", "SET kept v", "PERSIST kept"])
    assert [round(a("TTL", key), -1) for key in ("s", "h", "m", "own", "kept")] == [100, 100, 100, 5000, 0]


def test_a_maximum_ttl_cannot_be_lifted(server, root):
    a = tenant(server, "a")
    a("HSET old f v")
    root("NS.TENANT SET a MAX-TTL 1000 DEFAULT-TTL 100")
    a.pipeline(
        ["HSET old f w", "SET long v EX 5000", "SET p v EX 500", "PERSIST p", "INCR n", "EXPIRE n 9999"]
    )
    assert [round(a("TTL", key), -1) for key in ("old", "long", "p", "n")] == [100, 1000, 100, 1000]
