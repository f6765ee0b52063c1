"""NS.TENANT EXPORT and CLONE. What arrives is compared with the source by the server's own replies."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from harness import HAS, wait_until
from harness.cluster import CLI
from harness.ways import log_in

FAR = 4_000_000_000_123


def pipe(server, file, *credentials):
    login = ["--user", credentials[0], "--pass", credentials[1]] if credentials else []
    with file.open("rb") as commands:
        done = subprocess.run(
            [CLI, "-p", str(server.port), *login, "--pipe"], stdin=commands, capture_output=True, text=True
        )
    assert "errors: 0" in done.stdout, done


def fill(client):
    many = [f"m{n}" for n in range(3000)]
    commands = [
        ["SET", b"\r\n\x00\xff", b"\x00\r\n"],
        ["SET", "", ""],
        f"SET ttl v PXAT {FAR}",
        "SETBIT bits 3000000 1",
        "PFADD visitors a b c",
        ["RPUSH", "list", *many, *many],
        f"PEXPIREAT list {FAR}",
        ["SADD", "set", *many],
        "SADD numbers 3 1 2",
        ["HSET", "hash", *many],
        "HSET small b 1 a 2",
        ["ZADD", "zset", "-inf", "low", *(word for n, member in enumerate(many) for word in (n / 7, member))],
        "GEOADD places 13.361389 38.115556 Palermo",
        *(f"XADD jobs {n}-1 f {n} f again" for n in range(1, 600)),
        *["XGROUP CREATE jobs workers 0", "XGROUP CREATE jobs idle $", "XGROUP CREATECONSUMER jobs idle bob"],
        *[
            "XREADGROUP GROUP workers ann COUNT 400 STREAMS jobs >",
            "XCLAIM jobs workers cy 0 9-1",
            "XACK jobs workers 8-1",
        ],
        *["XTRIM jobs MINID 3", "XDEL jobs 5-1 500-1"],
        "XGROUP CREATE empty g $ MKSTREAM",
        *[
            "XADD drained 7-7 f v",
            "XGROUP CREATE drained g 0",
            "XREADGROUP GROUP g c STREAMS drained >",
            "XDEL drained 7-7",
        ],
        *[f"HPEXPIREAT hash {FAR} FIELDS 2 m0 m2998"] * HAS["hexpire"],
        *["XNACK jobs workers FAIL IDS 1 10-1"] * HAS["xnack"],
        *["ARMSET array 5 x 900 y"] * HAS["armset"],
        *["SELECT 3", "SET ttl other", "SELECT 0"],
    ]
    assert not [reply for reply in client.pipeline(commands) if isinstance(reply, Exception)]


def without_clocks(reply):
    """XINFO STREAM FULL, less the times and the shape of its tree."""
    if not isinstance(reply, list):
        return "time" if isinstance(reply, int) and reply > 10**12 else reply
    varying = ("radix-tree-keys", "radix-tree-nodes", "active-time")
    return [
        without_clocks(item)
        for before, item in zip([None, *reply], reply, strict=False)
        if before not in varying
    ]


def contents(server, prefix):
    root, found = server.root, {}
    for db in 3, 0:
        root("SELECT", db)
        for key in root("KEYS", f"{prefix}*"):
            kind = root("TYPE", key)
            value = (
                without_clocks(root("XINFO", "STREAM", key, "FULL", "COUNT", 0))
                if kind == "stream"
                else root("DEBUG", "DIGEST-VALUE", key)
            )
            found[db, key[len(prefix) :]] = kind, value, root("PEXPIRETIME", key)
    if HAS["hexpire"]:
        found["fields"] = root("HPEXPIRETIME", f"{prefix}hash", "FIELDS", 3, "m0", "m2", "m2998")
    return found


@pytest.fixture
def source(server):
    client = log_in(server, server.create_tenant("a"))
    fill(client), server.root("SET production v"), server.root("NS.SHADOW NS.AS a SET test v")
    return client


def test_an_export_loads_into_a_stock_server_and_into_any_tenant(start, server, root, source):
    expected, file = contents(server, "a:"), server.dir / "a.resp"
    reply = root.map("NS.TENANT EXPORT a a.resp")
    assert reply == {"file": "a.resp", "keys": source("DBSIZE") + 1, "bytes": file.stat().st_size}
    assert file.stat().st_mode & 0o077 == 0 and not list(server.dir.glob("temp-*"))
    stock = start(module=False)
    pipe(stock, file), pipe(stock, file)
    assert contents(stock, "") == expected
    if HAS.callers:
        pipe(server, file, "b", server.create_tenant("b"))
        assert contents(server, "b:") == expected


def test_a_clone_is_a_tenant_of_its_own_on_the_replica_too(start, server, root, source):
    replica = start()
    replica.follow(server)
    created = root.map("NS.TENANT CLONE a b NAME Staging MAXKEYS 100 MAXMEMORY 10mb")
    assert list(created) == ["tenant_id", "app_id", "app_secret", "name", "created_at"]
    replica.catch_up(server)
    assert contents(server, "b:") == contents(replica, "b:") == contents(server, "a:")
    b = log_in(server, created["app_secret"])
    assert b("DBSIZE") == source("DBSIZE") and b("DEL list") == source("EXISTS list") == 1
    assert root.map("NS.TENANT GET b")["maxkeys"] == 100 and root("KEYS shadow:b:*") == []
    root("SAVE"), server.restart(kill=True)
    assert log_in(server, created["app_secret"])("SCARD set") == 3000


def test_a_clone_obeys_its_ttl_limits(server, root):
    log_in(server, server.create_tenant("a")).pipeline(
        ["SADD none m", "SET long v EX 9000", "SET short v EX 50"]
    )
    root("NS.TENANT CLONE a b DEFAULT-TTL 100 MAX-TTL 1000")
    assert [round(root("TTL", f"b:{key}"), -1) for key in ("none", "long", "short")] == [100, 1000, 50]


def large_tenant(server, keys=100_000):
    server.root("DEBUG", "POPULATE", keys, "a")
    return log_in(server, server.create_tenant("a", "ADOPT"))


@pytest.mark.parametrize(
    "limit, cause",
    [
        ("MAXKEYS 19999", "MAXKEYS"),
        ("MAXMEMORY 100kb", "MAXMEMORY"),
        ("MAXMEMORY 1mb", "MAXMEMORY"),
        ("", "maxmemory"),
    ],
)
def test_a_clone_that_does_not_fit_leaves_nothing(server, root, limit, cause):
    large_tenant(server, 20_000)
    if not limit:
        root("CONFIG", "SET", "maxmemory", int(root.info("memory")["used_memory"]) + 700_000)
    refusal = root.error(f"NS.TENANT CLONE a b {limit}")
    assert refusal.startswith("OOM") and cause in refusal and root("NS.TENANT GET b") is None
    wait_until(lambda: root("DBSIZE") == 20_000)
    root("CONFIG SET maxmemory 0"), root("NS.TENANT CLONE a b MAXKEYS 20000")
    assert root("DBSIZE") == 40_000


def test_a_clone_cut_short_by_a_crash_leaves_nothing(start):
    server = start("appendonly yes")
    large_tenant(server)
    server.root("BGREWRITEAOF")
    server.connect().send("NS.TENANT CLONE a b")
    wait_until(lambda: server.root("DBSIZE") > 100_000)
    server.root("CLIENT PAUSE 60000 WRITE")
    assert server.root("DBSIZE") < 200_000 and "clone" in str(server.root("NS.JOBS"))
    assert server.root.error("NS.AS b GET 1") and server.root("NS.TENANT GET b") is None
    server.restart(kill=True)
    wait_until(lambda: server.root("DBSIZE") == 100_000)
    assert server.root("NS.TENANT LIST")[0][1] == "a" and server.create_tenant("b")


def child_of(server):
    children = Path(f"/proc/{server.process.pid}/task/{server.process.pid}/children")
    return int(wait_until(children.read_text))


def test_an_export_is_of_one_moment_and_waits_for_another_child(start, server, root):
    a, admin = large_tenant(server), server.connect()
    a("MSET x 0 y 0"), root("BGSAVE")
    admin.send("NS.TENANT EXPORT a a.resp")
    while admin.is_silent(0):
        a.pipeline(["MULTI", "INCR x", "DECR y", "EXEC"])
    assert admin.read()[3] == 100_002
    stock = start(module=False)
    pipe(stock, server.dir / "a.resp")
    assert 0 < int(stock.root("GET x")) == -int(stock.root("GET y")) < int(a("GET x"))


def test_an_export_whose_child_dies_leaves_no_file(server, root):
    large_tenant(server, 400_000)
    admin = server.connect()
    admin.send("NS.TENANT EXPORT a a.resp")
    wait_until(lambda: list(server.dir.glob("temp-*")))
    child = child_of(server)
    os.kill(child, signal.SIGSTOP)
    assert "export" in [job[3] for job in root("NS.JOBS")]
    os.kill(child, signal.SIGKILL)
    assert "has died" in str(admin.read()) and not [*server.dir.glob("temp-*"), *server.dir.glob("*.resp")]


def test_an_export_to_a_full_disk_leaves_no_file(start, small_disk, tmp_path_factory):
    server = start(f"dir {small_disk}", f"ns.registry-file {tmp_path_factory.mktemp('registry')}/file")
    large_tenant(server, 5000)
    assert "No space left" in server.root.error("NS.TENANT EXPORT a a.resp") and not list(
        small_disk.iterdir()
    )


def test_an_export_stays_in_dir_and_overwrites_nothing(server, root, tmp_path):
    server.create_tenant("a")
    (server.dir / "link").symlink_to(tmp_path / "target")
    for name in "../x", f"{tmp_path}/x", "..", "", "a\nb":
        assert "plain name" in root.error("NS.TENANT", "EXPORT", "a", name)
    for name in "dump.rdb", "appendonly.aof", "ns-registry.db", "temp-1.rdb":
        assert "of its own" in root.error("NS.TENANT", "EXPORT", "a", name)
    for name in "redis.conf", "link":
        assert "exists already" in root.error("NS.TENANT", "EXPORT", "a", name)
    assert "no tenant" in root.error("NS.TENANT EXPORT b x") and "no tenant" in root.error(
        "NS.TENANT CLONE b c"
    )
    assert "exists already" in root.error("NS.TENANT CLONE a a") and not list(tmp_path.iterdir())
    assert root.map("NS.TENANT EXPORT a empty")["keys"] == 0


def test_long_strings_take_no_more_room_in_a_clone(server, root):
    log_in(server, server.create_tenant("a")).pipeline(["SET", n, "x" * 270_000] for n in range(10))
    root("NS.TENANT CLONE a b MAXMEMORY 4mb")
    assert root("MEMORY USAGE b:0") <= root("MEMORY USAGE a:0") * 1.01
