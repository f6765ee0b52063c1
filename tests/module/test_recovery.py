"""The registry travels in the RDB and the AOF, and ns.* settings travel with the registry."""

import shutil
import time

import pytest

from harness import encode, wait_until
from harness.logins import can_log_in
from harness.ways import log_in, tenant

FILE = "ns-registry.db"


def lose_the_file(server):
    server.stop(kill=True)
    (server.dir / FILE).unlink()
    server.start()


@pytest.mark.parametrize("kept_in", ["RDB", "AOF", "rewritten AOF"])
def test_the_data_alone_restores_the_logins_and_loads_without_the_module(start, kept_in):
    server = start(*["appendonly yes", "appendfsync always"] * ("AOF" in kept_in))
    root = server.root
    first, second = (root.map("NS.TENANT REGISTER studio MAXKEYS 9") for _ in range(2))
    root.pipeline(
        ["FLUSHALL", "NS.AS t_1 SET k v", "NS.TENANT GRANT t_1 bi READONLY SECRET s", "NS.TENANT DELETE t_2"]
    )
    record = root("NS.TENANT GET t_1")
    if kept_in == "RDB":
        root("SAVE")
    elif kept_in == "rewritten AOF":
        root("BGREWRITEAOF")
        wait_until(lambda: root.info("persistence")["aof_rewrite_in_progress"] == "0")
    lose_the_file(server)
    assert log_in(server, first["app_secret"])("GET k") == log_in(server, "s")("GET k") == "v"
    assert server.root("NS.TENANT GET t_1") == record and not can_log_in(server, second["app_secret"])
    assert server.root.map("NS.TENANT REGISTER third")["tenant_id"] == "t_3"
    assert '"t_1"' in (server.dir / FILE).read_text()

    server.configure(*["appendonly yes"] * ("AOF" in kept_in), module=False)
    server.restart()
    assert server.root("KEYS *") == ["t_1:k"]


def test_many_tenants_come_back_and_a_flush_of_functions_is_undone(server, root):
    def libraries():
        return sorted(library[1] for library in root("FUNCTION LIST"))

    root.pipeline(f"NS.TENANT APPLY t{n} SECRET s{n}" for n in range(100))
    wait_until(lambda: len(libraries()) == 4)
    ours = libraries()
    root("FUNCTION FLUSH")
    root("FUNCTION", "LOAD", "#!lua name=ns_registry_9\nredis.register_function('f', function() end)")
    wait_until(lambda: libraries() == ours)
    root("SAVE"), lose_the_file(server)
    assert len(server.root("NS.TENANT LIST")) == 100 and can_log_in(server, "s99")


@pytest.mark.needs("callers")
def test_only_a_user_that_can_make_users_can_plant_a_registry(server, root):
    server.create_tenant("a")
    app, code = server.user("app", "+@all -@admin ~app:*"), root("FUNCTION LIST WITHCODE")[0][-1]
    dump = root("FUNCTION DUMP")
    for command in ["LOAD", "REPLACE", code], ["RESTORE", dump, "REPLACE"]:
        assert "registry of tenants" in app.error("FUNCTION", *command) and root("FUNCTION", *command)
    assert app("FUNCTION", "LOAD", "#!lua name=own\nredis.register_function('f', function() end)") == "own"


@pytest.mark.parametrize("stale", [FILE, "dump.rdb"])
def test_a_revoked_secret_stays_revoked_if_either_copy_knows_it(server, root, tmp_path, stale):
    root.pipeline(["NS.TENANT APPLY a SECRET old", "NS.TENANT GRANT a x SECRET granted"])
    root.pipeline(["NS.TENANT APPLY b SECRET deleted", "NS.AS a SET k v", "SAVE"])
    shutil.copy(server.dir / stale, tmp_path)
    root.pipeline(["NS.TENANT APPLY a SECRET new", "NS.TENANT REVOKE a x", "NS.TENANT DELETE b", "SAVE"])
    server.stop(kill=True)
    shutil.copy(tmp_path / stale, server.dir)
    server.start()
    assert [
        can_log_in(server, name, secret)
        for name, secret in [("a", "old"), ("a", "granted"), ("b", "deleted")]
    ] == [False] * 3
    assert log_in(server, "new")("GET k") == "v"


@pytest.mark.parametrize(
    "deletion, creation, expected",
    [("DELETE a", "", None), ("DELETE a", "ADOPT", None), ("DELETE a KEEPDATA", "ADOPT", "old")],
)
def test_an_old_rdb_s_keys_show_only_to_a_successor_that_adopted_them(
    server, root, deletion, creation, expected
):
    tenant(server, "a")("SET k old"), tenant(server, "b")("SET k v")
    root.pipeline(["SAVE", f"NS.TENANT {deletion}", f"NS.TENANT CREATE a SECRET new {creation}"])
    for _ in range(2):
        server.restart(kill=True)
        seen = []
        wait_until(
            lambda seen=seen: (
                seen.extend(server.root.pipeline(["NS.AS a GET k"])) or not isinstance(seen[-1], Exception)
            )
        )
        assert seen[-1] == expected and server.root("GET b:k") == "v"
    log_in(server, "new")("SET k new"), server.root("SAVE"), server.restart(kill=True)
    assert log_in(server, "new")("GET k") == "new"


def test_a_replica_with_an_old_rdb_shows_a_successor_nothing_of_it(start, server, root):
    replica = start(f"replicaof 127.0.0.1 {server.port}")
    tenant(server, "a")("SET k old")
    replica.catch_up(server), replica.root("SAVE")
    root.pipeline(["NS.TENANT DELETE a", "NS.TENANT CREATE a SECRET new", "NS.AS a SET l new"])
    wait_until(
        lambda: (replica.dir / FILE).read_text().count('"life":"live"') > 1 and can_log_in(replica, "new")
    )
    replica.configure("replicaof 127.0.0.1 1")
    replica.restart(kill=True)
    assert replica.root("GET a:k") == "old" and replica.root.error("NS.AS a GET k").startswith("NOPERM")
    replica.follow(server)
    wait_until(lambda: replica.root.pipeline(["NS.AS a MGET k l"]) == [[None, "new"]])


def test_another_server_s_rdb_replaces_no_tenant_and_leaks_nothing(start, server):
    ours, elsewhere = server.create_tenant("a"), start()
    theirs = elsewhere.create_tenant("a")
    for node in server, elsewhere:
        node.root("NS.TENANT APPLY both SECRET same")
    elsewhere.root.pipeline(
        ["NS.AS a SET k theirs", "NS.AS both SET k v", "NS.TENANT APPLY b SECRET b", "SAVE"]
    )
    server.stop()
    shutil.copy(elsewhere.dir / "dump.rdb", server.dir)
    server.start()
    assert not can_log_in(server, theirs) and "suspended" in server.root.error("NS.AS a GET k")
    assert "tenant 'a' is suspended" in server.log
    assert can_log_in(server, "b", "b") and log_in(server, "same")("GET k") == "v"
    server.root("NS.TENANT RESUME a")
    assert log_in(server, ours)("GET k") == "theirs"


def setting(server, name="ns.shadow-ttl"):
    return server.root("CONFIG", "GET", name)[1]


def set_and_save(server, value):
    server.root("CONFIG", "SET", "ns.shadow-ttl", value)
    wait_until(
        lambda: (
            (server.dir / FILE).exists()
            and f'"value":"{value.encode().hex()}"' in (server.dir / FILE).read_text()
        )
    )
    wait_until(lambda: "ns:note" in (server.dir / FILE).read_text())


@pytest.mark.needs("callers")
def test_a_confined_user_stays_confined_after_a_failover(start):
    primary, early, late = (start("user carol on >password +@all ~*") for _ in range(3))
    early.follow(primary)
    primary.root("MSET production v carol:own v")
    primary.root("CONFIG SET ns.tenant-users carol ns.shadow-readthrough 'p* é'")
    late.follow(primary)
    for replica in early, late:
        wait_until(lambda replica=replica: setting(replica, "ns.shadow-readthrough") == "p* é")
        wait_until(lambda replica=replica: setting(replica, "ns.tenant-users") == "carol")
        replica.root("REPLICAOF NO ONE")
        assert replica.connect("carol", "password")("KEYS *") == ["own"]


def test_the_later_change_of_a_setting_wins_by_command_or_in_the_file(start):
    server = start("ns.shadow-ttl 100")

    def restart_with(*config):
        time.sleep(0.02)
        server.configure(*config), server.restart()
        value = setting(server)
        wait_until(lambda: f'"value":"{value.encode().hex()}"' in (server.dir / FILE).read_text())
        time.sleep(0.15)
        return value

    set_and_save(server, "200")
    assert restart_with("ns.shadow-ttl 100", "maxclients 99") == "200"
    assert restart_with("ns.shadow-ttl 300") == "300"
    # An edit that has not been started yet is older than this command.
    server.configure("ns.shadow-ttl 400")
    set_and_save(server, "500"), server.restart()
    assert setting(server) == "500"
    server.root.pipeline(["CONFIG REWRITE", "CONFIG SET ns.register-rate 6"]), time.sleep(0.25)
    assert restart_with("ns.shadow-ttl 400") == "400"
    assert restart_with() == "7200" and setting(server, "ns.register-rate") == "6"


def test_a_setting_comes_back_from_the_data_and_never_enters_the_aof_as_a_command(start):
    server = start("appendonly yes", "appendfsync always")
    set_and_save(server, "200")
    server.configure("appendonly yes"), lose_the_file(server)
    assert setting(server) == "200"
    assert not any(b"CONFIG" in path.read_bytes() for path in server.dir.glob("append*/*"))


def test_a_setting_alone_does_not_fix_the_layout(server):
    set_and_save(server, "200")
    server.configure("ns.prefix-format t:%s:"), server.restart()
    assert tenant(server, "a")("SET k v") == "OK" and server.root("KEYS *") == ["t:a:k"]


def last_words(server, *commands):
    """Sends them in one pipeline with the shutdown, so that no tick comes between."""
    server.root.socket.sendall(b"".join(encode(command) for command in commands))
    server.process.wait(20)


@pytest.mark.needs("callers")
def test_a_setting_from_just_before_a_shutdown_is_kept(server):
    last_words(server, "CONFIG SET ns.tenant-users carol", "SHUTDOWN NOSAVE")
    server.start()
    assert server.root.map("CONFIG GET ns.tenant-users") == {"ns.tenant-users": "carol"}


def test_a_snapshot_right_after_a_function_flush_has_the_logins(server):
    secret = server.create_tenant("a")
    last_words(server, "FUNCTION FLUSH", "SHUTDOWN SAVE")
    (server.dir / "ns-registry.db").unlink()
    server.start()
    assert server.root.map("NS.TENANT", "RESOLVE", secret)["tenant_id"] == "a"


def test_an_old_snapshot_gives_a_run_nothing_of_its_predecessor(server, root):
    start = "NS.LOADTEST START r READTHROUGH *"
    root.pipeline(["SET p real", start, "NS.SHADOW RUN r SET k old", "NS.SHADOW RUN r DEL p", "SAVE"])
    root.pipeline(["NS.LOADTEST STOP r", start])
    server.restart(kill=True)
    assert server.root("NS.SHADOW RUN r GET k") is None
    assert wait_until(lambda: server.root("NS.SHADOW RUN r GET p")) == "real"


@pytest.mark.needs("callers")
def test_without_the_acl_command_no_tenant_is_made(start):
    assert "rename-command" in start('rename-command ACL ""').root.error("NS.TENANT CREATE a")
