"""Test data never overwrites real data, and never outlives the test."""

import itertools
import random
import time

import pytest

from harness import HAS, wait_until
from harness.commands import ALL_KEYS, random_commands, snapshot
from harness.ways import log_in, shadow_login, tenant

CAP = 600

# The shadow keys that lack a TTL or exceed the cap, in both databases.
OFFENDERS = """local bad = {}
for db = 0, 1 do
    redis.call('SELECT', db)
    for _, key in ipairs(redis.call('KEYS', 'shadow:*')) do
        local ttl = redis.call('PTTL', key)
        if ttl == -1 or ttl > ARGV[1] * 1000 then bad[#bad + 1] = key end
    end
end
return bad"""


@pytest.fixture
def s(server):
    return shadow_login(server)


@pytest.mark.parametrize("read_through", ["", "*"])
def test_no_command_leaves_a_shadow_key_without_its_ttl_or_changes_production(start, read_through):
    server = start(
        "appendonly yes", "hz 500", f"ns.shadow-ttl {CAP}", f'ns.shadow-readthrough "{read_through}"'
    )
    root, replica, rng = server.root, start(), random.Random(2)
    replica.follow(server)
    for command, _ in itertools.islice(random_commands(root, 1), 1500):
        root.pipeline([command])
    root("SELECT 0")
    production = snapshot(root)
    s, commands = shadow_login(server), random_commands(root, 2)
    for command, _ in itertools.islice(commands, 5000):
        steps = rng.choice(
            [
                [command],
                [command],
                ["MULTI", command, next(commands)[0], "EXEC"],
                [["EVAL", "redis.pcall(unpack(ARGV)) return redis.pcall(unpack(ARGV))", 0, *command]],
                [["DEL", *rng.sample(ALL_KEYS, 3)], command],
            ]
        )
        assert "no TTL" not in str(s.pipeline(steps)), steps
        assert root("EVAL_RO", OFFENDERS, 0, CAP) == [], steps
    assert {key: value for key, value in snapshot(root).items() if "shadow:" not in key[1]} == production
    assert root.map("NS.LOADTEST STATUS")["keys"] == len(snapshot(root, "shadow:")) > 10

    replica.catch_up(server)
    server.restart()
    for node in server, replica:
        assert node.root("EVAL_RO", OFFENDERS, 0, CAP) == []
    assert snapshot(replica.root) == snapshot(server.root)


@pytest.mark.parametrize("before", ["SET k old", "SET k old EX 7000", "SET k old EX 10"])
def test_a_set_leaves_nearly_the_whole_cap(s, before):
    s(before)
    assert s("SET k new GET") == "old" and s("GET k") == "new"
    assert 7190 < s("NS.TTL k") <= 7200


def test_each_kind_of_key_gets_two_hours(s, root):
    s.pipeline(["HSET h f v", "INCR n", "RPUSH l v", "ZADD z 1 m", "SET s v", "PERSIST s"])
    assert all(7100 < s("NS.TTL", key) <= 7200 for key in "hnlzs")


def test_a_shorter_ttl_is_kept_and_a_longer_one_is_cut(s):
    s.pipeline(["HSET h f v", "EXPIRE h 100", "HSET h g w", "SET short v EX 50", "SET long v EX 999999"])
    assert s("TTL h") <= 100 and s("TTL short") <= 50 and 7100 < s("TTL long") <= 7200
    far = int(time.time()) + 999_999
    for longer in (
        "EXPIRE short 999999",
        "PEXPIRE short 999999000",
        f"EXPIREAT short {far}",
        f"PEXPIREAT short {far}000",
    ):
        assert s("EXPIRE short 50") == s(longer) == 1
        assert 7100 < s("TTL short") <= 7200


def test_a_move_gives_its_new_key_a_ttl(s):
    s.pipeline(["RPUSH l 1 2", "SADD s x", "LMOVE l m LEFT LEFT", "RPOPLPUSH l l", "SMOVE s t x"])
    assert all(7100 < s("NS.TTL", key) <= 7200 for key in "lmt")


def test_a_lowered_cap_applies_at_the_next_write(s, root):
    s("HSET h f v"), root("CONFIG SET ns.shadow-ttl 60"), s("HSET h f w")
    assert s("TTL h") <= 60


def test_a_rate_limiter_s_window_still_closes(s):
    assert s.pipeline(["INCR hits", "EXPIRE hits 10 NX", "TTL hits"])[1:] == [1, 10]


def test_a_move_that_is_woken_later_gets_the_ttl(server, s, root):
    s.send("BLMOVE from to LEFT LEFT 0")
    wait_until(lambda: root.info("clients")["blocked_clients"] == "1")
    root("NS.SHADOW RPUSH from x")
    assert s.read() == "x" and root("TTL shadow:to") > 0


def test_a_key_that_goes_while_the_write_is_paused_gets_its_ttl_again(s, root):
    s("SET n 1 PX 100")
    root("CLIENT PAUSE 300 WRITE")
    assert s("INCR n") == 1 and root("TTL shadow:n") > 7000


def test_keys_that_expire_or_are_evicted_under_the_writes_keep_getting_a_ttl(start):
    server = start("maxmemory 6mb", "maxmemory-policy allkeys-random", "ns.shadow-watermark 0")
    s = shadow_login(server)
    s.pipeline(
        c
        for n in range(20_000)
        for c in (f"PEXPIRE n{n % 3} 1", f"INCR n{n % 3}", f"APPEND b{n % 900} {'x' * 900}")
    )
    assert int(server.root.info("stats")["evicted_keys"]) > 0
    assert server.root("EVAL_RO", OFFENDERS, 0, 7200) == []


def test_a_foreign_key_is_never_written_or_purged(server, s, root):
    s("SET k v"), root("SET shadow:device:1 real")
    assert root("TTL shadow:device:1") == -1
    for write in [
        "SET device:1 x",
        "DEL device:1",
        "EXPIRE device:1 1",
        "RENAME k device:1",
        "APPEND device:1 x",
    ]:
        assert "has no TTL" in s.error(write)
        assert "has no TTL" in str(s.pipeline(["MULTI", write, "EXEC"]))
        assert "has no TTL" in s.error("EVAL", "return redis.call(unpack(ARGV))", 0, *write.split())
    assert "ns.shadow-prefix" in root.error("NS.LOADTEST LOGIN")
    assert root.map("NS.LOADTEST PURGE") == {"deleted": 1, "skipped": 1}
    s("FLUSHALL")
    assert root("GET shadow:device:1") == "real"


def test_an_ordinary_write_after_a_shadow_write_to_the_same_name_gets_no_ttl(root):
    root.pipeline(["NS.SHADOW INCR n", "DEL shadow:n", "INCR shadow:n"])
    root.pipeline(["MULTI", "NS.SHADOW INCR m", "INCR shadow:other", "EXEC"])
    assert [root("TTL", f"shadow:{key}") > 0 for key in ("n", "m", "other")] == [False, True, False]


def test_credentials_alone_put_an_application_in_the_shadow(server, root):
    login = root.map("NS.LOADTEST LOGIN")
    assert login["username"] == "shadow" and root("NS.TENANT", "RESOLVE", login["password"]) is None
    server.restart(kill=True)
    for credentials in login.values(), [login["password"]]:
        log_in(server, *credentials)("INCR n")
    assert server.root("KEYS *") == ["shadow:n"]
    if not HAS.callers:
        assert server.connect(*login.values()).error("SET shadow:k v").startswith("NOPERM")

    connection = server.connect(*login.values())
    renewed = shadow_login(server)
    assert connection.is_closed() and server.connect().error("AUTH", *login.values()).startswith("WRONGPASS")
    assert server.root("NS.LOADTEST LOGOUT") == "OK" and renewed.is_closed()
    assert "no tenant" in server.root.error("NS.LOADTEST LOGIN nobody")


def test_pause_stops_shadow_writes_alone_and_lasts(server, s, root):
    s("SET k v")
    root("NS.LOADTEST PAUSE")
    for write in ["SET k w", "HSET h f v", "DEL k", "FLUSHDB", "EVAL \"return redis.call('INCR', 'n')\" 0"]:
        assert "NS.LOADTEST RESUME" in s.error(write)
    assert s("GET k") == "v" and root("NS.SET k real") == "OK"
    server.restart()
    assert server.root.map("NS.LOADTEST STATUS")["state"] == "paused"
    server.root("NS.LOADTEST RESUME")
    assert server.root("NS.SHADOW SET k w") == "OK"


def test_purge_takes_one_tenant_or_all_in_every_database(server, root):
    server.create_tenant("a")
    root.pipeline(
        ["SET k real", "NS.SHADOW SET k v", "NS.SHADOW NS.AS a SET k v", "SELECT 7", "NS.SHADOW SET k v"]
    )
    assert root.map("NS.LOADTEST PURGE dryrun") == {"deleted": 3, "skipped": 0}
    assert root.map("NS.LOADTEST PURGE TENANT a") == {"deleted": 1, "skipped": 0}
    assert root("NS.LOADTEST PURGE ASYNC") == "OK"
    wait_until(
        lambda: root.info("keyspace").keys() == {"db0"} and root.map("NS.LOADTEST STATUS")["keys"] == 0
    )
    assert server.connect()("KEYS *") == ["k"]


@pytest.mark.parametrize("trouble", ["pause", "failover"])
def test_purge_survives_trouble_in_the_middle(start, server, root, trouble):
    replica, admin = start(), server.connect()
    root("NS.SHADOW", "EVAL", "for i = 1, 150000 do redis.call('SET', i, 1) end", 0)
    replica.follow(server)
    admin.send("NS.LOADTEST PURGE")
    wait_until(lambda: "purge" in str(root("NS.JOBS")))
    if trouble == "pause":
        left = root.pipeline(["CLIENT PAUSE 10000 WRITE", "DBSIZE"])[1]
        time.sleep(0.2)
        assert root("DBSIZE") == left > 0
        root("CLIENT UNPAUSE")
        assert admin.read() == ["deleted", 150000, "skipped", 0]
        replica.catch_up(server)
    else:
        root("FAILOVER")
        wait_until(lambda: replica.root("ROLE")[0] == "master" and "purge" not in str(root("NS.JOBS")))
        assert replica.root.map("NS.LOADTEST PURGE")["deleted"] > 0
        server.catch_up(replica)
    assert root("DBSIZE") == replica.root("DBSIZE") == 0


def test_read_through_shows_production_until_a_write_copies_it(server, s, root):
    root.pipeline(["SET stock:1 100", "SADD stock:tags a b", "XADD stock:log 1-1 f v", "SET secret x"])
    root("CONFIG SET ns.shadow-readthrough stock:*")
    assert s("MGET stock:1 secret") == ["100", None] and root("KEYS shadow:*") == []
    assert s("XREAD STREAMS stock:log 0")[0][0] == "stock:log"
    assert s("SUNIONSTORE mine stock:tags") == 2
    assert s("DECRBY stock:1 1") == 99 and s("EVAL", "return redis.call('DECR', 'stock:1')", 0) == 98
    assert root("GET stock:1") == "100" and root("TTL shadow:stock:1") > 0
    s("DEL stock:1")
    assert s("GET stock:1") is None
    root("NS.LOADTEST PURGE")
    assert s("GET stock:1") == "100"


def test_read_through_reaches_no_other_tenant_and_grants_nothing(server, s, root):
    tenant(server, "a")("SET k a"), tenant(server, "b")("SET k b"), root("SET k root")
    root("CONFIG SET ns.shadow-readthrough *")
    assert s("MGET k a:k") == ["root", None]
    assert shadow_login(server, "a")("MGET k b:k a:k") == ["a", None, None]
    tester = server.user("tester", "+@all ~shadow:*")
    assert tester.error("NS.SHADOW GET k").startswith("NOPERM")
    assert tester.error("NS.SHADOW APPEND k x").startswith("NOPERM")
