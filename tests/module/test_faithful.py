"""In a load test, an application behaves as it would in production."""

import itertools
import random
import time

import pytest

from harness import HAS, Error, wait_until
from harness.commands import ALL_KEYS, prepare, random_commands
from harness.compare import comparable
from harness.ways import log_in, run_login, shadow_login, tenant


@pytest.fixture
def s(server, root):
    root("CONFIG SET ns.shadow-readthrough *")
    return shadow_login(server)


@pytest.mark.needs("callers")
def test_the_application_takes_the_safety_ttl_for_none(server, root):
    s = shadow_login(server)
    questions = ["TTL k", "PTTL k", "EXPIRETIME k", "PERSIST k", "EXPIRE k 9 XX", "EXPIRE k 9 GT"]
    assert s.pipeline(["INCR k", *questions]) == [1, -1, -1, -1, 0, 0, 0]
    assert s.pipeline(["MULTI", "INCR n", "TTL n", "EXEC"])[-1] == [1, -1]
    assert root("NS.SHADOW EVAL \"redis.call('INCR', 'm') return redis.call('TTL', 'm')\" 0") == -1
    assert 7190 < s("NS.TTL k") <= 7200 and 7190 < root("NS.SHADOW TTL k") <= 7200
    assert s.pipeline(["EXPIRE k 1 NX", "INCR k", "EXPIRE k 9 NX", "TTL k", "PERSIST k", "TTL k"]) == [
        1,
        2,
        0,
        1,
        1,
        -1,
    ]


@pytest.mark.needs("callers")
def test_no_ttl_of_the_application_is_taken_for_the_safety_ttl(server):
    s, script = shadow_login(server), "redis.call('PEXPIRE', 'k', ARGV[1]) return redis.call('TTL', 'k')"
    for ms in range(100_000, 100_500):
        setters = [f"SET k v PX {ms}", f"PEXPIRE k {ms}", f"PSETEX k {ms} v", f"GETEX k PX {ms}"]
        setters.append(f"PEXPIREAT k {int(time.time()) * 1000 + ms}")
        replies = s.pipeline([*(c for setter in setters for c in (setter, "TTL k")), ["EVAL", script, 0, ms]])
        assert all(98 <= ttl <= 101 for ttl in [*replies[1::2], replies[-1]]), replies


def test_a_test_outlasts_its_safety_ttl(start):
    s, count, end = shadow_login(start("ns.shadow-ttl 2")), 0, time.monotonic() + 2.6
    while time.monotonic() < end:
        count += 1
        assert s("DECR n") == -count
        time.sleep(0.02)


def test_what_a_test_has_removed_stays_gone(s, root):
    root.pipeline(["RPUSH q a b", "MSET cart x old x brief x", "SADD set m"])
    assert [s("LPOP q") for _ in range(4)] == ["a", "b", None, None]
    s.pipeline(["DEL cart", "RENAME old new", "PEXPIRE brief 20", "SREM set m", "SET own v", "DEL own"])
    root("SET own later"), time.sleep(0.05)
    assert s("EXISTS q cart old brief set own") == 0 and s("GET new") == "x"
    assert all(0 < root("TTL", key) <= 7200 for key in root("KEYS shadow:*"))
    s("FLUSHDB"), root("SET fresh x")
    assert s("MGET new fresh") == [None, None]
    root("NS.LOADTEST PURGE")
    assert s("EXISTS q cart old brief set own fresh") == 7 and root("KEYS shadow:*") == []


def test_a_write_that_changes_nothing_or_replaces_copies_nothing(s, root):
    root.pipeline(["SET l x", "SADD set m", "RPUSH p a b", "RPUSH q a b"])
    assert s.pipeline(["SETNX l y", "SET l y NX", "SADD set m", "SREM set n"]) == [0, None, 0, 0]
    assert "WRONGTYPE" in s.error("INCR set") and root("KEYS shadow:*") == []
    root("DEL l")
    assert s("SETNX l y") == 1 and s("SET set v") == "OK" and root.map("NS.LOADTEST STATUS")["copies"] == 0
    assert s("BLPOP p q 1") == ["p", "a"] and root("EXISTS shadow:q") == 0


def test_keys_of_an_acl_user_that_is_no_tenant_show_through(server, s, root):
    root.pipeline(["SET cart:1 full", "SET carol:1 private", "ACL SETUSER cart", "ACL SETUSER carol"])
    root.pipeline(["CONFIG SET ns.tenant-users carol"])
    assert s("MGET cart:1 carol:1") == ["full", None if HAS.callers else "private"]


LARGE = {
    "ZADD k $n m$n": "ZINCRBY k 1 m1",
    "HSET k f$n $n": "HINCRBY k f1 1",
    "SADD k m$n": "SREM k m1",
    "RPUSH k $n": "LPOP k",
    "XADD k $n-1 f v": "XDEL k 1-1",
}


@pytest.mark.parametrize("fill", LARGE)
def test_a_large_key_is_copied_in_slices(server, s, root, fill):
    root.pipeline(fill.replace("$n", str(n)) for n in range(1, 20_001))
    write, before = LARGE[fill], root("DEBUG DIGEST-VALUE k")
    assert "too large" in s.error("EVAL", "return redis.call(unpack(ARGV))", 0, *write.split())
    assert "too large" in str(s.pipeline(["MULTI", write, "EXEC"]))
    other = server.connect()
    root("CONFIG RESETSTAT"), s.send(write), other.send("NS.SHADOW " + write)
    replies = [s.read(), other.read()]
    assert "cmdstat_copy" not in root.info("commandstats") and root("DEBUG DIGEST-VALUE k") == before
    assert root("KEYS shadow:*") == ["shadow:k"] and root("TTL shadow:k") > 7000
    assert sorted(root.pipeline([write, write])) == sorted(replies)
    root("PERSIST shadow:k")
    assert root("DEBUG DIGEST-VALUE k") == root("DEBUG DIGEST-VALUE shadow:k")


def test_deleting_a_large_key_copies_nothing(s, root):
    root("SADD", "k", *range(20_000))
    assert s.pipeline(["MULTI", "DEL k", "DEL k", "EXEC"])[-1] == [1, 0] and root("SCARD k") == 20_000
    assert root.map("NS.LOADTEST STATUS")["copies"] == 0


def test_a_write_that_changes_nothing_in_a_large_key_copies_nothing(s, root):
    root("SADD", "k", *range(20_000))
    before = root.info("persistence")["rdb_changes_since_last_save"]
    assert s.pipeline(["MULTI", "SADD k 1", "SREM k x", "PERSIST k", "EXEC"])[-1] == [0, 0, 0]
    assert root.info("persistence")["rdb_changes_since_last_save"] == before
    assert s.pipeline(["MULTI", "EXPIRE k 0", "EXISTS k", "EXEC"])[-1] == [1, 0]


def copying(root, client, command):
    """Returns when the copy for this command is under way."""
    before = root("DBSIZE")
    client.send(command)
    while root("DBSIZE") == before:
        pass


def fill_large(root, command):
    root.pipeline([command, "k", *range(n, n + 10_000)] for n in range(0, 200_000, 10_000))


def test_a_purge_meanwhile_leaves_no_part_of_a_copy(s, root):
    fill_large(root, "SADD")
    copying(root, s, "SADD k new"), root("NS.LOADTEST PURGE")
    assert s.read() == 1 and s("SCARD k") in (200_000, 200_001)


def test_no_copy_outlives_its_run(server, root):
    fill_large(root, "SADD")
    copying(root, run_login(server, "r", "READTHROUGH", "*"), "SADD k new"), root("NS.LOADTEST STOP r")
    time.sleep(1)
    assert root("KEYS *") == ["k"]


def test_a_queue_that_production_works_on_is_copied_as_it_was_at_one_moment(s, root):
    fill_large(root, "RPUSH")
    copying(root, s, "RPUSH k 200000")
    while s.is_silent(0):
        root("LPOP k")
    length = s.read()
    assert s("LRANGE k 0 -1") == [str(n) for n in range(200_001 - length, 200_001)]


def test_a_move_into_a_large_list_waits_for_its_element(s, root):
    root("RPUSH", "k", *range(6000))
    s.send("BLMOVE jobs k LEFT RIGHT 0")
    assert s.is_silent() and root("NS.SHADOW RPUSH jobs last") == 1
    assert s.read() == "last" and s("LLEN k") == 6001


def test_copies_count_against_the_key_quota(server):
    tenant(server, "a", "MAXKEYS", 3)("MSET k 1 l 1 m 1")
    s = run_login(server, "r", "TENANT", "a", "READTHROUGH", "*")
    assert s.pipeline(["SET new 1", "INCR k", "INCR l"]) == ["OK", 2, 2]
    assert "key quota" in s.error("INCR m") and s("DEL m") == 1


def test_a_flush_of_the_whole_server_s_run_hides_its_tenants_keys_too(server, root):
    tenant(server, "a")("SET k real")
    s = run_login(server, "r", "READTHROUGH", "*")
    assert root("NS.SHADOW RUN r NS.AS a GET k") == "real"
    s("FLUSHALL")
    assert root("NS.SHADOW RUN r NS.AS a GET k") is None


# Listings and the patterns of SORT see the test's own keys alone. The rest tell of a key's storage.
APART = ("KEYS", "DBSIZE", "RANDOMKEY", "WATCH", "PFDEBUG", "NOSUCHCOMMAND", "OBJECT")

CHECK = """local bad = {}
for db = 0, 1 do
    redis.call('SELECT', db)
    for _, key in ipairs(redis.call('KEYS', 'shadow:*')) do
        if redis.call('PTTL', key) == -1 then bad[#bad + 1] = key end
    end
end
return bad"""


def digest_of_production(root):
    digests = []
    for db in 1, 0:
        root("SELECT", db)
        keys = sorted(key for key in root("KEYS *") if not key.startswith("shadow:"))
        digests.append((keys, root("DEBUG", "DIGEST-VALUE", *keys)))
    return digests


@pytest.mark.needs("callers")
def test_a_run_with_read_through_replies_as_a_copy_of_production(start):
    server, replica = (start("appendonly yes", "hz 500") for _ in range(2))
    copy, rng = start("hz 500", module=False), random.Random(4)
    replica.follow(server), prepare(server.root)
    # Once filled alike, the two hold the same but for the moments at which TTLs were set.
    for command, _ in itertools.islice(random_commands(copy.root, 5), 2500):
        server.root.pipeline([command]), copy.root.pipeline([command])
    server.root("SELECT 0"), copy.root("SELECT 0")
    production = digest_of_production(server.root)
    password = server.root.map("NS.LOADTEST START r READTHROUGH * TTL 3000000000")["password"]
    usable = (
        (command, how)
        for command, how in random_commands(copy.root, 6)
        if command[0] not in APART and not (command[0].startswith("SORT") and "*" in "".join(command))
    )

    def compare(node, rounds):
        prepare(node.root)
        ours, theirs = log_in(node, password), copy.connect()
        for _ in range(rounds):
            batch = list(itertools.islice(usable, rng.choice([1, 1, 1, 3])))
            commands = [command for command, _ in batch]
            if rng.random() < 0.02:
                batch = [(["DEL", *rng.sample(ALL_KEYS, 2)], "")]
                commands = [batch[0][0]]
            if len(batch) > 1:
                commands = ["MULTI", *commands, "EXEC"]
            elif rng.random() < 0.2 and "BLOCK" not in commands[0]:
                commands = [["EVAL", "return redis.pcall(unpack(ARGV))", 0, *commands[0]]]
            got, expected = ours.pipeline(commands)[-1], theirs.pipeline(commands)[-1]
            if len(batch) == 1 or isinstance(expected, Error):
                got, expected = [got], [expected]
            for (command, how), our, their in zip(batch, got, expected, strict=False):
                # No server replicates a consumer that `XCLAIM` has made without claiming anything.
                if node is server or not {"CREATECONSUMER", "GROUPS", "CONSUMERS"} & set(command):
                    assert comparable(our, how) == comparable(their, how), (command, commands)
        assert node.root("EVAL_RO", CHECK, 0) == [] and digest_of_production(node.root) == production

    compare(server, 1200)
    replica.catch_up(server), replica.root("REPLICAOF NO ONE")
    compare(replica, 600)
    wait_until(lambda: replica.root.info("persistence")["aof_rewrite_in_progress"] == "0")
    replica.restart()
    compare(replica, 600)


def test_test_data_and_its_markers_expire_with_the_module_gone(start):
    server = start("appendonly yes")
    server.root("MSET k 1 l 2")
    run_login(server, "r", "TTL", 1, "READTHROUGH", "*").pipeline(["DEL k", "INCR l", "HSET h f v"])
    assert server.root("DBSIZE") == 5
    server.configure("appendonly yes", module=False)
    server.restart()
    wait_until(lambda: sorted(server.root("KEYS *")) == ["k", "l"])
