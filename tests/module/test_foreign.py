"""A key that an ordinary client wrote under the shadow prefix is not test data, with a TTL or without."""

import pytest

from harness import wait_until
from harness.resharding import move_slot
from harness.ways import shadow_login

FOREIGN = "SET shadow:device:1 x EX 500"


def registry(server):
    path = server.dir / "ns-registry.db"
    return path.read_text() if path.exists() else ""


@pytest.mark.parametrize(
    "write", [FOREIGN, ["EVAL", "return redis.call('SETEX', 'shadow:device:1', 500, 'x')", 0]]
)
def test_nothing_removes_it_and_test_data_goes_as_before(server, root, write):
    s = shadow_login(server)
    s("MSET before v device:1 taken-over")
    assert root.pipeline([write]) == ["OK"]
    assert s.pipeline(["SET after v", "DEL before", "SET before w"]) == ["OK", 1, "OK"]
    assert "not test data" in s.error("DEL device:1")
    for option in "DRYRUN", "":
        assert root.map(f"NS.LOADTEST PURGE {option}") == {"deleted": 2, "skipped": 1}
    assert s.pipeline(["SET k v", "FLUSHALL"]) == ["OK", "OK"]
    s("SET k v")
    root.pipeline(["CONFIG SET maxmemory 1", "PING", "CONFIG SET maxmemory 0"])
    assert root("KEYS *") == ["shadow:device:1"]


def test_a_key_of_unknown_origin_is_left_to_expire(start, server, root):
    replica = start()
    replica.follow(server)
    root.pipeline(["NS.SHADOW SET old v", FOREIGN])
    wait_until(lambda: all("foreign" in registry(node) for node in (server, replica)))
    replica.catch_up(server)
    replica.root("REPLICAOF NO ONE")
    root("SAVE")
    server.restart(kill=True)
    for node in server, replica:
        node.root("NS.SHADOW SET new v")
        assert node.root.map("NS.LOADTEST PURGE") == {"deleted": 1, "skipped": 2}


@pytest.mark.needs("callers")
def test_resharding_makes_no_test_data_of_it(start_cluster):
    cluster = start_cluster(shards=2)
    client, (source, target) = cluster.connect(), cluster.primaries
    foreign = client.map("NS.SHADOW NS.WHOAMI")["prefix"] + "{b}foreign"
    client("NS.SHADOW SET {b}test v")
    move_slot(3300, source, target)
    assert client.map("NS.LOADTEST PURGE") == {"deleted": 1, "skipped": 0}
    client("SET", foreign, "x", "EX", 500)
    wait_until(lambda: all("foreign" in registry(node) for node in cluster.nodes))
    move_slot(3300, target, source)
    assert client.map("NS.LOADTEST PURGE") == {"deleted": 0, "skipped": 1}


def test_where_that_never_happened_test_data_outlasts_a_restart_as_such(server, root):
    root.pipeline(["NS.SHADOW SET k v", "SAVE"])
    server.restart()
    assert server.root.map("NS.LOADTEST PURGE") == {"deleted": 1, "skipped": 0}


@pytest.mark.needs("callers")
def test_a_client_that_has_not_logged_in_marks_nothing(server, root):
    shadow_login(server)("SET device:1 test")
    root("CONFIG SET requirepass secret")
    assert server.connect().error(FOREIGN).startswith("NOAUTH")
    assert root.map("NS.LOADTEST PURGE") == {"deleted": 1, "skipped": 0}


def test_it_does_not_stop_a_login_unless_it_has_no_ttl(server, root):
    root(FOREIGN)
    assert "not test data" in shadow_login(server).error("DEL device:1")
    root("PERSIST shadow:device:1")
    assert "1 of its keys have no TTL" in root.error("NS.LOADTEST LOGIN")


def test_a_run_outlasts_a_restart_beside_it(server, root):
    root.pipeline(["NS.LOADTEST START r", "NS.SHADOW RUN r SET old v", FOREIGN])
    wait_until(lambda: "foreign" in registry(server))
    root("SAVE")
    server.restart(kill=True)
    assert server.root("NS.SHADOW RUN r APPEND old w") == 2
    assert server.root.map("NS.LOADTEST STOP r")["deleted"] == 1
    assert server.root("KEYS *") == ["shadow:device:1"]


def test_a_new_run_never_inherits_one(root):
    root("SET", root.map("NS.LOADTEST START r")["prefix"] + "k", "x", "EX", 500)
    assert root.map("NS.LOADTEST STOP r")["deleted"] == 0
    assert "choose another name" in root.error("NS.LOADTEST START r")


@pytest.mark.parametrize(
    "command", ["GETEX shadow:k EX 500", ["EVAL", "return redis.call('EXPIRE', 'shadow:k', 500)", 0]]
)
def test_an_old_one_stays_foreign_however_it_gets_its_first_ttl(start, command):
    server = start(module=False)
    server.root.pipeline(["SET shadow:k real", "SAVE"])
    server.configure()
    server.restart()
    server.root.pipeline([command])
    assert server.root.map("NS.LOADTEST PURGE") == {"deleted": 0, "skipped": 1}


@pytest.mark.needs("callers")
def test_it_is_foreign_from_when_its_transaction_runs(server, root):
    s = shadow_login(server)
    root.pipeline(["MULTI", FOREIGN]), s("SET device:1 test"), root("EXEC")
    assert root.map("NS.LOADTEST PURGE") == {"deleted": 0, "skipped": 1}


def test_it_stays_foreign_in_another_database(server, root):
    root(FOREIGN), shadow_login(server).pipeline(["SELECT 1", "SET device:1 test", "DEL device:1"])
    root("MOVE shadow:device:1 1")
    assert root.map("NS.LOADTEST PURGE") == {"deleted": 0, "skipped": 1}
