"""Tenants, shadow traffic and an ordinary client together, under faults, for SOAK_SECONDS.

Every value holds its writer's name, so a reply shows whose key it came from.
"""

import collections
import concurrent.futures
import contextlib
import os
import random
import re
import time

from harness import HAS, Client, Error, wait_until
from harness.ways import use_ns_commands

SECONDS = float(os.environ.get("SOAK_SECONDS", 20))
TENANTS = ["a", "b", "limited", "cache"]
JOBS = 100
CONFIG = [
    f"io-threads {2 if HAS.sound_threads else 1}",
    "appendonly yes",
    "maxmemory-policy allkeys-lru",
    "notify-keyspace-events KEA",
]

COMMANDS = """
SET s$n $me
SET s$n $me PX 30
GET s$n
MGET s$n s1 s2
GETDEL s$n
RENAME s$n s1
COPY s$n s2 DB 1
HSET h$n $n $me
HVALS h$n
RPUSH l$n $me
LTRIM l$n -9 -1
LMPOP 2 l$n l1 LEFT
SORT l$n ALPHA GET s*
BLMOVE l$n l1 LEFT LEFT 0.002
BLPOP l$n l1 0.002
ZADD z$n $n $me
ZUNIONSTORE z1 2 z1 z$n
ZRANGE z1 0 -1
XADD x$n MAXLEN 5 * f $me
XREAD STREAMS x$n 0
PERSIST h$n
SETRANGE big$n 3000 $me
DBSIZE
SCAN 0
PUBLISH news $me
EVAL "redis.call('SET', 's'..$n, ARGV[1]) return redis.call('GET', KEYS[1])" 1 s1 $me
EVAL "for i = 1, 3 do redis.call('HSET', 'h'..i, i, ARGV[1]) end return redis.call('HVALS', 'h1')" 0 $me
""".strip().splitlines()

# What faults may do to a command. Any other error fails the soak.
EXPECTED = re.compile(
    "OOM|READONLY|UNBLOCKED|LOADING|EXECABORT|no such key|same|rate limit|paused|Write commands"
)


def may_see(me):
    return {me, me.removeprefix("run.")}


class World:
    def __init__(self, primary, replica):
        self.servers, self.primary = [primary, replica], primary
        self.deadline = time.monotonic() + SECONDS
        self.logins = {name: primary.create_tenant(name) for name in TENANTS}
        primary.root("NS.TENANT SET limited MAXMEMORY 400kb MAXKEYS 200 MAX-TTL 60 MAXRATE 20000")
        primary.root("NS.TENANT SET cache MAXMEMORY 60kb POLICY allkeys-lru")
        primary.create_tenant("queue", "POLICY", "noeviction")
        self.logins["shadow.a"] = primary.root.map("NS.LOADTEST LOGIN a")["password"]
        run = primary.root.map("NS.LOADTEST START run TENANT a READTHROUGH *")
        self.logins["run.a"] = run["password"]
        self.hook = use_ns_commands(primary.connect(), primary).hook

    def identity(self, rng):
        """Who the next commands are from: the name in their values, the login, and the client's hook."""
        name = rng.choice([*self.logins, "root", "as", "shadow"])
        tenant = rng.choice(TENANTS)
        if name == "as":
            return tenant, ["RESET"], lambda command: ["NS.AS", tenant, *command]
        if name == "shadow":
            return f"shadow.{tenant}", ["RESET"], lambda command: ["NS.SHADOW", "NS.AS", tenant, *command]
        if name == "root":
            return name, ["RESET"], list
        return (
            name,
            ["AUTH", self.logins[name]],
            self.hook if not HAS.callers or rng.random() < 0.3 else list,
        )

    def work(self, seed):
        rng, done = random.Random(seed), 0
        while time.monotonic() < self.deadline:
            with (
                contextlib.closing(Client(self.primary.port)) as client,
                contextlib.suppress(ConnectionError),
            ):
                for _ in range(rng.randint(1, 8)):
                    client.hook = list
                    me, login, hook = self.identity(rng)
                    if client.pipeline([login])[0] not in ("OK", "RESET"):
                        break
                    client.hook = hook
                    done += self.batch(client, me, rng)
                # Goes without waiting for the reply.
                else:
                    client.send(rng.choice(COMMANDS).replace("$n", "1").replace("$me", f"<{me}>"))
        return done

    def batch(self, client, me, rng):
        fill = lambda line: line.replace("$n", str(rng.randrange(60))).replace("$me", f"<{me}>")  # noqa: E731
        commands = [fill(line) for line in rng.choices(COMMANDS, k=30)]
        if rng.random() < 0.3:
            commands = ["MULTI", *commands[:8], "EXEC"]
        elif me != "root" and rng.random() < 0.02:
            commands.append("FLUSHALL")
        replies = client.pipeline(commands)
        assert set(re.findall("<(.*?)>", str(replies))) <= may_see(me), (me, commands, replies)
        for command, reply in zip(commands, replies, strict=True):
            assert not isinstance(reply, Error) or EXPECTED.search(str(reply)), (me, command, reply)
        return len(commands)

    def listen(self, seed):
        """Subscribes to everything as one login after another, and counts the messages."""
        rng, heard = random.Random(seed), 0
        while HAS.callers and time.monotonic() < self.deadline:
            me = rng.choice(list(self.logins))
            with (
                contextlib.closing(Client(self.primary.port)) as client,
                contextlib.suppress(ConnectionError),
            ):
                if client.pipeline([["AUTH", self.logins[me]]]) != ["OK"]:
                    continue
                client.send("PSUBSCRIBE news *:del")
                stop = time.monotonic() + 0.3
                while time.monotonic() < stop and not client.is_silent(0.1):
                    senders = re.findall("<(.*?)>", str(client.read()))
                    assert set(senders) <= {me}, (me, senders)
                    heard += len(senders)
        return heard

    def fail_over(self):
        old, new = self.primary, next(server for server in self.servers if server is not self.primary)
        wait_until(lambda: old.root.pipeline(["FAILOVER"]) == ["OK"])
        wait_until(lambda: old.root.info("replication")["master_failover_state"] == "no-failover")
        self.primary = new

    def squeeze(self):
        root = self.primary.root
        # The server's own eviction would know no tenants.
        limit = int(root.info("memory")["used_memory"]) - 300_000
        root("CONFIG", "SET", "maxmemory-policy", "volatile-lru", "maxmemory", limit)
        time.sleep(0.3)
        root("CONFIG SET maxmemory 0 maxmemory-policy allkeys-lru")

    def rotate(self):
        self.logins["b"] = self.primary.root.map("NS.TENANT ROTATE b")["app_secret"]

    def faults(self):
        def send(*commands):
            return lambda: self.primary.root.pipeline(commands)

        return {
            "failover": self.fail_over,
            "maxmemory": self.squeeze,
            "rotate": self.rotate,
            "pause": send("CLIENT PAUSE 100 WRITE"),
            "pause all": send("CLIENT PAUSE 50 ALL"),
            "save": send("BGSAVE"),
            "rewrite": send("BGREWRITEAOF"),
            "disconnect": send("CLIENT KILL TYPE normal"),
            "purge": send("NS.LOADTEST PURGE ASYNC"),
            "shadow pause": send("NS.LOADTEST PAUSE", "NS.LOADTEST RESUME"),
        }


def check_keys(root, db):
    root("SELECT", db)
    for key in root("KEYS *"):
        *owner, _ = key.replace("shadow:%ns:a:run:", "run:a:").split(":")
        assert not key.startswith("shadow:") or root("PTTL", key) != -1, key
        assert set(re.findall(r"<([a-z.]+)>", root("DUMP", key) or "")) <= may_see(
            ".".join(owner) or "root"
        ), key
    root("SELECT 0")


def memory_without_data(server):
    """What is in use once keys, buffers and logs are gone."""
    server.root.pipeline(["FLUSHALL", "SLOWLOG RESET"])
    time.sleep(0.3)
    info = server.root.info("memory")
    buffers = ("mem_clients_normal", "mem_clients_slaves", "mem_replication_backlog", "mem_aof_buffer")
    return int(info["used_memory"]) - sum(int(info[field]) for field in buffers)


def test_soak(start):
    servers = [start(*CONFIG, "rdbcompression no", "latency-tracking no") for _ in range(2)]
    servers[1].follow(servers[0])
    world, rng, counts, memory = World(*servers), random.Random(1), collections.Counter(), []

    # The first half fills caches and pools, and the second must need no more.
    for half in range(2):
        world.deadline = time.monotonic() + SECONDS / 2
        world.primary.root.pipeline(f"NS.AS queue SET job{n} <queue>" for n in range(JOBS))
        with concurrent.futures.ThreadPoolExecutor(5) as pool:
            listener = pool.submit(world.listen, half)
            workers = [pool.submit(world.work, 4 * half + seed) for seed in range(4)]
            while time.monotonic() < world.deadline:
                for name, fault in rng.sample(list(world.faults().items()), len(world.faults())):
                    time.sleep(0.15)
                    fault()
                    counts[name] += 1
            counts["commands"] += sum(worker.result() for worker in workers)
            counts["messages"] += listener.result()

        primary, replica = sorted(servers, key=lambda server: server is not world.primary)
        time.sleep(0.3)
        # A key that has expired counts in DBSIZE until something, such as a SCAN, removes it.
        primary.root.scan_all()
        replica.catch_up(primary)
        wait_until(lambda: servers[0].root("DEBUG DIGEST") == servers[1].root("DEBUG DIGEST"))
        for server in servers:
            check_keys(server.root, 0), check_keys(server.root, 1)
        for tenant in TENANTS:
            stored = primary.root("KEYS", f"{tenant}:*")
            assert primary.root("NS.AS", tenant, "DBSIZE") == len(stored)
        assert all(server.root("NS.AS queue DBSIZE") == JOBS for server in servers)
        assert sum(server.root.map("NS.USAGE cache")["evicted"] for server in servers) > 0
        if primary is not servers[0]:
            world.fail_over()
        memory.append(memory_without_data(servers[0]))

    print(f"\n{dict(counts)}; memory grew by {memory[1] - memory[0]} bytes in the second half")
    assert counts["messages"] > 0 or not HAS.callers
    assert counts["commands"] > 1000 and memory[1] - memory[0] < 1 << 20
