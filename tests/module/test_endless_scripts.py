"""A namespace's script ends at busy-reply-threshold. An ordinary user's does not."""

import time

import pytest

from harness import wait_until
from harness.ways import tenant

LOOP = "while true do end"
WRITE = "redis.call('INCR', 'n') "
LIBRARY = f"#!lua name=l\nredis.register_function('f', function() {WRITE} {LOOP} end)"


@pytest.fixture
def server(start):
    return start("busy-reply-threshold 30")


def test_they_end_and_their_writes_stay(server, root, a):
    root("FUNCTION", "LOAD", LIBRARY)
    assert "Script killed" in a.error("EVAL", LOOP, 0)
    endless = [
        ["EVAL", WRITE + LOOP, 0],
        ["FCALL", "f", 0],
        ["EVAL", f"{WRITE} while true do pcall(function() {LOOP} end) end", 0],
        ["EVAL", f"{WRITE} coroutine.wrap(function() {LOOP} end)()", 0],
        ["EVAL", f"{WRITE} while true do redis.pcall('GET', 'n') end", 0],
    ]
    for written, script in enumerate(endless, 1):
        assert "Script killed" in a.error(*script), script
        assert a("GET n") == str(written)
    assert root("EVAL", "return 1", 0) == 1
    assert "ending a script of '" in server.log


def test_in_a_transaction_the_rest_runs(server, a):
    first, second, count = a.pipeline(["MULTI", *[["EVAL", WRITE + LOOP, 0]] * 2, "INCR n", "EXEC"])[-1]
    assert "Script killed" in str(first) and "Script killed" in str(second) and count == 3


def test_a_loop_of_slow_calls_ends_in_time(server):
    a = tenant(server, "a")
    a("RPUSH", "l", *range(20_000))
    started = time.monotonic()
    script = "while true do redis.pcall('SORT', 'l', 'LIMIT', 0, 1) end"
    assert "Script killed" in a.error("EVAL", script, 0)
    assert time.monotonic() - started < 10


def test_replicas_and_the_aof_get_what_it_wrote(start):
    server, replica = start("busy-reply-threshold 30", "appendonly yes"), start()
    replica.follow(server)
    assert "Script killed" in tenant(server, "a").error("EVAL", WRITE + WRITE + LOOP, 0)
    replica.catch_up(server)
    assert replica.root("GET a:n") == "2"
    server.restart()
    assert server.root("GET a:n") == "2"


def test_it_ends_when_its_caller_has_gone(server):
    server.create_tenant("a")
    leaver = server.connect()
    leaver.send("NS.AS", "a", "EVAL", WRITE + LOOP, 0)
    leaver.close()
    wait_until(lambda: server.root.pipeline(["GET a:n"]) == ["1"])


def test_an_ordinary_user_s_script_runs_on(server, root):
    tenant(server, "a")("EVAL", "return 1", 0)
    runner = server.connect()
    runner.send("EVAL", LOOP, 0)
    wait_until(lambda: "BUSY" in str(root.pipeline(["GET k"])))
    assert runner.is_silent(0.3)
    root("SCRIPT KILL")
    assert "Script killed" in str(runner.read()) and "ending a script" not in server.log


def test_the_threshold_can_be_changed_or_switched_off(server, root):
    a = tenant(server, "a")
    slow = "for i = 1, 30000000 do end return redis.call('SET', 'k', 'v')"
    assert "Script killed" in a.error("EVAL", slow, 0)
    for setting in "busy-reply-threshold 0", "lua-time-limit 60000":
        root("CONFIG SET " + setting)
        assert a("EVAL", slow, 0) == "OK"
