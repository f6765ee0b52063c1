"""What other modules may do between the filter and a command."""

import time
from pathlib import Path

import pytest

import harness
from harness.ways import shadow_login, tenant

NEIGHBOUR = Path(harness.__file__).with_name("neighbour.c")


@pytest.fixture
def server(start):
    server = start("hz 100")
    server.load_c_module(NEIGHBOUR)
    return server


def during_a_yield(root, turns):
    """Sends each client's command while the server puts commands off, and returns the replies."""
    root("CONFIG SET busy-reply-threshold 5")
    root.send("NEIGHBOUR.YIELD 400")
    time.sleep(0.1)
    for client, command in turns:
        client.send(*command)
    root.read()
    return [client.read() for client, _ in turns]


def test_a_command_that_is_put_off_by_a_yield_is_rewritten_once(server, way, root):
    turns = [
        ["SET k v"],
        ["BLPOP q 1"],
        ["EVAL", "return redis.call('INCR', KEYS[1])", 1, "n"],
        ["MGET q0 none"],
        ["NS.SHADOW ON"],
    ]
    clients = [way.connect("a") for _ in turns]
    clients[0]("RPUSH q x"), clients[0]("SET q0 y")
    *replies, refusal = during_a_yield(root, list(zip(clients, turns, strict=True)))
    assert replies == ["OK", ["q", "x"], 1, ["y", None]] and "no shadow switch" in str(refusal)
    assert sorted(root("KEYS *")) == [way.prefix("a") + key for key in ("k", "n", "q0")]


def test_shadow_writes_that_are_put_off_by_a_yield_get_their_ttls(server, root):
    turns = [(shadow_login(server), ["INCR a"]), (server.connect(), ["NS.SHADOW HSET b f v"])]
    turns.append((tenant(server, "t"), ["NS.SHADOW SET c v"]))
    assert during_a_yield(root, turns) == [1, 1, "OK"]
    assert {key: root("TTL", key) > 0 for key in root("KEYS *")} == dict.fromkeys(
        ["shadow:a", "shadow:b", "shadow:t:c"], True
    )


@pytest.mark.parametrize("first", ["return 1", "return redis.call('GET', 'k')"])
def test_another_module_s_script_does_not_run_in_the_last_script_s_namespace(start, first):
    server = start("hz 1")
    root, a = server.root, tenant(server, "a")
    server.load_c_module(NEIGHBOUR)
    root("NEIGHBOUR.LATER", 100, "return redis.call('SET', 'k', 'v')")
    a("EVAL", first, 0)
    time.sleep(0.3)
    assert root("KEYS *") == ["k"]


def test_a_write_that_lacks_its_key_gets_its_own_module_s_reply(server, root):
    root("CONFIG SET ns.module-commands neighbour.write")
    assert [root("NS.SHADOW NEIGHBOUR.WRITE"), root("NS.SHADOW NEIGHBOUR.WRITE k")] == ["USAGE", "OK"]


def test_a_queued_command_outlasts_the_load_of_another_module(start):
    server = start()
    a = tenant(server, "a")
    a.pipeline(["SET k v", "MULTI", "KEYS *", "BLPOP q 1", "EVAL 'return 1' 0"])
    server.load_c_module(NEIGHBOUR)
    assert a("EXEC") == [["k"], None, 1]
