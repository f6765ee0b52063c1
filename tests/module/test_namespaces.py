"""Who gets which prefix."""

import pytest

from harness import HAS, LIBRARY, Error, StartError, wait_until
from harness.commands import keyed_commands
from harness.ways import tenant


def test_two_users_use_the_same_names_and_see_their_own(server, root):
    alice, bob = server.user("alice", "+@all ~alice:*"), server.user("bob", "+@all ~bob:*")
    for client, number in (alice, 1), (bob, 2):
        assert client("NS.SET", "k", number) == "OK"
        assert [client("NS.SETBIT", "bits", bit, 1) for bit in range(number)] == [0] * number
        assert client("NS.ZADD", "board", number, "m") == 1
    assert [c("NS.GET k") for c in (alice, bob)] == ["1", "2"]
    assert [c("NS.BITCOUNT bits") for c in (alice, bob)] == [1, 2]
    assert [c("NS.ZSCORE board m") for c in (alice, bob)] == ["1", "2"]
    assert sorted(root("KEYS *:k")) == ["alice:k", "bob:k"]


@pytest.mark.parametrize(
    "user, command, stored",
    [
        ("default", "NS.SET k v", "default:k"),
        ("alice", "SET k v", "k"),
        ("alice", "ns.set alice:k v", "alice:alice:k"),
        ("alice", "NS.AS acme SET k v", "acme:k"),
        ("alice", "NS.AS acme NS.SET k v", "acme:k"),
        ("alice", "NS.SHADOW SET k v", "shadow:k"),
        ("alice", "NS.SHADOW NS.SHADOW SET k v", "shadow:k"),
        ("alice", "NS.SHADOW NS.SET k v", "shadow:alice:k"),
        ("alice", "NS.SHADOW NS.AS acme SET k v", "shadow:acme:k"),
        ("alice", "NS.AS acme NS.SHADOW SET k v", "shadow:acme:k"),
        ("shadow", "NS.SET k v", "shadow:k"),
        ("shadow", "NS.AS acme SET k v", "shadow:acme:k"),
        ("shadow.acme", "NS.SET k v", "shadow:acme:k"),
        ("a:b", "NS.SET k v", "a%3Ab:k"),
        ("%s{*}é", "NS.SET k v", "%25s%7B%2A%7Dé:k"),
    ],
)
def test_the_stored_key_follows_from_the_login_and_the_command(server, root, user, command, stored):
    server.user("acme")
    assert (root if user == "default" else server.user(user))(command) == "OK"
    assert root("KEYS *") == [stored]
    assert (root("TTL", stored) > 7100) == stored.startswith("shadow:")


def test_the_fixed_settings_choose_the_layout(start):
    root = start("ns.prefix-format baas:%s:", "ns.shadow-prefix lt:").root
    root("NS.SHADOW NS.SET k v")
    assert root("KEYS *") == ["lt:baas:default:k"]
    assert "immutable" in root.error("CONFIG SET ns.prefix-format %s:")

    server = start("ns.slot-safe-prefix YES")
    server.user("acme")("NS.SHADOW NS.SET k v")
    assert server.root("KEYS *") == ["shadow:01tn:acme:06ky:k"]


@pytest.mark.parametrize(
    "line, cause",
    [
        ("ns.prefix-format %s", "must hold %s: once"),
        ("ns.prefix-format *%s:", "must not hold '*'"),
        ('ns.shadow-prefix ""', "must not be empty"),
        ("ns.slot-safe-prefix maybe", "auto, yes or no"),
        ("ns.shadow-ttl 0", "shadow-ttl"),
    ],
)
def test_a_bad_setting_stops_the_start_and_says_why(start, line, cause):
    with pytest.raises(StartError) as failure:
        start(line)
    assert cause in str(failure.value)


def test_a_name_under_the_shadow_prefix_has_no_namespace(start):
    server = start("ns.shadow-prefix lt_")
    assert "reserved" in server.user("lt_1").error("NS.SET k v")
    assert "reserved" in server.root.error("NS.AS lt_1 SET k v")
    assert server.root("DBSIZE") == 0


def test_whoami_tells_where_commands_go(server, root):
    me = {"user": "a", "tenant": "a", "prefix": "a:", "shadow": 0, "confined": 1}
    assert tenant(server, "a").map("NS.WHOAMI") == me
    wrapped = {"user": "default", "tenant": "a", "prefix": "shadow:a:", "shadow": 1, "confined": 0}
    assert root.map("NS.SHADOW NS.AS a NS.WHOAMI") == wrapped


def test_a_lost_tenant_id_is_an_error(root):
    for lost in "null", "":
        assert root.error("NS.AS", lost, "SET", "k", "v").startswith("ERR no tenant or ACL user")
    assert root("DBSIZE") == 0


def test_there_is_no_shadow_switch(root):
    message = root.error("NS.SHADOW ON")
    assert "NS.SHADOW <command>" in message and "NS.LOADTEST LOGIN" in message


def test_no_command_grants_anything(server, root):
    root("SET alice:k v")
    server.user("bob")
    alice = server.user("alice", "+@all -@write ~alice:*")
    assert alice("NS.GET k") == "v"
    for command in ["NS.SET k w", "NS.BLPOP k 1", "NS.AS bob GET k", "NS.SHADOW GET k", "NS.AS bob KEYS *"]:
        assert alice.error(command).startswith("NOPERM"), command
    assert "NOPERM" in alice.error("NS.EVAL", "return redis.call('DEL', 'k')", 0)
    assert server.user("carol", "+@all -blpop ~*").error("NS.BLPOP q 1").startswith("NOPERM")
    assert server.user("dave", "+@all %R~dave:*").error("NS.FLUSHDB").startswith("NOPERM")
    assert server.user("erin", "+@all ~erin:public*").error("NS.KEYS *").startswith("NOPERM")
    assert root("MGET alice:k") == ["v"]


def test_a_client_that_has_not_logged_in_learns_nothing(start):
    server = start()
    server.create_tenant("a", "MAXRATE", 1)
    server.root("CONFIG SET requirepass secret")
    stranger = server.connect()
    commands = ["NS.AS a GET k", "NS.SHADOW SET k v", "NS.BLPOP q 1", "NS.AS nobody GET k"] * 3
    assert {str(reply).split()[0] for reply in stranger.pipeline(commands)} == {"NOAUTH"}
    assert server.root("NS.AS a SET k v") == "OK"


def test_an_ordinary_user_s_script_can_use_the_commands(server, root):
    alice = server.user("alice", "+@all ~alice:* ~shadow:*")
    script = (
        "redis.call('NS.SET', 'k', 1) redis.call('NS.SHADOW', 'INCR', 'n') return redis.call('NS.KEYS', '*')"
    )
    assert alice("EVAL", script, 0) == ["k"]
    assert root("GET alice:k") == "1" and root("TTL shadow:n") > 0
    assert "NOPERM" in alice.error("EVAL", "return redis.call('NS.AS', 'default', 'SET', 'k', 1)", 0)


def test_every_keyed_command_has_a_twin_that_describes_itself(root):
    root("HELLO 3")
    for name in keyed_commands(root) - {"migrate"} | {
        "keys",
        "scan",
        "flushall",
        "spublish",
        "pubsub|numsub",
    }:
        native, twin = root("COMMAND", "INFO", name, f"ns.{name}")
        assert {"write", "denyoom", "readonly"} & set(twin[2]) == {"write", "denyoom", "readonly"} & set(
            native[2]
        )
        assert not HAS.callers or (twin[1], twin[6], twin[7]) == (native[1], native[6], native[7]), name
        assert root("COMMAND", "DOCS", f"ns.{name}")[f"ns.{name}"]["summary"]
    assert [a["name"] for a in root("COMMAND DOCS ns.as")["ns.as"]["arguments"]][:2] == ["tenant", "command"]
    assert any(line.startswith("NS.TENANT CREATE tenant") for line in root("NS.HELP"))
    assert "NS.LOADTEST LOGIN [tenant]" in root("NS.LOADTEST HELP")


@pytest.mark.needs("callers")
@pytest.mark.parametrize(
    "command, keys",
    [
        ("NS.MSET k 1 l 2", "k l"),
        ("NS.ZUNIONSTORE d 2 k l", "d k l"),
        ("NS.XREAD COUNT 1 STREAMS s t 0 0", "s t"),
        ("NS.SORT k BY w* STORE d", "k d"),
        ("NS.XGROUP CREATE s g 0", "s"),
        ("NS.AS acme MGET k l", "k l"),
        ("NS.SHADOW NS.AS acme NS.EVAL script 1 k v", "k"),
    ],
)
def test_clients_can_ask_where_the_keys_are(root, command, keys):
    assert root("COMMAND GETKEYS " + command) == keys.split()


def test_bad_input_gets_an_error_and_changes_nothing(root):
    assert root.error("NS.SET k") == root.error("SET k")
    assert root.error("NS.ZUNION 3 k") == root.error("ZUNION 3 k")
    assert root.error("NS.AS default NOSUCH k").startswith("ERR unknown command 'NOSUCH'")
    assert root.error("NS.AS default CONFIG SET maxmemory 1").startswith("NOPERM")
    assert root.error("NS.AS default XGROUP NOSUCH k").startswith("ERR unknown subcommand")
    assert "at most 16" in root.error(*["NS.SHADOW"] * 100_000, "SET", "k", "v")
    for typed in [
        "NS.RELAY WRITE SET k v",
        "NS.RELAY READ FLUSHALL",
        "NS.RELAY REFUSE FAKE",
        "NS.AS default",
    ]:
        assert root.error(typed).startswith("ERR"), typed
    for nested in ["NS.SHADOW"] * 100_000, ["NS.RELAY", "READ"] * 100_000:
        [reply] = root.pipeline([["COMMAND", "GETKEYS", *nested, "GET", "k"]])
        assert reply in (["k"], []) or isinstance(reply, Error)
    assert root("DBSIZE") == 0


def test_keys_are_bytes_of_any_size(a, root, way):
    for key in [b"", b"\x00\r\n\xff", b"k" * 100_000_000]:
        assert a("SET", key, "v") == "OK"
        assert root("EXISTS", way.prefix("a").encode() + key) == 1
        assert a("GETDEL", key) == "v"


@pytest.mark.parametrize("persistence", ["appendonly yes", "appendonly no"])
def test_the_files_load_on_a_server_without_the_module(start, persistence):
    server = start(persistence)
    a = tenant(server, "a", "MAX-TTL", 9000)
    a.pipeline(["SET k v", "RPUSH q 1 2", "BLPOP q 1", "NS.SHADOW HSET h f v", "MULTI", "INCR n", "EXEC"])
    a("EVAL", "for i = 1, 2 do redis.call('SADD', 's', i) end", 0)
    digest = server.root("DEBUG DIGEST")
    server.root("SAVE")
    server.configure(persistence, module=False)
    server.restart()
    assert server.root("DEBUG DIGEST") == digest
    assert sorted(server.root("KEYS *")) == ["a:k", "a:n", "a:q", "a:s", "shadow:a:h"]
    assert 7100 < server.root("TTL shadow:a:h") <= 7200


def test_a_replica_without_the_module_follows(start, server):
    replica = start(module=False)
    replica.follow(server)
    tenant(server, "a")("NS.SHADOW HSET h f v")
    replica.catch_up(server)
    assert replica.root("TTL shadow:a:h") > 0


def test_the_module_can_be_unloaded_and_loaded_again(server, root):
    root("NS.SHADOW INCR n")
    server.create_tenant("a")
    assert root.error("MODULE UNLOAD ns")
    root("NS.TENANT DELETE a KEEPDATA")
    for _ in range(3):
        wait_for_unload(root)
        assert root.error("NS.GET k").startswith("ERR unknown command")
        assert root("MODULE", "LOAD", LIBRARY) == "OK"
        assert root("NS.SHADOW INCR n") > 1
    assert root.map("NS.LOADTEST STATUS")["keys"] == 1


def wait_for_unload(root):
    """The server refuses while a job's timer is pending."""
    wait_until(lambda: root.pipeline(["MODULE UNLOAD ns"]) == ["OK"])


@pytest.mark.skipif(HAS.callers, reason="the filter knows its callers")
def test_what_needs_a_newer_server_says_so(root):
    for command in ["NS.WATCH k", "CONFIG SET ns.tenant-users a*", "NS.AS default SUBSCRIBE default:c"]:
        assert "needs Redis 7.2" in root.error(command)
