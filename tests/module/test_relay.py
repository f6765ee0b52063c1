"""What the relay must get right that the server gets right by itself."""

import time

import pytest

from harness import LIBRARY, Error, encode, free_port, wait_until
from harness.ways import shadow_login, tenant


@pytest.mark.needs("vadd")
@pytest.mark.parametrize("who", ["quota", "shadow"])
def test_another_module_s_command_may_block_in_the_relay(server, root, who):
    root("VADD real VALUES 2 1 1 x"), root("CONFIG SET ns.shadow-readthrough real")
    client = tenant(server, "a", "MAXKEYS", 5) if who == "quota" else shadow_login(server)
    writes = ["VADD v VALUES 2 1 1 x", *(f"VADD v VALUES 2 1 {n} y{n} CAS" for n in range(50))]
    assert client.pipeline([*writes, "VCARD v"]) == [1] * 51 + [51]
    assert client.pipeline(["MULTI", "VADD v VALUES 2 9 9 z CAS", "EXEC"])[-1] == [1]
    assert client("VSIM real VALUES 2 1 1") == ([] if who == "quota" else ["x"])
    assert who == "quota" or root("TTL shadow:v") > 0
    assert client.pipeline(["VADD real VALUES 2 1 2 y", "VCARD real"]) == [1, 1 if who == "quota" else 2]
    assert root("VCARD real") == 1
    client.send("VADD v VALUES 2 7 7 left CAS"), client.close()
    wait_until(lambda: root.info("clients")["blocked_clients"] == "0")


@pytest.mark.parametrize("slow", ["KEYS x", "BLPOP nothing 0.05", "NS.TENANT LIST"])
def test_a_pipeline_that_is_cut_behind_a_blocking_command_is_answered(server, root, slow):
    """Valkey 9 stops at a command that it had parsed part of."""
    root("DEBUG POPULATE 100000 a")
    client = root if slow.startswith("NS.") else tenant(server, "a", "ADOPT")
    first, second = (encode(client.hook(line.split())) for line in (slow, "SET k " + "v" * 40))
    for _ in range(3):
        client.socket.sendall(first + second[:20])
        time.sleep(0.002)
        client.socket.sendall(second[20:])
        assert not isinstance(client.read(), Error) and client.read() == "OK"


@pytest.mark.parametrize(
    "call",
    [
        "SORT s BY nosort",
        "SORT s BY nosort DESC GET # LIMIT 0 2",
        "SORT l BY nosort",
        "NOSUCH k",
        "XGROUP NOSUCH k",
        "XREAD BLOCK 0 STREAMS x $",
        "BLPOP nothing 0",
        "SUBSCRIBE c",
        "CONFIG GET databases",
    ],
)
def test_a_script_s_call_is_answered_as_on_a_private_server(start, a, call):
    stock = start(module=False).root
    script = ["EVAL", "return redis.pcall(unpack(ARGV))", 0, *call.split()]
    commands = ["SADD s c a b", "RPUSH l c a b", script]
    assert a.pipeline(commands) == stock.pipeline(commands)


def test_a_user_that_is_held_to_one_database_can_list_and_run_scripts(server, root):
    if root.pipeline(["ACL SETUSER probe db=1"]) != ["OK"]:
        pytest.skip("the server's ACL knows no databases")
    w = server.user("w", "+@all ~w:* db=1")
    w("SELECT 1"), w("NS.SET k v")
    assert (w("NS.KEYS *"), w("NS.EVAL", "return redis.call('GET', KEYS[1])", 1, "k")) == (["k"], "v")
    assert "NOPERM" in w.error("NS.EVAL", "redis.call('SELECT', 0) return redis.call('GET', 'k')", 0)
    assert "NOPERM" in w.error("NS.EVAL", "redis.call('MOVE', 'k', 0)", 0)


def test_a_move_needs_no_further_permission_where_the_server_has_no_fault(server, root):
    server.create_tenant("a")
    mover = server.user("mover", "+move +set ~*")
    mover("SET k v")
    if root.info("server").get("valkey_version", "").startswith("9."):
        root("ACL SETUSER mover +ns.relay|cross")
    assert mover("MOVE k 1") == 1


def test_a_write_after_a_long_command_gets_its_whole_ttl(server):
    a = tenant(server, "a", "DEFAULT-TTL", 1)
    busy = "local function now() local t = redis.call('TIME') return t[1] + t[2] / 1e6 end "
    busy += "local stop = now() + 1.2 while now() < stop do end"
    assert a.pipeline([["EVAL", busy, 0], "SET k v", "GET k"])[-1] == "v"


@pytest.mark.needs("hexpire")
@pytest.mark.parametrize("then", ["", "redis.call('HINCRBY', 'g', 'n', 1)"])
def test_a_write_that_removes_and_remakes_its_key_leaves_it_a_ttl(server, root, then):
    root("DEBUG SET-ACTIVE-EXPIRE 0")
    s = shadow_login(server)
    s("HSET g n 1"), s("HPEXPIRE g 5 FIELDS 1 n")
    time.sleep(0.02)
    s("EVAL", "redis.call('HINCRBY', 'g', 'n', 1) " + then, 0)
    assert root("TTL shadow:g") > 7000


def test_no_callback_outlives_an_unload(server, root):
    for delay in 0, 0.001, 0.002, 0.004, 0.006:
        root("EVAL", "for i = 1, 20000 do redis.call('NS.SHADOW', 'SET', i, 1) end", 0)
        root("NS.LOADTEST PURGE ASYNC")
        time.sleep(delay)
        wait_until(lambda: root.pipeline(["MODULE UNLOAD ns"]) == ["OK"])
        time.sleep(0.02)
        assert root("MODULE", "LOAD", LIBRARY) == "OK"
    root.pipeline(["NS.SHADOW GET n", "MULTI", "NS.SHADOW INCR n", "MODULE UNLOAD ns", "EXEC"])
    assert root("TTL shadow:n") > 0


@pytest.mark.needs("callers")
@pytest.mark.parametrize("where", ["transaction", "cluster replica"])
def test_a_runaway_script_can_be_killed_wherever_it_runs(start, start_cluster, where):
    runaway = ["NS.EVAL_RO", "while true do end", 0]
    if where == "transaction":
        server, commands = start(), ["MULTI", runaway, "EXEC"]
    else:
        server, commands = start_cluster(shards=1, replicas=True).replicas[0], ["READONLY", runaway]
    server.root("CONFIG SET busy-reply-threshold 20")
    client = server.connect()
    client.socket.sendall(b"".join(map(encode, commands)))
    time.sleep(0.1)
    server.root.pipeline(["SCRIPT KILL"])
    assert "cript" in str([client.read() for _ in commands][-1])
    assert server.root("PING") == "PONG"


@pytest.mark.needs("io_threads")
def test_a_cluster_node_with_io_threads_relays_pipelines(start_cluster):
    cluster = start_cluster("io-threads 2", shards=1, replicas=True)
    node = cluster.nodes[0]
    secret = node.create_tenant("a", "MAXKEYS", 100)
    script = ["EVAL", "return redis.call('INCR', KEYS[1])", 1, "{t}n"]
    commands = ["RPUSH {t}q x", "LMPOP 2 {t}p {t}q LEFT", script, "XREAD STREAMS {t}x 0", "SORT {t}q GET #"]
    clients = [node.connect(secret) for _ in range(4)]
    for client in clients:
        client.socket.sendall(b"".join(map(encode, commands * 400)))
    assert not any(isinstance(client.read(), Error) for client in clients for _ in range(2000))
    assert clients[0]("GET {t}n") == "1600"
    cluster.replicas[0].catch_up(node)
    assert node.root("DEBUG DIGEST") == cluster.replicas[0].root("DEBUG DIGEST")


@pytest.mark.needs("callers")
def test_a_cluster_client_can_ask_where_a_twin_has_its_keys(start):
    root = start("cluster-enabled yes", f"cluster-port {free_port()}").root
    assert root("COMMAND GETKEYS NS.ZUNION 2 {t}a {t}b WITHSCORES") == ["{t}a", "{t}b"]
    assert "movablekeys" in root("COMMAND INFO ns.zunion")[0][2]


@pytest.mark.parametrize(
    "before, held",
    [([], "NS.BLPOP l 0"), (["MULTI", "NS.BLPOP l 0"], "EXEC"), (["MULTI", "NS.HELP", "SET k v"], "EXEC")],
)
def test_the_module_stays_while_a_pause_holds_one_of_its_commands(server, root, before, held):
    client = server.connect()
    client.pipeline(["NS.RPUSH l x", *before]), root("CLIENT PAUSE 60000 WRITE"), client.send(held)
    wait_until(lambda: root.info("clients")["blocked_clients"] == "1")
    refused, _, _ = root.pipeline(["MODULE UNLOAD ns", "CLIENT UNPAUSE", "MODULE UNLOAD ns"])
    assert "Error unloading" in str(refused) and isinstance(client.read(), list)


def test_a_transaction_cannot_unload_the_module_under_its_later_commands(root):
    refused, popped = root.pipeline(["NS.RPUSH l x", "MULTI", "MODULE UNLOAD ns", "NS.BLPOP l 0", "EXEC"])[-1]
    assert "Error unloading" in str(refused) and popped == ["l", "x"]
