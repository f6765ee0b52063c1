"""With MAXKEYS 3 there are never more than three keys, whatever happens around a transaction."""

import random
import time

import pytest

from harness import Error
from harness.ways import log_in

pytestmark = pytest.mark.needs("callers")


@pytest.fixture
def connect(server):
    secret = server.create_tenant("a", "MAXKEYS", 3)
    return lambda: log_in(server, secret)


def test_overwrites_whose_keys_go_before_exec_count_as_new(connect, root):
    other, queued = connect(), [connect() for _ in range(5)]
    for number, client in enumerate(queued):
        keys = [f"k{number}{n}" for n in range(3)]
        other.pipeline(f"SET {key} v" for key in keys)
        client.pipeline(["MULTI", *(f"SET {key} w" for key in keys)])
        other("DEL", *keys)
    outcomes = [client.pipeline(["EXEC"])[0] for client in queued]
    assert outcomes[0] == ["OK"] * 3 and all(str(each).startswith("EXECABORT") for each in outcomes[1:])
    assert root("DBSIZE") == 3


def test_transactions_that_a_pause_puts_off_keep_their_room(connect, root):
    clients = [connect() for _ in range(10)]
    for number, client in enumerate(clients):
        client.pipeline(["MULTI", f"SET k{number} v"])
    root("CLIENT PAUSE 200 WRITE")
    for client in clients:
        client.send("EXEC")
    assert [client.read() for client in clients].count(["OK"]) == root("DBSIZE") == 3
    clients[0]("FLUSHDB")
    assert clients[0]("MSET x 1 y 2 z 3") == "OK"


@pytest.mark.parametrize("change", ["NS.TENANT CREATE b", "NS.TENANT SET a MAXRATE 9999"])
def test_a_change_of_the_registry_does_not_start_the_count_over(connect, root, change):
    a = connect()
    a.pipeline(["MULTI", "SET a 1", "SET b 1", "SET c 1"])
    root(change)
    assert "key quota" in a.error("SET d 1") and a.error("EXEC").startswith("EXECABORT")


def test_a_quota_that_comes_before_exec_holds(server, root):
    b = log_in(server, server.create_tenant("b"))
    b.pipeline(["MULTI", "MSET a 1 b 1 c 1 d 1"])
    root("NS.TENANT SET b MAXKEYS 3")
    assert b.error("EXEC").startswith("EXECABORT")


def test_a_transaction_may_delete_to_make_room(connect):
    a = connect()
    a("MSET a 1 b 1 c 1")
    assert a.pipeline(["MULTI", "DEL a b", "SET d 1", "SET a 2", "EXEC"])[-1] == [2, "OK", "OK"]


def test_a_script_cannot_take_the_room_of_its_transaction(connect):
    script = ["EVAL", "for i = 1, 9 do redis.pcall('SET', i, 1) end", 0]
    a = connect()
    assert a.pipeline(["MULTI", script, "SET x 1", "SET y 1", "EXEC"])[-1] == [None, "OK", "OK"]
    assert sorted(a("KEYS *")) == ["1", "x", "y"]


@pytest.mark.parametrize("move", ["RENAME k0 other", "MOVE k0 1"])
def test_a_name_that_a_move_has_freed_is_a_new_key(connect, root, move):
    a = connect()
    a("MSET k0 v k1 v k2 v")
    assert isinstance(a.pipeline(["MULTI", move, "SET k0 v", "EXEC"])[-1], Error)
    assert isinstance(a.pipeline(["MULTI", move, "EXEC"])[-1], list) and root("EVAL_RO", COUNT, 0) == 3


WRITES = [
    "SET $k v", "SET $k v", "DEL $k", "DEL $k $k", "MSET $k v $k v", "RPUSH $k v", "LPOP $k", "RENAME $k $k",
    "COPY $k $k", "COPY $k $k DB 1", "MOVE $k 1", "SELECT $d", "SET $k v PX 5",
    "BLMOVE $k $k LEFT LEFT 0.001",
    "EVAL \"redis.call('SET', KEYS[1], 1) redis.call('SET', ARGV[1], 1)\" 1 $k $k",
    "EVAL \"redis.call('DEL', KEYS[1]) redis.pcall('MSET', ARGV[1], 1, ARGV[2], 1)\" 1 $k $k $k",
]  # fmt: skip

COUNT = """local keys = 0
for db = 0, 1 do redis.call('SELECT', db) keys = keys + #redis.call('KEYS', 'a:*') end
return keys"""


@pytest.mark.parametrize("seed", range(2))
def test_no_interleaving_passes_the_key_quota(server, connect, root, seed):
    rng, clients, queuing, committed = random.Random(seed), [connect() for _ in range(6)], set(), 0
    root("CONFIG SET hz 500")

    def next_command(client):
        if rng.random() < 0.25:
            queuing.symmetric_difference_update([client])
            return "MULTI" if client in queuing else "EXEC"
        command = rng.choice(WRITES).replace("$d", rng.choice("0001"))
        while "$k" in command:
            command = command.replace("$k", f"k{rng.randrange(6)}", 1)
        return command

    for step in range(1500):
        event = rng.random()
        if event < 0.01:
            root(rng.choice([f"NS.TENANT CREATE t{step}", f"NS.TENANT SET a MAXRATE {10**6 + step}"]))
        paused = event > 0.93
        turns = rng.sample(clients, len(clients) if paused else 1)
        if paused:
            root("CLIENT PAUSE 10000 WRITE")
        for client in turns:
            command = next_command(client)
            # On a stock Redis 7.2 too, a command that a pause has put off never times out.
            client.send(
                command[1:].removesuffix(" 0.001") if paused and command.startswith("BLMOVE") else command
            )
        if paused:
            time.sleep(0.002)
            root("CLIENT UNPAUSE")
        replies = [client.read() for client in turns]
        committed += sum(isinstance(r, list) and not any(isinstance(e, Error) for e in r) for r in replies)
        assert root("EVAL_RO", COUNT, 0) <= 3, step
    assert committed > 20
