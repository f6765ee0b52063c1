"""The registry survives crashes, bad disks and old config files, and reaches every replica."""

import os
import random
import shutil
import subprocess
import threading
import time

import pytest

from harness import SERVER, Client, StartError, free_port, wait_until
from harness.logins import can_log_in
from harness.ways import log_in

FILE = "ns-registry.db"


def test_a_tenant_survives_all_that_takes_keys_and_users(start):
    server = start("maxmemory-policy allkeys-lru")
    secret = server.create_tenant("a")
    server.root.pipeline(["FLUSHALL", "CONFIG SET maxmemory 1", "SET k v", "ACL DELUSER a"])
    assert can_log_in(server, "a", secret)
    server.restart(kill=True)
    assert log_in(server, "a", secret)("SET k v") == "OK"
    server.root("CONFIG REWRITE")
    server.restart(kill=True)
    assert log_in(server, secret)("SET k v") == "OK"


def test_killed_at_random_it_keeps_every_acknowledged_tenant_and_no_half_one(start):
    server, rng, acknowledged = start("ns.register-rate 0"), random.Random(4), {}

    def register():
        client = Client(server.port)
        try:
            while True:
                created = client.map("NS.TENANT REGISTER studio MAXKEYS 7")
                assert acknowledged.setdefault(created["tenant_id"], created) is created
        except OSError:
            client.close()

    for _ in range(12):
        threads = [threading.Thread(target=register) for _ in range(3)]
        [thread.start() for thread in threads]
        time.sleep(rng.uniform(0.02, 0.1))
        server.stop(kill=True)
        [thread.join() for thread in threads]
        server.start()
    records = [dict(zip(record[::2], record[1::2], strict=True)) for record in server.root("NS.TENANT LIST")]
    assert len(acknowledged) > 12 and acknowledged.keys() <= {record["tenant_id"] for record in records}
    assert all(record["maxkeys"] == 7 for record in records)
    assert all(can_log_in(server, created["app_secret"]) for created in acknowledged.values())
    wait_until(lambda: {record["tenant_id"] for record in records} <= set(server.root("ACL USERS")))


@pytest.mark.parametrize("saved_by", ["ACL SAVE", "CONFIG REWRITE"])
def test_a_revoked_secret_never_comes_back_from_an_old_file(start, tmp_path, saved_by):
    (tmp_path / "users.acl").touch()
    server = start(*[f"aclfile {tmp_path}/users.acl"] * (saved_by == "ACL SAVE"))
    rotated, deleted, suspended = (server.create_tenant(name) for name in ["rotated", "deleted", "suspended"])
    server.root(saved_by)
    current = server.root.map("NS.TENANT ROTATE rotated")["app_secret"]
    server.root.pipeline(["NS.TENANT DELETE deleted", "NS.TENANT SUSPEND suspended"])
    newer = server.create_tenant("newer")

    logins = [
        ("rotated", rotated),
        ("deleted", deleted),
        ("suspended", suspended),
        ("rotated", current),
        ("newer", newer),
    ]
    for bring_back in [server.restart, *[lambda: server.root("ACL LOAD")] * (saved_by == "ACL SAVE")]:
        bring_back()
        assert [can_log_in(server, *login) for login in logins] == [False, False, False, True, True]
        wait_until(lambda: "deleted" not in server.root("ACL USERS"))


def test_the_registry_wins_over_an_edited_acl_file(start, tmp_path):
    users = tmp_path / "users.acl"
    users.touch()
    server = start(f"aclfile {users}")
    server.create_tenant("a")
    given = server.root("ACL GETUSER a")
    server.root("ACL SAVE")
    users.write_text(users.read_text().replace("~a:*", "~b:* ~a:*"))
    assert "~b:*" in str(server.root.pipeline(["ACL LOAD", "ACL GETUSER a"]))
    wait_until(lambda: server.root("ACL GETUSER a") == given)


def test_after_the_file_is_lost_nobody_gets_the_old_keys(server):
    server.root("NS.TENANT REGISTER first")
    server.root.pipeline(["NS.AS t_1 SET k old", "FUNCTION FLUSH", "SAVE"])
    server.stop()
    (server.dir / FILE).unlink()
    server.start()
    assert server.root.map("NS.TENANT REGISTER second")["tenant_id"] == "t_2"


def test_a_full_or_read_only_disk_gives_an_error_and_no_tenant(small_disk, start):
    server = start(f"ns.registry-file {small_disk}/registry")
    secret = server.create_tenant("a")
    with pytest.raises(OSError), (small_disk / "filler").open("wb", buffering=0) as filler:
        while filler.write(b"x" * 4096):
            pass
    replies = server.root.pipeline(f"NS.TENANT CREATE t{n}" for n in range(20))
    made = 1 + sum(isinstance(reply, list) for reply in replies)
    assert "No space left" in str(replies[-1]) and len(server.root("NS.TENANT LIST")) == made
    assert "t19" not in server.root("ACL USERS")
    (small_disk / "filler").unlink()
    server.create_tenant("t19")

    server.stop(kill=True)
    subprocess.run(["mount", "-o", "remount,ro", small_disk], check=True)
    server.start()
    assert "Read-only" in server.root.error("NS.TENANT CREATE b")
    assert can_log_in(server, secret) and len(server.root("NS.TENANT LIST")) == made + 1


def test_a_missing_directory_gives_an_error_and_no_tenant(start, tmp_path):
    root = start(f"ns.registry-file {tmp_path}/missing/registry").root
    assert "cannot write the registry" in root.error("NS.TENANT CREATE a")
    assert root("NS.TENANT LIST") == []


@pytest.mark.parametrize(
    "damage, cause",
    [
        (lambda data: data[: len(data) // 2], "damaged"),
        (lambda data: data[: data.rindex(b"\n", 0, -1) + 1], "bytes are missing"),
        (lambda data: data.replace(b'"id":"a"', b'"id":"z"'), "line 3 is damaged"),
        (lambda data: data.replace(b"registry 2", b"registry 3"), "format version 3"),
        (lambda data: b"", "does not start with"),
    ],
)
def test_a_damaged_file_stops_the_load_and_is_left_alone(server, damage, cause):
    server.create_tenant("a"), server.create_tenant("b")
    server.stop()
    damaged = damage((server.dir / FILE).read_bytes())
    (server.dir / FILE).write_bytes(damaged)
    with pytest.raises(StartError, match=cause):
        server.start()
    assert (server.dir / FILE).read_bytes() == damaged


def test_a_copy_taken_at_any_time_restores_beside_an_rdb(start, server):
    secret = server.create_tenant("a")
    log_in(server, secret)("SET k v")
    server.root("SAVE")
    assert (server.dir / FILE).stat().st_mode & 0o077 == 0
    admin = server.connect()
    writer = threading.Thread(target=lambda: [admin("NS.TENANT SET a MAXKEYS 9") for _ in range(1050)])
    writer.start()
    for _ in range(3):
        elsewhere = start(start=False)
        for name in FILE, "dump.rdb":
            shutil.copy(server.dir / name, elsewhere.dir)
        elsewhere.start()
        assert log_in(elsewhere, secret)("GET k") == "v"
    writer.join()
    assert len((server.dir / FILE).read_text().splitlines()) < 1000


def test_two_servers_in_one_directory_do_not_share_the_file(start, server):
    early = start(f"dir {server.dir}")
    secret = server.create_tenant("a")
    assert "another server" in early.root.error("NS.TENANT CREATE b")
    with pytest.raises(StartError, match="another server is using it"):
        start(f"dir {server.dir}")
    server.restart()
    assert can_log_in(server, secret) and len(server.root("NS.TENANT LIST")) == 1


def test_a_file_that_is_removed_is_written_anew(server):
    secret = server.create_tenant("a")
    os.remove(server.dir / FILE)
    server.create_tenant("b")
    server.restart(kill=True)
    assert can_log_in(server, secret)


def test_a_deletion_cut_short_by_a_restart_goes_on(server):
    server.create_tenant("a")
    server.root.pipeline(["DEBUG POPULATE 300000 a", "SET b:k v", "SAVE", "NS.TENANT DELETE a"])
    server.restart(kill=True)
    wait_until(lambda: server.root("DBSIZE") == 1)


def test_other_fixed_settings_than_the_registry_s_turn_namespaces_off(server):
    secret = server.create_tenant("a")
    server.configure("ns.prefix-format other:%s:")
    server.restart()
    assert "ns.prefix-format '%s:'" in server.log
    for client, command in (log_in(server, secret), "SET k v"), (server.root, "NS.TENANT CREATE b"):
        assert "the registry was set up with" in client.error(command)
    assert server.root("DBSIZE") == 0


def test_a_replica_with_other_fixed_settings_says_so(start, server):
    replica = start("ns.shadow-prefix test:")
    replica.follow(server)
    wait_until(lambda: "the primary was set up with" in str(replica.root.pipeline(["NS.GET k"])))
    assert replica.root("GET k") is None


def test_replicas_have_the_registry_however_they_are_attached(start, server):
    early = server.create_tenant("early")
    replica, chained = start(), start()
    replica.follow(server)
    late = server.create_tenant("late")
    replica.catch_up(server)
    chained.follow(replica)
    for node in replica, chained:
        wait_until(lambda node=node: can_log_in(node, early) and can_log_in(node, late))
    assert replica.root.error("NS.TENANT CREATE c").startswith("READONLY")
    assert server.root.info("stats")["sync_full"] == "1"

    connection = chained.connect(early)
    server.root("NS.TENANT DELETE early")
    wait_until(connection.is_closed)
    wait_until(lambda: "deleted" in (chained.dir / FILE).read_text())
    chained.restart()
    assert can_log_in(chained, late) and not can_log_in(chained, early)


def test_tenants_log_in_after_a_sentinel_failover(start, server, stack, tmp_path):
    secret = server.create_tenant("a")
    replica, port = start(), free_port()
    replica.follow(server)
    a = log_in(server, secret)
    a("SET k v"), a("WAIT 1 5000")
    (tmp_path / "sentinel.conf").write_text(
        f"bind 127.0.0.1\nport {port}\ndir {tmp_path}\nsentinel monitor main 127.0.0.1 {server.port} 1\n"
        "sentinel down-after-milliseconds main 2000\nsentinel failover-timeout main 5000\n"
    )
    sentinel = subprocess.Popen([SERVER, tmp_path / "sentinel.conf", "--sentinel", "--logfile", "log"])
    stack.callback(sentinel.wait), stack.callback(sentinel.kill)
    wait_until(lambda: "known-replica" in (tmp_path / "sentinel.conf").read_text())
    wait_until(lambda: "master-link-status', 'ok" in str(Client(port)("SENTINEL REPLICAS main")))

    server.stop(kill=True)
    wait_until(lambda: "+switch-master" in (tmp_path / "log").read_text(), 60)
    # Sentinel has closed the clients of the replica that it promoted.
    replica.root = replica.connect()
    assert log_in(replica, secret).pipeline(["GET k", "SET k w"]) == ["v", "OK"]
    newer = replica.root.map("NS.TENANT ROTATE a")["app_secret"]

    # The old primary comes back with the old secret, and Sentinel makes it a replica.
    server.start()
    wait_until(lambda: (server.dir / FILE).read_text().count('"id":"a"') > 1, 60)
    assert can_log_in(server, newer) and not can_log_in(server, secret)
