"""Named runs: each load test has a namespace, a login, limits and a report of its own."""

import pytest

from harness import Error, wait_until
from harness.ways import log_in, run_login, shadow_login, tenant


def test_two_teams_do_not_meet(server, root):
    first, second, unnamed = run_login(server, "one"), run_login(server, "two"), shadow_login(server)
    for client, name in (first, "one"), (second, "two"), (unnamed, "unnamed"):
        client("MSET", "k", name, name, 1)
    assert [sorted(c("KEYS *")) for c in (first, second, unnamed)] == [
        ["k", "one"],
        ["k", "two"],
        ["k", "unnamed"],
    ]
    assert root("NS.SHADOW RUN two GET k") == "two" and len(root("KEYS shadow:*")) == root("DBSIZE") == 6
    [stored] = root("KEYS shadow:*:one:k")
    assert unnamed.error("DEL", stored.removeprefix("shadow:")).startswith("NOPERM")
    assert unnamed.error("NS.SHADOW RUN one GET k").startswith("NOPERM")
    assert first.error("NS.SHADOW RUN two GET k").startswith("NOPERM")
    unnamed("FLUSHALL"), first("FLUSHALL")
    assert (second("DBSIZE"), root("DBSIZE")) == (2, 2)


def test_start_shows_the_login_and_stop_gives_the_report(server, root):
    login = root.map("NS.LOADTEST START sale ttl 60 MAXMEMORY 1MB")
    assert list(login) == ["username", "password", "prefix"]
    run = log_in(server, login["username"], login["password"])
    replies = run.pipeline(f"SET k{n} {'x' * 1000}" for n in range(2000))
    stored = replies.count("OK")
    assert 800 < stored < 1100 and "the run has used up its MAXMEMORY" in str(replies[-1])
    assert 55 < root("TTL", login["prefix"] + "k0") <= 60 and root("NS.SHADOW SET other v") == "OK"
    [listed] = root("NS.LOADTEST LIST")
    assert dict(zip(listed[::2], listed[1::2], strict=True)).items() >= {"run": "sale", "ttl": 60}.items()
    assert root.map("NS.LOADTEST STATUS RUN sale").items() >= {"keys": stored, "maxmemory": 1 << 20}.items()
    assert f"keys={stored}," in root.info("ns_runs")["ns_run_sale"]

    report = root.map("NS.LOADTEST STOP sale")
    expected = {"commands": 2000, "refused": 2000 - stored, "dropped": 0, "evictions": 0, "deleted": stored}
    assert report.items() >= expected.items() and report["cpu_usec"] > 0
    assert report["peak_memory"] == pytest.approx(1 << 20, rel=0.15) and report["duration"] < 60
    assert run.is_closed() and root("KEYS *") == ["shadow:other"] and root("NS.LOADTEST LIST") == []
    assert "no run" in root.error("NS.SHADOW RUN sale GET k0")


def test_pause_and_purge_take_one_run_or_all(server, root):
    first, second = run_login(server, "one"), run_login(server, "two")
    first("SET k v"), second("SET k v"), root("NS.LOADTEST PAUSE RUN one")
    assert "paused" in first.error("SET k w") and second("SET k w") == "OK"
    assert [root.map(f"NS.LOADTEST STATUS RUN {run}")["state"] for run in ("one", "two")] == [
        "paused",
        "running",
    ]
    root("NS.LOADTEST RESUME RUN one"), root("NS.LOADTEST PAUSE")
    assert "paused" in second.error("SET k w")
    assert root.map("NS.LOADTEST PURGE RUN one")["deleted"] == 1 and second("GET k") == "w"
    assert root.map("NS.LOADTEST PURGE")["deleted"] == 1 and second("DBSIZE") == root("DBSIZE") == 0


def test_a_run_for_a_tenant_has_its_keys_its_limits_and_its_fate(server, root):
    a, b = tenant(server, "a", "MAXKEYS", 2), tenant(server, "b")
    a("SET k a"), b("SET k b"), root("SET k root")
    run = run_login(server, "r", "TENANT", "a", "READTHROUGH", "*")
    assert (run("GET k"), a("NS.SHADOW RUN r GET k"), root("NS.SHADOW RUN r NS.AS a GET k")) == ("a",) * 3
    assert run.error("NS.AS b GET k").startswith("NOPERM") and b.error("NS.SHADOW RUN r GET k").startswith(
        "NOPERM"
    )
    assert "key quota" in run.error("MSET x 1 y 2 z 3")
    root("NS.TENANT SUSPEND a")
    assert "suspended" in run.error("GET k")
    root("NS.TENANT DELETE a")
    tenant(server, "a")("SET k successor")
    assert "deleted" in run.error("GET k")


def test_a_run_of_the_whole_server_acts_for_each_tenant(server, root):
    tenant(server, "a")("SET k a"), root("SET k root")
    run = run_login(server, "r", "READTHROUGH", "k a:*", "MAXMEMORY", "200kb")
    assert (run("MGET k a:k"), run("NS.AS a APPEND k +"), run("NS.AS a KEYS *")) == (["root", None], 2, ["k"])
    replies = run.pipeline(f"NS.AS a SET k{n} {'x' * 1000}" for n in range(400))
    assert "the run has used up" in str(replies[-1])
    assert root.map("NS.LOADTEST PURGE TENANT a")["deleted"] == 1 + replies.count("OK")
    assert run("NS.AS a GET k") == "a"


def test_a_run_outlasts_a_restart_and_a_failover(start, server, root):
    replica = start()
    replica.follow(server)
    login = root.map("NS.LOADTEST START r TTL 600")
    root.pipeline(["NS.SHADOW RUN r INCR n", "NS.LOADTEST PAUSE RUN r"])
    wait_until(lambda: root.pipeline(["SAVE"]) == ["OK"])
    replica.catch_up(server)
    replica.root("REPLICAOF NO ONE")
    server.restart()
    for node in server, replica:
        run = log_in(node, login["username"], login["password"])
        assert run("KEYS *") == ["n"] and "paused" in run.error("INCR n")
        node.root("NS.LOADTEST RESUME RUN r")
        assert run("INCR n") == 2 and node.root.map("NS.LOADTEST STOP r")["deleted"] == 1


@pytest.mark.needs("callers")
def test_a_run_spans_a_cluster(start_cluster):
    cluster = start_cluster()
    admin = cluster.connect()
    for n in range(30):
        admin("SET", n, n)
    login = admin.map("NS.LOADTEST START r READTHROUGH *")
    run = cluster.connect(login["username"], login["password"])
    assert [run("INCR", n) for n in range(10)] == list(range(1, 11)) and run("DEL 10") == 1
    assert (run("GET 10"), run("GET 11"), admin("NS.SHADOW RUN r GET 3")) == (None, "11", "4")
    assert cluster.nodes[2].root.map("NS.LOADTEST STATUS RUN r")["keys"] == 10
    for node in cluster.nodes:
        node.connect(login["password"])("FLUSHDB")
    assert [run("GET", n) for n in range(30)] == [None] * 30
    admin("NS.LOADTEST STOP r")
    wait_until(lambda: sum(node.root("DBSIZE") for node in cluster.nodes) == 30)


@pytest.mark.parametrize(
    "command, cause",
    [
        ("START r", "running already"),
        ("START a:b", "a run's name is"),
        ("START s TTL 0", "always expires"),
        ("START s TENANT nobody", "no tenant"),
        ("START s MAXMEMORY lots", "must be a size"),
        ("STOP s", "no run"),
        ("STATUS RUN s", "no run"),
        ("PAUSE r", "unknown option"),
    ],
)
def test_bad_input_names_its_cause(root, command, cause):
    root("NS.LOADTEST START r")
    [reply] = root.pipeline(["NS.LOADTEST " + command])
    assert isinstance(reply, Error) and cause in str(reply) and len(root("NS.LOADTEST LIST")) == 1


def test_the_peak_of_a_short_run_counts_its_last_write(root):
    root("NS.LOADTEST START short")
    replies = root.pipeline(
        [["NS.SHADOW", "RUN", "short", "SET", "k", "v" * 100_000], "NS.LOADTEST STOP short"]
    )
    assert 100_000 < replies[1][replies[1].index("peak_memory") + 1] < 130_000
