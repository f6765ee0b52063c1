"""The whole product on Redis Cluster."""

import concurrent.futures
import contextlib
import os
import signal

import pytest

from harness import HAS, Error, StartError, free_port, wait_until
from harness.logins import can_log_in

pytestmark = pytest.mark.needs("callers")


@pytest.fixture
def cluster(start_cluster):
    return start_cluster("cluster-node-timeout 15000")


def create(cluster, name, *options):
    return cluster.connect().map("NS.TENANT", "CREATE", name, *options)["app_secret"]


def total(cluster, *command):
    return sum(
        node.root(*command) for node in cluster.nodes if node.process and node.root("ROLE")[0] == "master"
    )


@contextlib.contextmanager
def frozen(node):
    os.kill(node.process.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(node.process.pid, signal.SIGCONT)


@pytest.mark.parametrize(
    "line, cause",
    [
        ("ns.slot-safe-prefix no", "wrong slots"),
        ("ns.prefix-format {%s:}", "braces"),
        ("ns.shadow-prefix {s}", "braces"),
    ],
)
def test_settings_that_would_misplace_keys_are_refused(start, line, cause):
    with pytest.raises(StartError, match=cause):
        start("cluster-enabled yes", f"cluster-port {free_port()}", line)


def test_every_node_replies_as_it_would_to_the_bare_command(start_cluster):
    cluster = start_cluster(f"io-threads {1 + HAS.io_threads}")
    secret = create(cluster, "acme")
    commands = [
        "SET foo v", "MSET lock 1 queue:{lock} 2", "MSET a 1 b 2", "RPUSH {q}1 x", "BLPOP {q}0 {q}1 1",
        "BLPOP a b 1",
        "LMPOP 1 {q}1 LEFT", "XADD s 1-1 f v", "XREAD STREAMS s 0", "SPUBLISH c m", "ZUNIONSTORE {z}d 1 {z}s",
        "EVAL \"return redis.call('INCR', KEYS[1])\" 1 n", "EVAL 'for i = 1, 2 do end return KEYS' 1 bar",
        "EVAL 'return 1' 2 a b", "SORT {q}1 STORE {q}2", "MULTI", "INCR {t}1", "BLPOP {t}2 1", "EXEC",
        "MULTI", "SET a 1", "SET b 1", "EXEC",
    ]  # fmt: skip
    for node in cluster.nodes:
        expected = node.root.pipeline(commands)
        assert "MOVED" in str(expected) and "CROSSSLOT" in str(expected)
        assert node.connect(secret).pipeline(commands) == expected
        assert node.root.pipeline("NS.SHADOW NS.AS acme " + command for command in commands) == expected
    assert total(cluster, "EVAL", "return #redis.call('KEYS', '*acme:06ky:foo')", 0) == 2


def test_whole_keyspace_commands_work_on_each_shard_and_not_in_transactions(cluster):
    secret = create(cluster, "a")
    a = cluster.connect(secret)
    for n in range(100):
        a("SET", n, n)
    nodes = [node.connect(secret) for node in cluster.nodes]
    assert sum(node("DBSIZE") for node in nodes) == 100
    assert sorted(int(key) for node in nodes for key in node.scan_all()) == list(range(100))
    assert str(nodes[0].pipeline(["MULTI", "FLUSHDB", "EXEC"])[-1]).startswith("EXECABORT")
    assert "not allowed" in nodes[0].error("EVAL", "return redis.call('KEYS', '*')", 0)
    assert [node("FLUSHALL") for node in nodes] == ["OK"] * 3 and total(cluster, "DBSIZE") == 0


def test_a_quota_counts_keys_of_every_slot(start_cluster):
    cluster = start_cluster(shards=1)
    a = cluster.nodes[0].connect(create(cluster, "a", "MAXMEMORY", "2mb"))
    script = ["EVAL", "return redis.call('SET', KEYS[1], ARGV[1])", 1]
    writes = (c for n in range(3000) for c in ([*script, n, "x" * 900], ["SET", f"k{n}", "x" * 900]))
    assert "OOM" in str(a.pipeline(writes)[-1])
    assert a.map("NS.USAGE")["memory"] == pytest.approx(2 << 20, rel=0.1)


def test_the_registry_reaches_a_node_that_joins_or_was_down(cluster):
    sleeper = cluster.nodes[2]
    old = create(cluster, "a")
    assert all(can_log_in(node, old) for node in cluster.nodes)
    assert cluster.nodes[1].root.error("NS.TENANT ROTATE a") == f"MOVED 0 127.0.0.1:{cluster.nodes[0].port}"
    sleeper.stop(kill=True)
    rotated = cluster.nodes[0].root.map("NS.TENANT ROTATE a")
    assert str(sleeper.port) in str(rotated["unreachable"])
    sleeper.start()
    newcomer = cluster.start_node()
    cluster.meet()
    for node in sleeper, newcomer:
        wait_until(lambda node=node: can_log_in(node, rotated["app_secret"]), 2)
        assert not can_log_in(node, old)


def test_a_node_with_another_layout_serves_no_namespace(cluster):
    create(cluster, "a")
    odd = cluster.start_node("ns.prefix-format other:%s:")
    cluster.meet()
    wait_until(lambda: odd.root.info("ns")["ns_layout_ok"] == "0")
    assert cluster.connect()("NS.AS a SET k v") == "OK"


def test_concurrent_registrations_get_unique_ids(start_cluster):
    cluster = start_cluster("ns.register-rate 0")
    create(cluster, "t_3")

    def register(number):
        client = cluster.connect()
        client.port = cluster.nodes[number % 3].port
        return client.map("NS.TENANT REGISTER studio")["tenant_id"]

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        ids = list(pool.map(register, range(30)))
    assert len(set(ids)) == 30 and "t_3" not in ids


def test_a_revoked_secret_stays_revoked_when_a_node_that_missed_it_takes_over(start_cluster):
    cluster = start_cluster(replicas=True)
    leader, heir = cluster.primaries[0], cluster.replicas[0]
    old = create(cluster, "a")
    wait_until(lambda: (heir.dir / "ns-registry.db").exists())
    heir.stop(kill=True)
    new = leader.root.map("NS.TENANT ROTATE a")["app_secret"]
    leader.stop(kill=True)
    heir.start()
    heir.root("CLUSTER FAILOVER TAKEOVER")
    heir.root.pipeline(["NS.TENANT SET a MAXKEYS 5"])
    leader.start()
    for node in cluster.nodes:
        wait_until(
            lambda node=node: can_log_in(node, new) and node.root.map("NS.TENANT GET a")["maxkeys"] == 5
        )
        assert not can_log_in(node, old)


def test_admin_commands_act_on_all_shards(cluster):
    admin, last = cluster.connect(), cluster.nodes[2].root
    a = cluster.connect(create(cluster, "a"))
    for n in range(60):
        (
            a("SET", n, n),
            a("NS.SHADOW", "SET", n, n),
            admin("NS.SHADOW", "SET", n, n),
            admin("SET", f"old{n}", n),
        )
    assert last.map("NS.LOADTEST STATUS")["keys"] == 120
    last("NS.LOADTEST PAUSE")
    assert all(node.root.info("ns")["ns_shadow_state"] == "paused" for node in cluster.nodes)
    assert last.map("NS.LOADTEST PURGE TENANT a") == {"deleted": 60, "skipped": 0}

    assert "would change its slot" in last.error("NS.TENANT IMPORT a MATCH old* STRIP old")
    assert last.map("NS.TENANT IMPORT a MATCH old*") == {"moved": 60, "skipped": 0} and a("GET old7") == "7"

    admin("NS.TENANT DELETE a KEEPDATA")
    cluster.nodes[0].root("FLUSHALL")
    with pytest.raises(Error, match="ADOPT"):
        create(cluster, "a")
    create(cluster, "a", "ADOPT")
    admin("NS.TENANT DELETE a")
    wait_until(lambda: total(cluster, "EVAL", "return #redis.call('KEYS', 'a:*')", 0) == 0)


def test_no_success_is_reported_for_a_shard_that_is_silent(cluster):
    leader, silent = cluster.nodes[0], cluster.nodes[2]
    cluster.connect(create(cluster, "a"))("SET foo v")
    commands = [
        "LOADTEST PURGE",
        "LOADTEST PURGE ASYNC",
        "LOADTEST PAUSE",
        "LOADTEST STATUS",
        "TENANT CREATE b",
        "TENANT DELETE a",
    ]
    with frozen(silent):
        clients = [leader.connect() for _ in commands]
        for client, command in zip(clients, commands, strict=True):
            client.send("NS." + command)
        for client in clients:
            reply = client.read()
            assert isinstance(reply, Error) and f"127.0.0.1:{silent.port}" in str(reply)
    assert leader.root("NS.TENANT LIST") == []
    wait_until(lambda: silent.root("DBSIZE") == 0 and silent.root.info("ns")["ns_shadow_state"] == "paused")


def test_keyspace_events_come_once(start_cluster):
    cluster = start_cluster("notify-keyspace-events E$", shards=1, replicas=True)
    secret = create(cluster, "acme")
    wait_until(lambda: can_log_in(cluster.replicas[0], secret))
    listener = cluster.nodes[0].connect(secret)
    listener("SUBSCRIBE __keyevent@0__:set")
    cluster.connect(secret)("SET k v")
    assert listener.read()[2] == "k" and listener.is_silent(0.5)


def test_a_replica_serves_reads_and_scripts(start_cluster):
    cluster = start_cluster(shards=1, replicas=True)
    secret = create(cluster, "a")
    cluster.connect(secret)("XADD s 1-1 f v")
    cluster.replicas[0].catch_up(cluster.primaries[0])
    reader = cluster.replicas[0].connect(secret)
    reader("READONLY")
    assert reader("XREAD STREAMS s 0")[0][0] == "s"
    assert reader("EVAL_RO", "for i = 1, 2 do end return redis.call('XLEN', KEYS[1])", 1, "s") == 1
