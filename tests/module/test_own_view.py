"""INFO, SLOWLOG and CLIENT as a tenant, and the operator's view of who is busy."""

import subprocess

import pytest

from harness import wait_until
from harness.cluster import CLI
from harness.ways import shadow_login, tenant

pytestmark = pytest.mark.needs("callers")

SLOW = "for i = 1, 4000000 do end"


def logged(client, *count):
    return [entry[3] for entry in client("SLOWLOG", "GET", *count)]


def two_connections(server, name):
    secret = server.create_tenant(name)
    return server.connect(name, secret), server.connect(name, secret)


def test_a_tenant_s_slow_log_has_its_own_commands_by_their_logical_names(server, root):
    a, b, s = tenant(server, "a"), tenant(server, "b"), shadow_login(server, "a")
    a("CLIENT SETNAME worker")
    root("CONFIG SET slowlog-log-slower-than 0")
    commands = ["MSET k 1 a:l 2", "NS.GET k", "EVAL return(1) 1 a:k", "RPUSH q x", "BLPOP q 0", "KEYS k*"]
    for command in commands:
        for client in b, a, s:
            client(command.replace("k", "K") if client is not a else command)
        root("EVAL return(2) 1 a:k"), root("MGET a:k other")
    root("CONFIG SET slowlog-log-slower-than 10000000")
    own = [[words[0].upper(), *words[1:]] for words in reversed(logged(a))]
    assert own == [command.removeprefix("NS.").split() for command in commands]
    [[_, _, _, _, address, name, *_]] = a("SLOWLOG GET 1")
    assert (address, name) == ("{}:{}".format(*a.socket.getsockname()), "worker")
    assert len(logged(a, 2)) == 2 and a("SLOWLOG LEN") == len(commands)
    assert "greater than or equal to -1" in a.error("SLOWLOG GET -2")

    before = root("SLOWLOG LEN")
    assert a("SLOWLOG RESET") == "OK"
    assert (a("SLOWLOG LEN"), b("SLOWLOG LEN")) == (0, len(commands)) and root("SLOWLOG LEN") >= before


def test_the_slow_log_is_not_inherited_and_hides_an_operator_s_address(server, root):
    root("CONFIG SET slowlog-log-slower-than 0")
    tenant(server, "a").pipeline(["SET password old", "EVAL return(1) 0"])
    root("NS.TENANT DELETE a")
    a = tenant(server, "a")
    assert logged(a) == []
    root("NS.AS", "a", "MGET", *range(40))
    [[_, _, _, words, address, *_]] = a("SLOWLOG GET 1")
    assert words[:31] == ["MGET", *map(str, range(30))] and address == ""


def test_the_operator_sees_whose_slow_script_it_was(server, root, way, a):
    root("CONFIG SET slowlog-log-slower-than 5000")
    label = "[ns:shadow.a]" if way.name == "shadow" else "[ns:a]"
    for name in "", "worker":
        a("CLIENT", "SETNAME", name), root("SLOWLOG RESET")
        assert a.pipeline([["EVAL", SLOW, 0], ["EVAL", SLOW, 0], "CLIENT GETNAME"])[2] == (name or None)
        root("EVAL", SLOW, 0)
        names = [
            entry[5] for entry in root("SLOWLOG GET") if SLOW in entry[3] and entry[4] not in ("", "?:0")
        ]
        assert names[0] == "" and set(names[1:]) == {name + label} and len(names) >= 3
        a("EVAL", "return 1", 0)
        assert "[ns:" not in root("CLIENT LIST")


def test_client_kill_reaches_own_connections_alone(server, root):
    (a, a2), b = two_connections(server, "a"), tenant(server, "b")
    theirs = "{}:{}".format(*b.socket.getsockname())
    for filters in (
        f"ID {b('CLIENT ID')}",
        f"ADDR {theirs}",
        "USER b",
        "USER default",
        "TYPE replica",
        "MAXAGE 999",
    ):
        assert a(f"CLIENT KILL {filters}") == 0
    assert a.error(f"CLIENT KILL {theirs}") == "ERR No such client"
    assert a.error("CLIENT KILL ID 1 SKIPME") == a.error("CLIENT KILL COLOUR red") == "ERR syntax error"
    assert "greater than 0" in a.error("CLIENT KILL ID x")

    a2("SUBSCRIBE news")
    assert a("CLIENT KILL TYPE normal") == 0 and a("CLIENT LIST TYPE pubsub").count("\n") == 1
    assert a("CLIENT KILL TYPE pubsub") == 1 and a2.is_closed()
    assert a("CLIENT KILL USER a SKIPME no") == 1 and a.is_closed()
    assert b("PING") == root("PING") == "PONG"


def test_killing_takes_more_than_reading(server, root):
    a, _ = two_connections(server, "a")
    viewer = server.connect("a", root.map("NS.TENANT GRANT a viewer READONLY")["app_secret"])
    assert viewer("CLIENT LIST").count("\n") == 3 and viewer("SLOWLOG LEN") == 0
    careful = server.user("careful", "+@all -@dangerous ~*")
    for command in "CLIENT KILL USER a", f"CLIENT UNBLOCK {a('CLIENT ID')}", "SLOWLOG RESET":
        assert viewer.error(command).startswith("NOPERM")
        assert careful.error("NS.AS a " + command).startswith("NOPERM")
    assert root("NS.AS a CLIENT KILL TYPE normal") == 3


@pytest.mark.parametrize("blocking", ["BLPOP q 0", "BLMOVE q r LEFT LEFT 0"])
def test_client_unblock_reaches_own_connections_alone(server, root, blocking):
    (a, a2), b = two_connections(server, "a"), tenant(server, "b")
    waiter = a2("CLIENT ID")
    for mode, reply in ("TIMEOUT", "None"), ("ERROR", "UNBLOCKED"):
        a2.send(blocking)
        wait_until(lambda: a.info("clients")["blocked_clients"] == "1")
        assert b(f"CLIENT UNBLOCK {waiter}") == 0 and b.info("clients")["blocked_clients"] == "0"
        assert a(f"CLIENT UNBLOCK {waiter} {mode}") == 1 and str(a2.read()).startswith(reply)
    assert "TIMEOUT or ERROR" in b.error(f"CLIENT UNBLOCK {waiter} LATER")


def test_info_has_the_tenant_s_figures_under_the_server_s_names(server, root):
    (a, a2), b = two_connections(server, "a"), tenant(server, "b")
    root("NS.TENANT SET a MAXMEMORY 3mb POLICY allkeys-lfu")
    b.pipeline([f"SET k{n} v PX 1" for n in range(50)])
    a.pipeline(["SET k v", "SET l v EX 100", "SET gone v PX 1", ["EVAL", SLOW, 0]])
    a2.close()
    info = wait_until(lambda: (info := a.info())["expired_keys"] == "1" == info["connected_clients"] and info)
    assert set(info) - {"db0", "pubsub_clients"} <= set(root.info("everything"))
    assert info["db0"].startswith("keys=2,expires=1,avg_ttl=")
    assert (info["maxmemory_human"], info["maxmemory_policy"]) == ("3.00M", "allkeys-lfu")
    assert a("CONFIG GET maxmemory") == ["maxmemory", str(3 << 20)]
    assert a("CONFIG GET maxmemory-policy") == ["maxmemory-policy", "allkeys-lfu"]
    assert (info["total_connections_received"], info["evicted_keys"]) == ("2", "0")
    assert float(info["used_cpu_user"]) > 3 * float(b.info("cpu")["used_cpu_user"]) > 0


def test_redis_cli_stat_and_bigkeys(server, stack):
    secret = server.create_tenant("a")
    server.connect("a", secret).pipeline(["SET small v", "SET large " + "v" * 5000, "RPUSH list 1 2 3"])
    tenant(server, "b").pipeline([f"SET theirs{n} {'v' * 9000}" for n in range(200)])
    cli = [CLI, "-p", str(server.port), "--user", "a", "--pass", secret, "--no-auth-warning"]
    report = subprocess.check_output([*cli, "--bigkeys"], text=True)
    assert "Sampled 3 keys" in report and "theirs" not in report and "a:" not in report
    assert "has 5000 bytes" in report and "has 3 items" in report

    wait_until(lambda: server.root.map("NS.USAGE a")["clients"] == 1)
    stat = subprocess.Popen(
        ["stdbuf", "-oL", *cli, "--stat", "-i", "0.05"], stdout=subprocess.PIPE, text=True
    )
    stack.enter_context(stat), stack.callback(stat.kill)
    keys, memory, clients, blocked, requests, _, connections, *_ = [stat.stdout.readline() for _ in range(3)][
        2
    ].split()
    assert (keys, clients, blocked, connections) == ("3", "2", "0", "3")
    assert memory.endswith("K") and 5 < float(memory[:-1]) < 10 and int(requests) < 50


def test_top(server, root):
    a, b, s = tenant(server, "a"), tenant(server, "b"), shadow_login(server, "a")
    server.create_tenant("idle")
    a("EVAL", SLOW, 0), a("EVAL", SLOW, 0)
    b.pipeline([f"SET k{n} v" for n in range(300)])
    s.pipeline(["SET k " + "v" * 200_000, "GET k", "GET k"])
    root("NS.USAGE b"), root("NS.SHADOW NS.USAGE a")

    def top(options):
        rows = [dict(zip(row[::2], row[1::2], strict=True)) for row in root("NS.TOP " + options)]
        return [row for row in rows if row["tenant"] not in (None, "default")]

    def order(options):
        return [row["prefix"] for row in top(options)]

    assert order("")[0] == order("by CPU count 1")[0] == "a:" and len(order("COUNT 1")) == 1
    assert order("BY commands") == ["b:", "shadow:a:", "a:"]
    assert order("BY memory") == ["shadow:a:", "b:"] and order("BY keys") == ["b:", "shadow:a:"]
    assert 30 <= float(top("BY commands")[0]["commands_per_sec"]) <= 61
    assert "BY must be" in root.error("NS.TOP BY size") and "COUNT must be" in root.error("NS.TOP COUNT -1")
    assert a.error("NS.TOP").startswith("NOPERM")


def test_no_other_command_gets_into_a_tenant_s_slow_log_by_a_label(server, root):
    a, b = tenant(server, "a"), tenant(server, "b")
    a("SET k v"), root("CONFIG SET slowlog-log-slower-than 0")
    root.pipeline(["MULTI", ["NS.AS", "a", "EVAL", "return 1", 1, "k"], "NS.AS b SET other v"])
    root.pipeline([["EVAL", "return 2", 0, "secret"], "CLIENT GETNAME"])
    assert root("EXEC") == [1, "OK", 2, None]
    b.pipeline(["CLIENT SETNAME x[ns:a]", "GET other", ["EVAL", "return 3", 0], "DBSIZE", "PING"])
    assert [words[1:] for words in logged(a)] == [["return 1", "1", "k"]]


@pytest.mark.parametrize("quota", [0, "1gb"])
def test_info_shows_the_memory_of_a_tenant_s_first_keys_at_once(server, quota):
    _, info = tenant(server, "a", "MAXMEMORY", quota).pipeline([["SET", "k", "x" * 1000], "INFO memory"])
    assert 1000 < int(info.split("used_memory:")[1].split()[0]) < 1500
