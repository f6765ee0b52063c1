"""NS.TENANT APPLY, GRANT and REVOKE."""

import hashlib

import pytest

from harness import wait_until
from harness.logins import can_log_in
from harness.ways import log_in


def sha256(secret):
    return hashlib.sha256(secret.encode()).hexdigest()


def test_apply_makes_a_tenant_so_whatever_it_was(server, root):
    assert root("NS.TENANT APPLY a SECRET one NAME Zoo MAXKEYS 5 SCRIPTS no") == "created"
    a, created = log_in(server, "a", "one"), root.map("NS.TENANT GET a")
    a("SET k v")
    assert root("NS.TENANT APPLY a SECRET one NAME Ark MAXRATE 900") == "changed"
    assert root.map("NS.TENANT GET a") == created | {
        "name": "Ark",
        "maxrate": 900,
        "maxkeys": 0,
        "scripts": "yes",
    }
    assert not a.is_closed()
    assert root("NS.TENANT", "APPLY", "a", "HASH", sha256("two").upper()) == "changed"
    assert a.is_closed() and not can_log_in(server, "a", "one")
    server.root("SAVE"), server.restart(kill=True)
    assert log_in(server, "two")("GET k") == "v" and server.root.map("NS.TENANT GET a")["name"] == "a"


def test_a_repeated_deploy_writes_nothing_and_closes_nothing(start):
    server = start("appendonly yes", "appendfsync always")
    deploy = ["NS.TENANT APPLY a SECRET one ADOPT MAXMEMORY 1mb", "NS.TENANT GRANT a r READONLY SECRET two"]
    first = server.root.pipeline(deploy)
    connections = [server.connect("one"), server.connect("two")]

    def written():
        return {path: path.read_bytes() for path in [*server.dir.glob("*.db"), *server.dir.glob("append*/*")]}

    before = written()
    assert server.root.pipeline(deploy) == ["unchanged", first[1]] and first[0] == "created"
    assert written() == before and not any(connection.is_closed() for connection in connections)


def test_apply_leaves_a_suspension_and_takes_nothing_unasked(server, root):
    root.pipeline(["NS.TENANT APPLY a SECRET one", "NS.TENANT SUSPEND a", "SET b:k v"])
    assert root("NS.TENANT APPLY a SECRET one") == "unchanged" and not can_log_in(server, "a", "one")
    root("NS.TENANT APPLY c SECRET three")
    for arguments, cause in [
        ("b SECRET two", "ADOPT"),
        ("d", "needs SECRET or HASH"),
        ("d SECRET one", "another tenant"),
        ("c SECRET one", "another tenant"),
        ("c SECRET three APPID other", "cannot change"),
        ("d HASH abc", "64 hex digits"),
        (f"d HASH {sha256('')}", "empty secret"),
        (f"d SECRET x HASH {sha256('x')}", "not two"),
    ]:
        assert cause in root.error(f"NS.TENANT APPLY {arguments}")
    assert len(root("NS.TENANT LIST")) == 2


def test_two_deploys_at_once_make_one_tenant(server):
    clients = [server.connect() for _ in range(4)]
    for client in clients:
        client.send("NS.TENANT APPLY a SECRET one")
    assert sorted(client.read() for client in clients) == ["created", *["unchanged"] * 3]


def test_a_granted_credential_is_the_tenant_until_it_is_revoked(server, root):
    own = log_in(server, server.create_tenant("a"))
    granted = root.map("NS.TENANT GRANT a worker")
    secret = granted["app_secret"]
    assert (granted["tenant_id"], granted["credential"], granted["readonly"]) == ("a", "worker", 0)
    assert root.map("NS.TENANT", "GRANT", "a", "bi", "READONLY", "HASH", sha256("s"))["app_secret"] is None
    record, resolved = root.map("NS.TENANT GET a"), root.map("NS.TENANT RESOLVE s")
    assert (record["credentials"], record["readonly_credentials"]) == (["bi", "worker"], ["bi"])
    assert (resolved["tenant_id"], resolved["credential"], resolved["readonly"]) == ("a", "bi", 1)

    workers, bi = [log_in(server, "a", secret), log_in(server, secret)], log_in(server, "a", "s")
    assert [worker("INCR n") for worker in workers] == [1, 2] and own("GET n") == bi("GET n") == "2"
    assert root("KEYS *") == ["a:n"] and workers[0]("KEYS *") == ["n"]
    assert root("NS.TENANT REVOKE a worker") == "OK"
    assert all(worker.is_closed() for worker in workers) and not own.is_closed() and not bi.is_closed()
    root("NS.TENANT ROTATE a")
    assert own.is_closed() and not bi.is_closed()
    server.restart(kill=True)
    assert not can_log_in(server, "a", secret) and not can_log_in(server, secret)
    bi = log_in(server, "s")
    server.root("NS.TENANT DELETE a")
    assert bi.is_closed() and not [user for user in server.root("ACL USERS") if user.startswith("a")]


def test_credentials_share_the_tenant_s_limits_and_suspension(server, root):
    own = server.connect(server.create_tenant("a", "MAXCLIENTS", 2))
    root("NS.TENANT GRANT a worker SECRET w")
    worker = server.connect("w")
    assert "max number of clients" in server.connect().error("AUTH a w")
    root("NS.TENANT SUSPEND a")
    assert own.is_closed() and worker.is_closed() and not can_log_in(server, "a", "w")


def test_grant_refuses_what_would_be_ambiguous(server, root):
    server.create_tenant("a", "SECRET", "own"), root("NS.TENANT GRANT a x"), server.user("a~mine")
    for command, cause in [
        ("GRANT a x", "exists already"),
        ("GRANT a y SECRET own", "another tenant or credential"),
        ("GRANT a mine", "an ACL user"),
        ("GRANT a 'b c'", "a label is"),
        ("GRANT b x", "no tenant"),
        ("REVOKE a y", "no such credential"),
    ]:
        assert cause in root.error(f"NS.TENANT {command}")
    replies = root.pipeline(f"NS.TENANT GRANT a {n}" for n in range(100))
    assert isinstance(replies[-2], list) and "100 further credentials" in str(replies[-1])


WRITES = [
    "SET k w",
    "DEL k",
    "GETEX k EX 5",
    "EXPIRE k 5",
    "SORT l ALPHA STORE m",
    "BLPOP l 1",
    "FLUSHDB",
    "FLUSHALL",
    "PUBLISH c m",
    "NS.SET k w",
    "NS.SHADOW SET k w",
    "NS.AS a SET k w",
    "EVAL \"return redis.call('SET', KEYS[1], 'w')\" 1 k",
    "EVAL \"return redis.call('SET', 'k', 'w')\" 0",
    "EVAL \"return redis.call('NS.SET', 'k', 'w')\" 0",
    "EVAL \"return redis.call('FLUSHDB')\" 0",
    "EVAL \"return redis.call('PUBLISH', 'c', 'm')\" 0",
    "NS.SHADOW EVAL \"return redis.call('SET', 'k', 'w')\" 0",
    "FCALL put 1 k",
]
LIBRARY = """#!lua name=app
redis.register_function('put', function(keys) return redis.call('SET', keys[1], 'w') end)
redis.register_function('get', function(keys) return redis.call('GET', keys[1]) end)"""


@pytest.mark.parametrize(
    "acl", ["as given", pytest.param("widened by hand", marks=pytest.mark.needs("callers"))]
)
def test_a_read_only_credential_reads_and_changes_nothing(server, root, acl):
    log_in(server, server.create_tenant("a")).pipeline(["SET k v", "RPUSH l x"])
    root("FUNCTION", "LOAD", LIBRARY), root("NS.TENANT GRANT a bi READONLY SECRET s")
    if acl == "widened by hand":
        root("ACL SETUSER a~bi +@all ~* &*")
    reader, digest = log_in(server, "a", "s"), root("DEBUG DIGEST")
    reads = ["GET k", "DBSIZE", "EVAL \"return redis.call('GET', KEYS[1])\" 1 k", "FCALL get 1 k"]
    assert reader.pipeline(reads) == ["v", 2, "v", "v"]
    for write, reply in zip(WRITES, reader.pipeline(WRITES), strict=True):
        assert any(word in str(reply) for word in ("NOPERM", "ACL failure", "can't run this")), write
    assert "EXECABORT" in str(reader.pipeline(["MULTI", "SET k w", "EXEC"])) or root("GET a:k") == "v"
    assert root("DEBUG DIGEST") == digest


@pytest.mark.needs("callers")
def test_the_acl_alone_holds_a_read_only_credential(start, server, root):
    server.create_tenant("a"), root("NS.TENANT GRANT a bi READONLY SECRET s"), root("CONFIG REWRITE")
    stock = start(
        *(line for line in server.conf.read_text().splitlines() if line.startswith("user a~")), module=False
    )
    stock.root("MSET a:k v b:k w"), stock.root("FUNCTION", "LOAD", LIBRARY)
    reader = stock.connect("a~bi", "s")
    assert reader("GET a:k") == reader("FCALL get 1 a:k") == "v"
    for command in "SET a:k w", "GET b:k", "PUBLISH a:c m", "FUNCTION FLUSH":
        assert reader.error(command).startswith("NOPERM"), command
    assert "ACL failure" in reader.error("FCALL put 1 a:k")


def test_granted_and_applied_secrets_show_in_no_log(start):
    server = start("slowlog-log-slower-than 0", "loglevel debug", "appendonly yes")
    root, monitor = server.root, server.connect()
    monitor("MONITOR")
    root("NS.TENANT APPLY a SECRET hidden-1"), root("NS.TENANT GRANT a x SECRET hidden-2")
    root.error("NS.TENANT GRANT a SECRET hidden-3"), root.error("NS.TENANT APPLY SECRET hidden-4")
    server.connect("a", "hidden-2"), root.pipeline(["CONFIG REWRITE", "SAVE", "ECHO end"])
    seen = [root("SLOWLOG GET -1"), root("ACL LOG")]
    while "end" not in str(seen[-1])[-10:]:
        seen.append(monitor.read())
    seen += [path.read_bytes() for path in server.dir.rglob("*") if path.is_file()]
    assert "hidden-" not in str(seen)


def test_credentials_reach_a_replica(start, server, root):
    replica = start()
    replica.follow(server)
    root.pipeline(
        ["NS.TENANT APPLY a SECRET one", "NS.TENANT GRANT a bi READONLY SECRET s", "NS.AS a SET k v"]
    )
    replica.catch_up(server)
    reader = log_in(replica, "a", "s")
    assert reader("GET k") == "v"
    root("NS.TENANT REVOKE a bi")
    wait_until(reader.is_closed)
