"""A client-side cache learns of every way in which a key can change, and of no neighbour's key."""

import random

import pytest

from harness import wait_until
from harness.frames import heard
from harness.ways import shadow_login

pytestmark = pytest.mark.needs("callers")

K, EVERYTHING = ["invalidate", ["k"]], ["invalidate", None]


def tracking(client, options=""):
    client("HELLO 3"), client(f"CLIENT TRACKING ON {options}")
    return client


@pytest.fixture
def connect(server):
    secrets = {name: server.create_tenant(name) for name in "ab"}
    return lambda name: server.connect(name, secrets[name])


@pytest.fixture
def cache(connect):
    """It has read k."""
    connect("a")("SET k v")
    client = tracking(connect("a"))
    assert client("GET k") == "v"
    return client


def test_every_way_for_a_key_to_change_invalidates_it(cache, connect, root):
    a = connect("a")
    for client, command, expected in [
        (a, "PEXPIRE k 100000", [K]),
        (root, "NS.AS a APPEND k x", [K]),
        (root, "DEL a:k", [K]),
        (root, "SET k production", []),
        (connect("b"), "FLUSHALL", []),
        (root, "NS.SHADOW NS.AS a SET k v", []),
        (a, "FLUSHDB", [EVERYTHING]),
        (root, "SWAPDB 0 1", [EVERYTHING]),
        (root, "FLUSHALL", [EVERYTHING]),
    ]:
        heard(cache, "SET k v", "GET k")
        client(command)
        assert heard(cache) == expected, command


def test_expiry_and_eviction_invalidate(cache, root):
    heard(cache, "SET k v PX 50", "GET k")
    assert cache.read() == K
    heard(cache, "SET k v", "GET k")
    root("CONFIG SET maxmemory-policy allkeys-random maxmemory 1")
    assert cache.read() == K


def test_an_eviction_for_the_client_s_own_write_reaches_it(cache, root):
    heard(cache, "EXPIRE k 100", "GET k")
    root("NS.TENANT SET a MAXKEYS 1 POLICY volatile-lru")
    assert sorted(heard(cache, "SET other v"), key=str) == ["OK", K]


def test_a_write_on_the_primary_invalidates_on_the_replica(start, server):
    secret, replica = server.create_tenant("a"), start()
    replica.follow(server)
    wait_until(lambda: "a" in replica.root("ACL USERS"))
    cache, writer = tracking(replica.connect("a", secret)), server.connect("a", secret)
    for command in "SET k v", "FLUSHDB":
        cache("GET k")
        writer(command)
        assert cache.read() in (K, EVERYTHING)


def test_a_read_that_runs_later_than_it_was_sent_is_tracked(cache, connect, root):
    writer = connect("a")
    heard(cache, "DEL k")
    cache("MULTI"), cache("GET k")
    writer("SET k 1"), writer("FLUSHDB"), writer("SET k 2")
    assert ["2"] in heard(cache, "EXEC")
    writer("SET k 3")
    assert heard(cache) == [K]

    root("CLIENT PAUSE 200 ALL")
    writer.send("SET k 4"), cache.send("GET k")
    assert writer.read() == "OK"
    frames = heard(cache)
    writer("SET k 5")
    assert heard(cache) == [K] or frames == ["3", K]


def test_noloop_keeps_a_key_that_a_transaction_writes_and_then_reads(connect):
    cache = tracking(connect("a"), "NOLOOP")
    assert heard(cache, "MULTI", "SET k v", "GET k", "EXEC")[-1] == ["OK", "v"]
    connect("a")("SET k w")
    assert heard(cache) == [K]


def test_tracking_follows_the_transaction_that_switches_it(cache, connect):
    heard(cache, "MULTI", "CLIENT TRACKING OFF", "DISCARD")
    connect("a")("SET k w")
    assert heard(cache) == [K]
    cache("CLIENT TRACKING OFF")
    assert heard(cache, "MULTI", "CLIENT TRACKING ON", "GET k", "EXEC")[-2:] == [["OK", "w"], EVERYTHING]


@pytest.mark.needs("vadd")
def test_another_module_s_write_without_an_event_invalidates(connect, root):
    root("CONFIG SET ns.module-commands v*")
    a = connect("a")
    a("VADD k VALUES 2 1 1 x"), a("VADD k VALUES 2 1 2 y")
    cache = tracking(connect("a"))
    for client, command in (a, "VREM k x"), (root, "VREM a:k y"):
        cache("VCARD k")
        client(command)
        assert heard(cache) == [K]


def test_redirect_takes_only_the_namespace_s_own_connections(connect, root):
    cache, target = connect("a"), connect("a")
    cache("HELLO 3")
    for other in connect("b"), root:
        refusal = cache.error(f"CLIENT TRACKING ON REDIRECT {other('CLIENT ID')}")
        assert refusal == "ERR The client ID you want redirect to does not exist"
    target_id = target("CLIENT ID")
    cache(f"CLIENT TRACKING ON REDIRECT {target_id}")
    target.close()
    wait_until(lambda: not root(f"CLIENT LIST ID {target_id}"))
    assert heard(cache, "GET k", "SET k v")[-1] == ["tracking-redir-broken", target_id]
    assert "broken_redirect" in cache("CLIENT TRACKINGINFO")["flags"]


def test_a_full_table_invalidates_its_oldest_keys(cache, connect, root):
    neighbour = tracking(connect("b"))
    neighbour("GET k")
    root("CONFIG SET tracking-table-max-keys 10")
    frames = heard(cache, *(f"GET {number}" for number in range(100)))
    assert [frame for frame in frames if frame][:2] == [K, ["invalidate", ["0"]]]
    wait_until(lambda: root.info("ns")["ns_tracking_total_keys"] == "11")
    root("CONFIG SET tracking-table-max-keys 0")
    before = int(root.info("memory")["used_memory"])
    for number in range(60):
        heard(cache, ["EXISTS", str(number) + "x" * (1 << 20)])
    wait_until(lambda: heard(cache) == [] and int(root.info("memory")["used_memory"]) - before < 50 << 20)
    assert heard(neighbour) == []


def test_broadcasts_need_and_end_with_the_right_to_all_keys(server, connect, root):
    assert "BCAST needs permission" in server.user("narrow", "+@all ~a:x*").error(
        "NS.AS a CLIENT TRACKING ON BCAST"
    )
    assert "can track 1000 prefixes" in connect("a").error(
        "CLIENT", "TRACKING", "ON", "BCAST", *["PREFIX", "p"] * 1001
    )
    backend = server.user("backend")
    backend("HELLO 3"), backend("NS.AS a CLIENT TRACKING ON BCAST")
    connect("a")("SET k v")
    assert backend.read() == K
    root("ACL SETUSER backend resetkeys")
    connect("a")("SET k v")
    assert backend.file.read() == b""


def test_a_tenant_s_acl_lacks_the_native_command(connect, root):
    assert "no permissions" in root("ACL DRYRUN a CLIENT TRACKING ON BCAST")


def test_reset_ends_tracking(cache, connect):
    cache("RESET"), cache("HELLO 3")
    connect("a")("SET k w")
    assert heard(cache) == []


def test_a_production_key_that_shows_through_invalidates(server, root):
    root("CONFIG SET ns.shadow-readthrough k*")
    login = root.map("NS.LOADTEST LOGIN")
    cache = tracking(server.connect(login["username"], login["password"]))
    broadcasts = tracking(server.connect(login["username"], login["password"]), "BCAST")
    cache("MGET k hidden")
    root("MSET k v hidden v")
    assert (heard(cache), heard(broadcasts)) == ([K], [K])


def test_a_purge_invalidates_the_shadow(server, root):
    cache = tracking(shadow_login(server))
    heard(cache, "SET k v", "GET k")
    root("NS.LOADTEST PURGE")
    assert heard(cache) == [EVERYTHING]


@pytest.mark.needs("io_threads")
def test_invalidations_arrive_with_io_threads(start):
    server = start("io-threads 3")
    secret = server.create_tenant("a")
    direct, target, redirected, writer = (server.connect("a", secret) for _ in range(4))
    target("HELLO 3")
    tracking(direct), tracking(redirected, f"REDIRECT {target('CLIENT ID')}")
    for _ in range(100):
        direct("GET k"), redirected("GET k"), writer("SET k v")
        assert (direct.read(), target.read()) == (K, K)


def test_a_blocked_client_is_told_of_the_key_that_it_pops(connect):
    cache, writer = tracking(connect("a")), connect("a")
    cache("LLEN k"), cache.send("BLMOVE source k LEFT LEFT 0")
    wait_until(lambda: "flags=b" in writer("CLIENT LIST"))
    assert heard(writer, "RPUSH source v") == [1]
    assert sorted(heard(cache), key=str) == [K, "v"]


def test_invalidations_beside_a_slow_script_reach_their_own_client(server, connect, root):
    cache, other = tracking(connect("a")), server.connect()
    root("CONFIG SET tracking-table-max-keys 1 busy-reply-threshold 10")
    cache("MGET k l m")
    other.send("EVAL", "while true do end", 0)
    wait_until(lambda: "BUSY" in str(root.pipeline(["PING"])))
    cache.send("GET n")
    while "BUSY" not in str(cache.read()):
        pass
    root("SCRIPT KILL")
    assert ["Script killed" in str(frame) for frame in heard(other)] == [True]


@pytest.mark.parametrize("options", ["", "NOLOOP", "BCAST NOLOOP"])
def test_a_cache_that_heeds_its_invalidations_is_never_stale(connect, root, options):
    root("NS.TENANT SET a MAXKEYS 6 POLICY allkeys-random")
    root("CONFIG SET tracking-table-max-keys 5")
    client, writer, rng, cached = tracking(connect("a"), options), connect("a"), random.Random(options), {}
    keys, hits = [f"k{number}" for number in range(9)], 0

    def replies(*commands):
        """Yields each reply, having dropped what the frames before it invalidate."""
        for frame in heard(client, *commands):
            if not (isinstance(frame, list) and frame[:1] == ["invalidate"]):
                yield frame
                continue
            for key in frame[1] or list(cached):
                cached.pop(key, None)

    for step in range(600):
        key, other = rng.sample(keys, 2)
        write = rng.choice([f"SET {other} {step}", f"SET {key} {step}", f"DEL {other}", f"SETNX {other} x"])
        if rng.random() < 0.35:
            writer.pipeline([rng.choice([write, write, write, f"RENAME {key} {other}", "FLUSHDB"])])
        else:
            script = "redis.call(unpack(ARGV)) return {redis.call('GET', KEYS[1])}"
            batch = rng.choice([
                [f"MGET {key}"], [f"MGET {key}"], [write, f"MGET {key}"],
                ["MULTI", write, f"GET {key}", "EXEC"], [["EVAL", script, 1, key, *write.split()]],
            ])  # fmt: skip
            if batch != [f"MGET {key}"]:
                cached.pop(write.split()[1], None)
            for number, reply in enumerate(replies(*batch), 1):
                if number == len(batch) and isinstance(reply, list):
                    cached[key] = reply[-1]
        actual = dict(zip(keys, writer("MGET", *keys), strict=True))
        assert list(replies()) == []
        assert cached.items() <= actual.items(), step
        hits += len(cached)
    assert hits > 600
