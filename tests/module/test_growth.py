"""Whatever the command, a quota holds and a load test costs production nothing, by `used_memory`."""

import itertools
import random

import pytest

from harness import Error, wait_until
from harness.commands import ALL_KEYS, random_commands
from harness.ways import log_in, shadow_login, tenant

QUOTA = 10 << 20
KB = "x" * 1000


def used(server):
    """Without the buffers of connections, and what is waiting to be freed."""
    wait_until(lambda: server.root.info("memory")["lazyfree_pending_objects"] == "0")
    clients = sum(int(f[8:]) for f in server.root("CLIENT LIST").split() if f.startswith("tot-mem="))
    return int(server.root.info("memory")["used_memory"]) - clients


def stream(entries):
    return ["EVAL", f"for i = 1, {entries} do redis.call('XADD', 's', '*', 'f', 'v') end", 0]


def transaction(commands):
    return ["MULTI", *commands, "EXEC"]


def script(*calls):
    return ["EVAL", " ".join(f"redis.call({call})" for call in calls), 0]


# Each would take 40 MB or more.
SURPRISES = {
    "pending entries": lambda: [
        stream(4000),
        *(f"XGROUP CREATE s g{n} 0" for n in range(150)),
        *(f"XREADGROUP GROUP g{n} c STREAMS s >" for n in range(150)),
    ],
    "consumers": lambda: [
        "XGROUP CREATE s g $ MKSTREAM",
        *(f"XREADGROUP GROUP g {n}{KB * 20} STREAMS s 0" for n in range(2000)),
    ],
    "names of groups": lambda: (f"XGROUP CREATE s {n}{KB * 20} $ MKSTREAM" for n in range(2000)),
    "long names": lambda: [
        *(f"SET k{n} v" for n in range(400)),
        *(f"RENAME k{n} {n}{KB * 100}" for n in range(400)),
    ],
    "copies in a transaction": lambda: transaction(
        ["SETRANGE k 500000 x", *(f"COPY k c{n}" for n in range(90))]
    ),
    "sort": lambda: [
        "SETRANGE big 100000 x",
        "RPUSH l" + " big" * 10,
        *(f"SORT l BY nosort GET * STORE r{n}" for n in range(50)),
    ],
    "a script's second write": lambda: [script("'SET', 'k', 1", "'SETBIT', 'bits', 500000000, 1")],
    "scripts": lambda: (["EVAL", f"return {n} --{KB * 20}", 0] for n in range(2000)),
    "loaded scripts": lambda: (["SCRIPT", "LOAD", f"return {n} --{KB * 20}"] for n in range(2000)),
    "streams of one entry": lambda: (f"XADD s{n} * f v" for n in range(10_000)),
    "the same in a transaction": lambda: transaction(f"XADD s{n} * f v" for n in range(10_000)),
    "far indexes": lambda: (f"ARMSET a {n * 10_000_000} v" for n in range(3000)),
    "large fields among small ones": lambda: [
        *("HSET h " + " ".join(f"{n}:{i} v" for i in range(100)) for n in range(80)),
        *(f"HSET h {n % 80}:{n // 80} {KB * 200}" for n in range(200)),
    ],
}
NEEDS = {"far indexes": "armset", "loaded scripts": "callers"}
SURPRISE_CASES = [pytest.param(name, marks=pytest.mark.needs(NEEDS.get(name, "get"))) for name in SURPRISES]


def send(client, commands):
    """A few at a time, so that the replies take no memory to speak of."""
    commands, replies = iter(commands), []
    while chunk := list(itertools.islice(commands, 10)):
        replies += [str(reply)[-200:] for reply in client.pipeline(chunk) if "OOM" in str(reply)[-200:]]
    return replies


@pytest.mark.parametrize("surprise", SURPRISE_CASES)
def test_a_quota_holds(start, surprise):
    server = start("latency-tracking no", "slowlog-max-len 0")
    a = tenant(server, "a", "MAXMEMORY", QUOTA)
    before = used(server)
    send(a, SURPRISES[surprise]())
    a.close()
    wait_until(lambda: server.root.info("clients")["connected_clients"] == "1")
    taken = used(server) - before
    assert taken < QUOTA * 1.25
    assert taken > QUOTA * 0.7 or surprise == "a script's second write"


@pytest.mark.parametrize("surprise", SURPRISE_CASES)
def test_a_load_test_evicts_nothing(start, surprise):
    server = start("maxmemory 24mb", "maxmemory-policy allkeys-lru")
    server.root("DEBUG POPULATE 1000 real 10000")
    send(shadow_login(server), SURPRISES[surprise]())
    assert server.root("SET real:0 v") == "OK" and server.root.info("stats")["evicted_keys"] == "0"


def test_a_write_that_fits_is_not_refused(server):
    a = tenant(server, "a", "MAXMEMORY", "2mb")
    a.pipeline(f"ZADD z {n} {n}{KB}" for n in range(1100))
    assert a.pipeline(["ZRANGESTORE top z 0 9", "ZINTERSTORE few 2 z top", "DEL z"]) == [10, 10, 1]
    build = [f"HSET h {n} {KB}" for n in range(1200)]
    a.pipeline(build)
    for _ in range(3):
        assert a.pipeline(transaction(["DEL h", *build]))[-1] == [1] * 1201
    assert "OOM" in str(a.pipeline(transaction(["DEL h", *build, *(f"SET k{n} {KB}" for n in range(2500))])))


def test_a_write_that_leaves_the_tenant_no_larger_is_allowed_at_the_quota(server, root):
    a = tenant(server, "a")
    a.pipeline(
        [f"SET s {KB * 10}", "SET n 5", "HSET h f value n 1", "ZADD z 1 m", "SADD t m", "RPUSH l one two"]
    )
    a("SETRANGE ballast 2000000 x")
    root("NS.TENANT SET a MAXMEMORY 1mb")
    allowed = ["SET s x", "SET s y EX 100", "MSET s z n 6", "SETBIT s 1 1", "INCR n", "HSET h f other"]
    allowed += [
        "HINCRBY h n 1",
        "ZADD z GT 2 m",
        "ZINCRBY z 1 m",
        "SADD t m",
        "LSET l 0 1",
        "LMOVE l l LEFT RIGHT",
    ]
    allowed += ["RENAME s u", "EXPIRE u 99", "LPOP l", "HDEL h n"]
    assert [reply for reply in a.pipeline(allowed) if isinstance(reply, Error)] == []
    for write in "SET u longer", "SET new 1", "INCR new", "HSET h g v", "ZADD z 1 new", "RENAME u longer":
        assert "memory quota" in a.error(write)


@pytest.mark.needs("callers")
def test_scripts_count_until_the_server_forgets_them(server, root):
    a = tenant(server, "a", "MAXMEMORY", "1mb")
    loads = [["SCRIPT", "LOAD", f"return {n} --{KB * 10}"] for n in range(200)]
    assert 0 < len(send(a, loads)) < 150 and send(a, loads[:50]) == []
    assert a.map("NS.USAGE")["memory"] > 900_000 and "memory quota" in a.error("SETRANGE k 200000 x")
    root("SCRIPT FLUSH")
    wait_until(lambda: a.pipeline(["SETRANGE k 200000 x"]) == [200_001])


def test_a_quota_holds_from_the_first_command_after_a_restart_or_a_promotion(start):
    for aof in "no", "yes":
        server, replica = start(f"appendonly {aof}"), start()
        server.create_tenant("a"), server.create_tenant("b")
        replica.follow(server)
        fill = "for i = 1, 30000 do redis.call('SET', i, 1) end redis.call('SETRANGE', 'big', ARGV[1], 'x')"
        server.root("NS.AS", "a", "EVAL", fill, 0, 9_000_000), server.root("NS.AS", "b", "EVAL", fill, 0, 0)
        server.root.pipeline(["NS.TENANT SET a MAXMEMORY 8mb", "NS.TENANT SET b MAXMEMORY 1mb", "SAVE"])
        replica.catch_up(server)
        assert "memory quota" in str(replica.root.pipeline(["REPLICAOF NO ONE", "NS.AS b SET k v"]))
        server.restart()
        assert all("memory quota" in server.root.error(f"NS.AS {name} SET k v") for name in "ab")


def growing_commands(root, seed):
    """Of the whole catalogue, with longer values, and on ever more keys and fields."""
    rng, writes = random.Random(seed), set(root("ACL CAT write"))
    commands = (command for command, _ in random_commands(root, seed))
    for number, command in enumerate(commands):
        if (
            command[0][0] == "B"
            or "BLOCK" in command
            or not any(n.startswith(command[0].lower()) for n in writes)
        ):
            continue
        generation = str(rng.choice([number // 300, number // 3000]))
        for at, word in enumerate(command[1:], 1):
            if word in ALL_KEYS:
                command[at] += generation
            elif word in ("x", "f", "g", "a:l1"):
                command[at] += str(number) + "y" * rng.choice([1, 100, 3000, 30_000])
        yield command


def drive(client, commands, rng):
    """Sends a few, in one of the three ways. Returns whether any was refused for lack of memory."""
    batch = list(itertools.islice(commands, 12))
    run_each = "for _, call in ipairs(cjson.decode(ARGV[1])) do redis.pcall(unpack(call)) end"
    quoted = ",".join(
        "[" + ",".join(f'"{w}"' for w in c) + "]" for c in batch if all(w.isprintable() for w in c)
    )
    batch = rng.choice([batch, transaction(batch), [["EVAL", run_each, 0, f"[{quoted}]"]]])
    return any(isinstance(reply, Error) and "OOM" in str(reply) for reply in client.pipeline(batch))


@pytest.mark.parametrize("policy", ["noeviction", "allkeys-random"])
def test_random_commands_keep_a_tenant_near_its_quota(start, policy):
    server = start("latency-tracking no")
    root = server.root
    a, rng = tenant(server, "a", "MAXMEMORY", QUOTA // 2, "POLICY", policy), random.Random(1)
    commands, before, most = growing_commands(root, 1), used(server), 0
    for turn in range(900):
        refused = drive(a, commands, rng)
        if turn % 20 == 0 or (refused and most < QUOTA * 0.4):
            taken = used(server) - before
            assert not refused or taken > QUOTA * 0.4
            most = max(most, taken)
    assert QUOTA / 2 * 0.9 < most < QUOTA / 2 * 1.25 + 200_000


@pytest.mark.parametrize("policy", ["allkeys-lru", "volatile-ttl", "noeviction"])
def test_random_commands_in_the_shadow_cost_a_growing_production_nothing(start, policy):
    server = start("maxmemory 14mb", f"maxmemory-policy {policy}", "latency-tracking no")
    root, rng = server.root, random.Random(2)
    run = root.map("NS.LOADTEST START sale")
    testers = [shadow_login(server), log_in(server, run["username"], run["password"])]
    commands = growing_commands(root, 2)
    for _ in range(400):
        drive(rng.choice(testers), commands, rng)
    for turn in range(600):
        drive(rng.choice(testers), commands, rng)
        assert root.pipeline(f"SET real:{turn}:{n} {KB * 4} EX 500" for n in range(4)) == ["OK"] * 4
    assert len(root("KEYS real:*")) == 2400
    assert root.map("NS.LOADTEST STATUS")["dropped"] > root.map("NS.LOADTEST STATUS RUN sale")["dropped"] > 0
