"""At a quota, what leaves a tenant no larger still runs, and nothing else gets far."""

import itertools
import time

import pytest

from harness import HAS, Error, wait_until
from harness.ways import log_in, tenant


def refusals(client, commands):
    return sum(isinstance(reply, Error) for reply in client.pipeline(commands))


def fill(client, command=lambda n: f"SET filler{n} {'x' * 300}", batch=50):
    """Returns the number of commands that it has sent."""
    numbers = itertools.count()
    while not refusals(client, map(command, itertools.islice(numbers, batch))):
        pass
    return next(numbers)


def used(root):
    return int(root.info("memory")["used_memory"])


NO_LARGER = [
    "SET hash x",
    "SET one 22222 NX",
    "SET missing v XX",
    "MSETNX one 222",
    "MSETEX 1 long x EX 100",
    "COPY one long REPLACE",
    "HSETEX hash FIELDS 1 0 v",
    "ZADD z XX 1 missing",
    "ZRANGESTORE z z 0 9",
    "GEOADD geo 2 2 a",
    "PFADD pf 1",
    "LPUSHX missing a",
    "RPOPLPUSH missing other",
    "XADD x MAXLEN 1 * a b",
]


@pytest.mark.parametrize("command", NO_LARGER, ids=lambda command: command.split()[0])
def test_a_write_that_adds_no_memory_runs(server, command):
    if not HAS[command.split()[0].lower()]:
        pytest.skip("the server lacks the command")
    a = tenant(server, "a", "MAXMEMORY", "1mb")
    a("HSET", "hash", *range(2000)), a("ZADD", "z", *range(2000)), a("SET", "long", "x" * 1000)
    a.pipeline(["SET one 1", "GEOADD geo 1 1 a", "PFADD pf 1", "XADD x 1-1 a b"])
    fill(a)
    assert refusals(a, [command]) == 0


def test_a_write_that_adds_no_key_runs(server):
    a = tenant(server, "a", "MAXKEYS", 2)
    a.pipeline(["RPUSH l a", "SADD s a"])
    idle = ["RPOPLPUSH none other", "BLMOVE none other LEFT LEFT 0.01", "SET k v XX", "LPUSHX k v"]
    assert a.pipeline([*idle, "LMOVE l m LEFT LEFT", "SMOVE s t a", "DBSIZE"]) == [
        None,
        None,
        None,
        0,
        "a",
        1,
        2,
    ]


def test_moves_that_were_waiting_are_judged_when_they_are_served(server, root):
    secret = server.create_tenant("a", "MAXKEYS", 3)
    a, *waiters = (log_in(server, secret) for _ in range(7))
    for number, waiter in enumerate(waiters):
        waiter.send(f"BLMOVE jobs taken{number} LEFT LEFT 0")
    wait_until(lambda: root.info("clients")["blocked_clients"] == "6")
    a("RPUSH", "jobs", *range(9))
    assert sum(isinstance(waiter.read(), Error) for waiter in waiters) == 4
    assert a.pipeline(["DBSIZE", "LLEN jobs"]) == [3, 7]


@pytest.mark.parametrize(
    "write, then",
    [
        (
            lambda n: ["RPUSH", "l", *[1] * 5000],
            lambda n: [f"LMOVE l job:{n}:{i} LEFT LEFT" for i in range(100)],
        ),
        pytest.param(
            lambda n: ["HSET", f"h{n}", *range(200)],
            lambda n: [["HEXPIRE", f"h{n}", 1000, "FIELDS", 100, *range(0, 200, 2)]],
            marks=pytest.mark.needs("hexpire"),
        ),
    ],
    ids=["LMOVE", "HEXPIRE"],
)
def test_writes_that_bring_no_data_do_not_get_far_past_it(server, root, write, then):
    a, before = tenant(server, "a", "MAXMEMORY", "4mb"), used(root)
    count = fill(a, write, 5)
    assert sum(refusals(a, then(n)) for n in range(count)) > 0
    assert used(root) - before < 5.5 * 2**20


def test_a_few_expired_keys_among_many_leave_their_room(server, root):
    a = tenant(server, "a", "MAXKEYS", 5000)
    root("DEBUG SET-ACTIVE-EXPIRE 0")
    a.pipeline([*(f"SET {n} v EX 1000" for n in range(4990)), *(f"SET short{n} v PX 100" for n in range(10))])
    time.sleep(0.2)
    assert refusals(a, (f"SET new{n} v" for n in range(11))) == 1


def test_a_script_that_does_not_compile_evicts_nothing(server):
    a = tenant(server, "a", "MAXMEMORY", "5mb", "POLICY", "allkeys-lru")
    a.pipeline(["SET", n, "x" * 1000] for n in range(2000))
    assert "compiling" in a.error("SCRIPT", "LOAD", "( --" + "x" * 4_000_000)
    assert a("DBSIZE") == 2000


def test_scripts_that_the_server_has_forgotten_evict_nothing(server, root):
    a = tenant(server, "a", "MAXMEMORY", "4mb", "POLICY", "allkeys-lru")
    a.pipeline(["SET", n, "x" * 1000] for n in range(2000))
    for batch in range(20):
        a.pipeline(["EVAL", f"return {batch}.{n} --{'x' * 200}", 0] for n in range(400))
        root("SCRIPT FLUSH SYNC")
    assert a("DBSIZE") == 2000
