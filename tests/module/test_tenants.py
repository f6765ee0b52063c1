"""NS.TENANT: registering, logging in, rotating, suspending and deleting."""

import hashlib
import re
import ssl
import subprocess
import time

import pytest

from harness import HAS, Client, free_port, wait_until
from harness.logins import can_log_in
from harness.ways import log_in, shadow_login, tenant, use_ns_commands

BROUGHT = "sk_" + "ab" * 16


def test_create_shows_the_secret_once(root):
    created = root.map("NS.TENANT CREATE acme NAME 'Acme Games' maxmemory 100MB")
    assert list(created) == ["tenant_id", "app_id", "app_secret", "name", "created_at"]
    assert re.fullmatch("app_[0-9a-f]{16}", created["app_id"])
    assert re.fullmatch("sk_[0-9a-f]{32}", secret := created.pop("app_secret"))
    assert abs(created["created_at"] - time.time()) < 60

    for header in secret, f"Bearer {secret}", f" bearer  {secret}\r\n":
        assert root.map("NS.TENANT", "RESOLVE", header) == created | {"credential": None, "readonly": 0}
    assert root("NS.TENANT", "RESOLVE", BROUGHT) is None

    record = root.map("NS.TENANT GET acme")
    assert record.items() >= {**created, "prefix": "acme:", "maxmemory": 100 << 20, "state": "active"}.items()
    assert root.map("NS.TENANT", "GET", created["app_id"]) == record
    assert root("NS.TENANT GET nobody") is None
    listing = str(root("NS.TENANT LIST"))
    assert (
        "acme" in listing
        and secret not in listing
        and hashlib.sha256(secret.encode()).hexdigest() not in listing
    )


def test_a_secret_shows_in_no_log_or_file(start):
    server = start("slowlog-log-slower-than 0", "loglevel debug", "appendonly yes")
    root, monitor = server.root, server.connect()
    monitor("MONITOR")
    root("NS.TENANT", "CREATE", "a", "SECRET", BROUGHT)
    root.error("NS.TENANT", "CREATE", "b", "SECRTE", BROUGHT)
    root("NS.TENANT", "RESOLVE", BROUGHT)
    root.pipeline(
        ["MULTI", ["NS.TENANT", "RESOLVE", BROUGHT], "EXEC", ["NS.AS", "a", "NS.TENANT", "RESOLVE", BROUGHT]]
    )
    server.connect(BROUGHT), server.connect()("HELLO", 3, "AUTH", "default", BROUGHT)
    rotated = root.map("NS.TENANT ROTATE a")["app_secret"]
    root.pipeline(["CONFIG REWRITE", "SAVE", "ECHO end"])
    seen = [root("SLOWLOG GET -1"), root("ACL LOG"), root("INFO everything")]
    while "end" not in str(seen[-1])[-10:]:
        seen.append(monitor.read())
    seen += [path.read_bytes() for path in server.dir.rglob("*") if path.is_file()]
    assert BROUGHT not in str(seen) and rotated not in str(seen)


def test_every_way_to_log_in_confines(server, root):
    secret = server.create_tenant("a")
    logins = [
        f"AUTH a {secret}",
        f"AUTH {secret}",
        f"AUTH default {secret}",
        f"HELLO 3 AUTH default {secret}",
    ]
    for login in logins:
        client = server.connect()
        client(login)
        assert client("ACL WHOAMI") == "a"
        assert client.error("CONFIG SET maxmemory 1").startswith("NOPERM")


def test_a_wrong_secret_never_falls_back_to_an_open_default_user(server):
    server.create_tenant("a")
    for credentials in [BROUGHT], ["default", BROUGHT], ["a", BROUGHT], ["a", ""]:
        assert server.connect().error("AUTH", *credentials).startswith("WRONGPASS")


@pytest.mark.needs("callers")
@pytest.mark.parametrize("rule", ["-eval", "-@scripting"])
def test_an_edit_by_hand_can_forbid_scripts(server, root, rule):
    a, script = tenant(server, "a"), ["EVAL", "return redis.call('INCR', KEYS[1])", 1, "n"]
    root("ACL SETUSER a -hset"), root("ACL", "SETUSER", "a", "(~a:* +hset)")
    assert a(*script) == 1
    root("ACL", "SETUSER", "a", rule)
    assert a.error(*script).startswith("NOPERM") and a("HSET h f v") == 1
    root("NS.TENANT SET a MAXKEYS 9")
    assert a(*script) == 2


@pytest.mark.needs("callers")
def test_an_edit_by_hand_can_forbid_transactions(server, root):
    a = tenant(server, "a", "MAXKEYS", 1)
    root("ACL SETUSER a -multi")
    assert a.error("MULTI").startswith("NOPERM")
    assert a.pipeline(["SET k v", "DEL k", "SET l v"]) == ["OK", 1, "OK"]


def test_a_server_that_grants_all_channels_by_default_gives_a_tenant_its_own(start):
    server = start("acl-pubsub-default allchannels")
    assert tenant(server, "a")("SET k v") == "OK"
    [line] = [line for line in server.root("ACL LIST") if line.startswith("user a ")]
    assert "&a:*" in line.split() and "&*" not in line.split()


def test_a_tenant_stays_harmless_without_the_module(start):
    server = start()
    secret = server.create_tenant("a")
    server.root("CONFIG REWRITE")
    users = [line for line in server.conf.read_text().splitlines() if line.startswith("user a ")]
    if not HAS.callers:
        assert "+get" not in users[0].split()
        return
    stock = start(*users, module=False)
    a = stock.connect("a", secret)
    for command in [
        "GET k",
        "KEYS *",
        "SCAN 0",
        "FLUSHALL",
        "SWAPDB 0 1",
        "PSUBSCRIBE *",
        "SCRIPT FLUSH",
        "INFO",
    ]:
        assert a.error(command).startswith("NOPERM"), command
    for call in "'GET', KEYS[1]", "'KEYS', '*'", "'FLUSHALL'":
        assert "ACL failure" in a.error("EVAL", f"return redis.call({call})", 1, "k")
    assert a("SET a:k v") == "OK"


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ("CREATE default", "reserved"),
        ("CREATE shadow.a", "reserved"),
        ("CREATE __ns__", "reserved"),
        ("CREATE 'a b'", "1 to 64"),
        ("CREATE a:b", "1 to 64"),
        ("CREATE " + "a" * 65, "1 to 64"),
        ("CREATE a MAXKEYS -1", "MAXKEYS must be a whole number"),
        ("CREATE a MAXMEMORY lots", "such as 100mb"),
        ("CREATE a MAX-TTL", "needs a value"),
        ("CREATE a COLOUR red", "unknown option 'COLOUR'"),
        ("CREATE a NAME " + "n" * 257, "1 to 256"),
        ("CREATE a APPID 'x y'", "APPID must be"),
        ("REGISTER studio FROM nowhere", "IPv4 or IPv6"),
        ("SET nobody MAXKEYS 1", "no tenant 'nobody'"),
    ],
)
def test_bad_arguments_name_the_cause_and_make_nothing(root, arguments, cause):
    assert cause in root.error("NS.TENANT " + arguments)
    assert root("NS.TENANT LIST") == []


def test_a_name_stays_text(root):
    name = "%s%n\r\n+OK é"
    root("NS.TENANT", "CREATE", "a", "NAME", name)
    assert root.map("NS.TENANT GET a")["name"] == name
    assert "+OK" not in root("INFO ns_tenants")


def test_existing_credentials_come_along_unless_another_tenant_has_them(server, root):
    root("NS.TENANT CREATE a APPID app-1 SECRET legacy-secret")
    assert server.connect("legacy-secret")("ACL WHOAMI") == "a"
    for clash in "APPID app-1", "SECRET legacy-secret":
        assert "another tenant" in root.error("NS.TENANT CREATE b " + clash)


def test_a_new_tenant_never_silently_gets_existing_keys_or_users(server, root):
    root.pipeline(["SELECT 5", "SET user:1 production", "SET shadow:left:k over EX 100", "SELECT 0"])
    old = server.user("old")
    for name in "user", "left", "old":
        assert "ADOPT" in root.error("NS.TENANT", "CREATE", name)
    adopter = tenant(server, "user", "ADOPT")
    assert adopter.pipeline(["SELECT 5", "GET 1", "DBSIZE"])[1:] == ["production", 1]
    server.create_tenant("old", "ADOPT")
    assert old.is_closed() and not can_log_in(server, "old", "password")
    assert "exists already" in root.error("NS.TENANT CREATE user ADOPT")


def test_register_takes_the_next_id_that_nothing_has_used(server, root):
    def register():
        return root.map("NS.TENANT REGISTER studio")["tenant_id"]

    root("SET t_2:k left-over"), server.user("t_3")
    assert [register(), register()] == ["t_1", "t_4"]
    root("NS.TENANT DELETE t_4")
    assert register() == "t_5"


def test_register_is_limited_for_each_address(root):
    def outcomes(*addresses):
        replies = root.pipeline(["NS.TENANT", "REGISTER", "studio", "FROM", address] for address in addresses)
        return [isinstance(reply, list) or str(reply)[:23] for reply in replies]

    limited = [True] * 5 + ["ERR rate limit exceeded"]
    assert outcomes(*["192.0.2.1"] * 6) == limited
    assert outcomes(*(f"2001:db8::{n}" for n in range(6))) == limited
    assert outcomes("192.0.2.2", "2001:db8:0:1::1") == [True, True]
    root("CONFIG SET ns.register-rate 1")
    root("NS.TENANT REGISTER own-address")
    assert "try again in" in root.error("NS.TENANT REGISTER own-address")


def test_concurrent_registrations_get_ids_of_their_own_within_the_limit(server, root):
    root("CONFIG SET ns.register-rate 15")
    clients = [server.connect() for _ in range(20)]
    for client in clients:
        client.send("NS.TENANT REGISTER studio")
    ids = [reply[1] for reply in (client.read() for client in clients) if isinstance(reply, list)]
    assert sorted(ids) == sorted(f"t_{n}" for n in range(1, 16))


def test_rotation_ends_the_old_secret_and_its_connections(server, root):
    old = server.create_tenant("a")
    connection = server.connect("a", old)
    new = root.map("NS.TENANT ROTATE a")["app_secret"]
    assert connection.is_closed() and not can_log_in(server, "a", old) and can_log_in(server, "a", new)
    assert root("NS.TENANT", "RESOLVE", old) is None


def test_a_grace_keeps_the_old_secret_for_a_while(server, root):
    old = server.create_tenant("a")
    before = server.connect("a", old)
    new = root.map("NS.TENANT ROTATE a GRACE 2")["app_secret"]
    after = server.connect("a", new)
    assert not before.is_closed() and can_log_in(server, old) and root("NS.TENANT", "RESOLVE", old)
    wait_until(before.is_closed)
    assert not can_log_in(server, "a", old) and root("NS.TENANT", "RESOLVE", old) is None
    assert after.is_closed() == (not HAS.callers)


def test_suspension_cuts_off_everything_and_keeps_the_data(server, root):
    secret = server.create_tenant("a")
    a, in_shadow, waiter, queued = (
        log_in(server, "a", secret),
        shadow_login(server, "a"),
        server.connect(),
        server.connect(),
    )
    a("SET k v")
    waiter.send("NS.AS a BLPOP q 0")
    queued.pipeline(["MULTI", "NS.AS a DEL k"])
    root("NS.TENANT SUSPEND a")
    assert a.is_closed() and in_shadow.is_closed() and not can_log_in(server, secret)
    assert root("NS.TENANT", "RESOLVE", secret) is None
    assert "suspended" in root.error("NS.AS a GET k") and "suspended" in root.error("NS.SHADOW NS.AS a GET k")
    root("NS.TENANT SET a SHARED yes"), root("RPUSH a:q x"), queued.pipeline(["NS.AS a EXEC"])
    assert "suspended" in str(waiter.read()) and root("LLEN a:q") == 1
    root("NS.TENANT RESUME a")
    assert log_in(server, "a", secret)("GET k") == "v"


def test_a_secret_can_be_for_resolve_alone(server, root):
    secret = server.create_tenant("a", "LOGIN", "no")
    assert root("NS.TENANT", "RESOLVE", secret) and root("NS.AS a SET k v") == "OK"
    assert not can_log_in(server, "a", secret) and not can_log_in(server, secret)
    root("NS.TENANT SET a login YES")
    assert can_log_in(server, secret)


def test_deletion_takes_the_keys_and_the_shadow_and_spares_the_neighbour(server, root):
    a, in_shadow = tenant(server, "a"), shadow_login(server, "a")
    (
        a.pipeline(["SET k old", "SELECT 3", "SET k old"]),
        in_shadow("SET k test"),
        tenant(server, "ab")("SET k v"),
    )
    assert root("NS.TENANT DELETE a") == "OK"
    assert a.is_closed() and in_shadow.is_closed() and root.error("NS.AS a GET k")
    assert tenant(server, "a")("GET k") is None
    assert root.info("keyspace").keys() == {"db0"} and root("KEYS *") == ["ab:k"]
    assert "shadow.a" not in root("ACL USERS")


def test_kept_data_goes_to_nobody_unasked(server, root):
    tenant(server, "a")("SET k old")
    root("NS.TENANT DELETE a KEEPDATA")
    assert "ADOPT" in root.error("NS.TENANT CREATE a")
    assert tenant(server, "a", "ADOPT")("GET k") == "old"


def test_admin_commands_are_for_admins_and_grantable_one_by_one(server, root):
    secret = server.create_tenant("a")
    for client in server.user("app", "+@all -@admin ~*"), use_ns_commands(server.connect(secret), server):
        for command in "NS.TENANT LIST", "NS.LOADTEST PAUSE", "NS.JOBS":
            assert client.error(command).startswith("NOPERM")
    web = server.user("web", "+ns.tenant|resolve")
    assert web.map("NS.TENANT", "RESOLVE", secret)["tenant_id"] == "a"
    assert web.error("NS.TENANT DELETE a").startswith("NOPERM")
    assert "transaction" in str(root.pipeline(["MULTI", "NS.TENANT DELETE a", "EXEC"])).lower()
    assert root.error("EVAL", "return redis.call('NS.TENANT', 'DELETE', 'a')", 0)
    assert root("NS.TENANT GET a")


def test_the_settings_that_are_words(server, root):
    def shown(name):
        record = root.map("NS.TENANT", "GET", name)
        return [record[field] for field in ("policy", "shared", "scripts", "maxcpu")]

    root("NS.TENANT CREATE a")
    assert shown("a") == ["server", "no", "yes", 0]
    root("NS.TENANT SET a policy Volatile-TTL shared YES scripts no maxcpu 25%")
    assert shown("a") == ["volatile-ttl", "yes", "no", 25]
    root.pipeline(["NS.TENANT CREATE b ADOPT", "NS.TENANT CREATE c SHARED no ADOPT"])
    assert (shown("b")[1], shown("c")[1]) == ("yes", "no")
    for setting in "POLICY lru", "SHARED 1", "SCRIPTS off", "MAXCPU 101":
        assert root.error(f"NS.TENANT SET a {setting}").startswith(f"ERR {setting.split()[0]} must be")


@pytest.mark.needs("callers")
def test_an_edit_that_the_server_rejects_has_no_effect(server, root):
    a = tenant(server, "a")

    def is_relayed():
        before = root.info("ns")["ns_commands_relayed"]
        assert a("EVAL", "return redis.call('SET', KEYS[1], 'v')", 1, "k") == "OK"
        return root.info("ns")["ns_commands_relayed"] != before

    root("CONFIG SET requirepass password")
    at_first = is_relayed()
    assert server.connect().error("ACL SETUSER a on").startswith("NOAUTH")
    assert "Syntax error" in root.error("ACL SETUSER a nonsense")
    assert (at_first, is_relayed()) == (False, False)


def test_a_grace_ends_by_the_real_clock(server, root):
    old = server.create_tenant("a")
    root("NS.TENANT ROTATE a GRACE 1")
    root.socket.sendall(f"DEBUG SLEEP 1.1\r\nAUTH a {old}\r\nACL WHOAMI\r\n".encode())
    # Some releases leave out the error of an AUTH that has replies waiting before it.
    assert next(reply for reply in iter(root.read, None) if reply in ("a", "default")) == "default"


@pytest.mark.skipif(not HAS.setting("tls-auth-clients-user"), reason="no logins by certificate")
def test_logins_by_certificate_count_against_maxclients(start, stack, tmp_path):
    key, certificate, port = tmp_path / "key", tmp_path / "certificate", free_port()
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=a"
    subprocess.run([*make.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    files = [f"tls-key-file {key}", f"tls-cert-file {certificate}", f"tls-ca-cert-file {certificate}"]
    server = start(f"tls-port {port}", "tls-auth-clients-user CN", *files)
    server.create_tenant("a", "MAXCLIENTS", 1)
    context = ssl.create_default_context(cafile=certificate)
    context.load_cert_chain(certificate, key)
    context.check_hostname = False

    def connect():
        client = Client(port)
        client.socket = context.wrap_socket(client.socket)
        client.file = client.socket.makefile("rb")
        stack.callback(client.close)
        return client

    first = connect()
    assert first("INCR n") == 1
    for _ in range(2):
        assert "max number of clients" in connect().error("INCR n")
    first.close()
    wait_until(lambda: connect().pipeline(["GET n"]) == ["1"])
