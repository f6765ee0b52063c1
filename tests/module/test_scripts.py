"""Scripts see logical names, stay inside, and cannot take the server down."""

import hashlib

import pytest

from harness import HAS, Error, wait_until
from harness.ways import tenant

# A script with a loop is started in another way than one without.
BOTH_KINDS = pytest.mark.parametrize(
    "start_of_script", ["", "for i = 1, 2 do end "], ids=["straight", "loop"]
)


@BOTH_KINDS
def test_names_that_a_script_builds_stay_inside(a, root, start_of_script):
    assert a("EVAL", start_of_script + "return redis.call('SET', ARGV[1]..':1', 'x')", 0, "job") == "OK"
    assert (a("GET job:1"), root("EXISTS job:1")) == ("x", 0)


@BOTH_KINDS
def test_a_script_sees_logical_keys_in_the_caller_s_database_and_protocol(a, start_of_script):
    script = start_of_script + "redis.call('SET', KEYS[1], 1) return {map = {[KEYS[1]] = {double = 1.5}}}"
    a("SELECT 3"), a("HELLO 3")
    assert a("EVALSHA", a("SCRIPT", "LOAD", script), 1, "k") == {"k": 1.5}
    assert a("GET k") == "1"
    assert a.pipeline(["MULTI", ["EVAL", script, 1, "m"], "EXEC"])[-1] == [{"m": 1.5}]


def test_a_script_cannot_reach_out(a, way, root):
    way.connect("b")("SET k b")
    root("SET k root")
    for call in [
        "'NS.AS', 'b', 'GET', 'k'",
        "'SWAPDB', 0, 1",
        "'NS.RELAY', 'READ', 'GET', 'k'",
        "'NS.USAGE', 'b'",
    ]:
        assert a.error("EVAL", f"return redis.call({call})", 0)
    assert a("EVAL", "redis.call('FLUSHALL') return redis.call('NS.GET', 'k')", 0) is None
    assert root("DBSIZE") == 2


def test_the_script_cache_cannot_be_flushed_by_a_neighbour(server):
    a, b = tenant(server, "a"), tenant(server, "b")
    sha = b("SCRIPT", "LOAD", "return 1")
    assert a.error("SCRIPT FLUSH").startswith("NOPERM")
    assert b("EVALSHA", sha, 0) == 1


def test_errors_are_the_native_ones(a, root):
    unknown = hashlib.sha1(b"never loaded").hexdigest()
    for command in [
        ["EVALSHA", unknown, 0],
        ["EVAL", "return +", 0],
        ["EVAL", "return redis.call('INCR')", 0],
        ["EVAL_RO", "return redis.call('INCR', 'n')", 0],
        ["EVAL_RO", "return redis.call('FLUSHDB')", 0],
        ["FCALL", "nosuch", 0],
    ]:
        assert a.error(*command) == root.error(*command)


@pytest.mark.parametrize("caller", ["goes", "sends more", "waits"])
def test_a_runaway_script_ends_whatever_its_client_does(way, a, root, caller):
    root("CONFIG SET busy-reply-threshold 20")
    a.send("EVAL", "redis.call('SET', 'k', 'v') while true do end", 0)
    if caller == "goes":
        a.close()
    elif caller == "sends more":
        a.send("ECHO more")
    wait_until(lambda: root.pipeline([["GET", way.prefix("a") + "k"]]) == ["v"])
    if caller != "goes":
        assert "killed" in str(a.read())
    if caller == "sends more":
        assert a.read() == "more"
    assert root("KEYS *") == [way.prefix("a") + "k"]


SLOW_LOOP = "redis.call('INCR', 'n') for i = 1, 3e7 do end"
SLOW_CALLS = (
    "redis.call('INCR', 'n') redis.call('SETRANGE', 'big', 1e8, 'x') " + "redis.call('BITCOUNT', 'big') " * 20
)


@pytest.mark.parametrize(
    "commands",
    [["MULTI", ["EVAL", SLOW_LOOP, 0], "EXEC"], [["EVAL", SLOW_CALLS, 0]]],
    ids=["transaction", "straight"],
)
def test_a_slow_script_within_its_command_outlives_its_client(way, a, root, commands):
    root("CONFIG SET busy-reply-threshold 30")
    a.pipeline(commands[:-1])
    a.send(*([commands[-1]] if isinstance(commands[-1], str) else commands[-1]))
    a.close()
    wait_until(lambda: root.pipeline([["GET", way.prefix("a") + "n"]]) == ["1"])
    assert root("CONFIG GET busy-reply-threshold")[1] == "30"


def test_a_login_during_a_slow_script_lands_in_its_own_namespace(server, root):
    slow, secret, late = server.connect(), server.create_tenant("b"), server.connect()
    root("CONFIG SET busy-reply-threshold 20")
    slow.send("EVAL", "while true do end", 0)
    wait_until(lambda: root.pipeline(["PING"]) != ["PONG"])
    assert late("AUTH", "b", secret) == "OK"
    root("SCRIPT KILL")
    assert isinstance(slow.read(), Error)
    late("SET k v" if HAS.callers else "NS.SET k v")
    assert root("KEYS *") == ["b:k"]


def test_a_script_is_replicated_by_its_effects_and_counts_for_wait(start, server, a, way):
    replica = start()
    replica.follow(server)
    a("EVAL", "for i = 1, 3 do redis.call('INCR', 'n') end", 0)
    assert a("WAIT 1 5000") == 1
    assert replica.root("GET", way.prefix("a") + "n") == "3"


def test_calls_of_every_length_survive_every_kind_of_rewrite(a, root):
    """Valkey 9.1.0 corrupts its heap if a filter adds arguments to a script's call."""
    calls = """local r = redis.pcall r('LASTSAVE') r('NS.DBSIZE') r('INFO') r('NS.SHADOW', 'SET', 'k', i)
        r('SET', 'k', i) r('ECHO', 'redis-ns-registry/1 {}') r('NS.AS', 'x', 'GET')"""
    for client in a, root:
        assert client("EVAL", f"for i = 1, 3000 do {calls} end return redis.call('GET', 'k')", 0) == "3000"


def test_a_long_pipeline_of_commands_that_block_their_client_is_answered(a, root):
    """Valkey 9.1.0 hangs a client that is blocked in the middle of one."""
    root("DEBUG POPULATE 20000")
    script = ["EVAL", "for i = 1, 1 do return redis.call('INCR', 'n') end", 0]
    assert a.pipeline([script] * 1500)[-1] == 1500
    assert a.pipeline(["KEYS *", *["GET n"] * 1500])[-1] == "1500"


def relayed(root):
    return int(root.info("ns")["ns_commands_relayed"])


@pytest.mark.needs("callers")
@BOTH_KINDS
def test_the_server_runs_a_registered_tenant_s_script_by_itself(server, root, start_of_script):
    a, script = tenant(server, "a"), start_of_script + "return redis.call('INCR', KEYS[1])"
    before = relayed(root)
    assert [a("EVAL", script, 1, "n"), a("EVALSHA", a("SCRIPT", "LOAD", script), 1, "n")] == [1, 2]
    assert relayed(root) == before and root("KEYS *") == ["a:n"]


def test_a_script_that_asks_the_acl_may_use_its_own_keys(a):
    script = "return redis.acl_check_cmd('SET', KEYS[1], 'v')"
    assert [a("EVAL", script, 1, "k"), a("EVALSHA", a("SCRIPT", "LOAD", script), 1, "k")] == [1, 1]


def test_every_function_of_the_script_library_can_be_called(a, root):
    """Valkey 9.1 crashes if a script without a user asks the ACL, by whatever name."""
    calls = """for name, member in pairs(redis) do
        if type(member) == 'function' then pcall(member) pcall(member, 'GET', 'k') end
    end return 1"""
    assert a("EVAL", calls, 0) == 1
    assert a.pipeline(["MULTI", ["EVAL", calls, 0], "EXEC"])[-1] == [1]
    root("ACL SETUSER default off")
    assert a("EVAL", calls, 0) == 1


def put(key):
    return ["EVAL", "return redis.call('SET', KEYS[1], 'v')", 1, key]


@pytest.mark.parametrize("first", ["return 1", "return redis.call('GET', 'k')", "return +"])
def test_a_script_s_namespace_ends_with_it(server, root, first):
    a, b = tenant(server, "a"), tenant(server, "b")
    for client, commands in [
        (root, [put("1")]),
        (root, ["MULTI", put("2"), "EXEC"]),
        (root, ["SET 3 v"]),
        (b, [put("4")]),
        (b, ["MULTI", put("5"), "EXEC"]),
    ]:
        client.pipeline(commands[:-1])
        a.pipeline([["EVAL", first, 0]])
        client.pipeline(commands[-1:])
    assert sorted(root("KEYS *")) == ["1", "2", "3", "b:4", "b:5"]


@pytest.mark.parametrize("ending", ["UNPAUSE", "timeout"])
def test_scripts_that_a_pause_has_put_off_keep_their_own_namespaces(server, root, ending):
    a, b, ordinary = tenant(server, "a"), tenant(server, "b"), server.connect()
    root("CLIENT", "PAUSE", 10_000 if ending == "UNPAUSE" else 300, "WRITE")
    ordinary.send(*put("1")), b.send(*put("2"))
    assert ordinary.is_silent(0.05) and b.is_silent(0.05)
    while ordinary.is_silent(0.001):
        assert a("EVAL_RO", "return redis.call('GET', '1')", 0) is None
        if ending == "UNPAUSE":
            root("CLIENT UNPAUSE")
    assert (ordinary.read(), b.read()) == ("OK", "OK")
    assert sorted(root("KEYS *")) == ["1", "b:2"]


FOR_A_SECOND = """local function now() local t = redis.call('TIME') return t[1] + t[2] / 1e6 end
local stop = now() + 1 while now() < stop do """


def test_a_script_sent_during_another_s_slow_script_does_not_take_over_its_calls(server, root):
    a, slow = tenant(server, "a"), server.connect()
    root("CONFIG SET busy-reply-threshold 5")
    slow.send("EVAL", FOR_A_SECOND + "end return redis.call('SET', 'k', 'v')", 0)
    wait_until(lambda: root.pipeline(["PING"]) != ["PONG"])
    assert a.error(*put("k")).startswith("BUSY")
    assert slow.read() == "OK" and root("KEYS *") == ["k"]


def test_a_script_keeps_its_namespace_while_others_are_served(server, way, a, root):
    b = tenant(server, "b")
    root("CONFIG SET busy-reply-threshold 50")
    a.send("EVAL", FOR_A_SECOND + "redis.pcall('INCR', 'n') end", 0)
    while a.is_silent(0.001):
        b.pipeline([["EVAL_RO", "return redis.call('GET', 'n')", 0], "GET n"]), root.pipeline(["GET n"])
    assert "killed" in str(a.read()) and root("KEYS *") == [way.prefix("a") + "n"]
