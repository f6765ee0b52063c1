"""A confined user can neither see nor touch anything else, whatever its ACL says."""

import pytest

from harness import Error, wait_until
from harness.commands import keyed_commands
from harness.ways import log_in, tenant

pytestmark = pytest.mark.needs("callers")

# What the contract lets a confined user run, beside commands with keys.
KEYLESS = """
ping echo auth hello reset quit select time role multi exec discard unwatch wait waitaof readonly readwrite
asking script|load script|exists acl|whoami command command|count command|docs command|getkeys
command|getkeysandflags command|help command|info command|list client|capa client|getname client|getredir
client|help client|id client|info client|no-touch client|reply client|setinfo client|setname
client|trackinginfo cluster|info cluster|keyslot cluster|myid cluster|myshardid cluster|nodes cluster|shards
cluster|slots object|help pubsub|help xgroup|help xinfo|help info client|list config|get keys scan dbsize
randomkey flushdb flushall publish spublish pubsub|channels pubsub|shardchannels pubsub|numsub
pubsub|shardnumsub pubsub|numpat unsubscribe
subscribe psubscribe ssubscribe client|tracking client|caching punsubscribe sunsubscribe
client|kill client|unblock slowlog|get slowlog|len slowlog|reset slowlog|help
ns.whoami ns.usage ns.help ns.shadow
"""


@pytest.fixture
def confined(server, root):
    root("CONFIG SET ns.tenant-users c_*")
    return server.user("c_1")


def test_every_command_is_namespaced_harmless_or_refused(server, root, confined):
    root("MSET 1 topsecret b:1 topsecret topsecret 1")
    before = root("DEBUG DIGEST-VALUE 1 b:1 topsecret")
    allowed = {*KEYLESS.split(), *keyed_commands(root) - {"migrate"}}
    leaves = [leaf for entry in root("COMMAND") for leaf in entry[9] or [entry]]
    for name, arity, *_ in leaves:
        words = name.split("|")
        command = words + ["1"] * (abs(arity) - len(words))
        client = server.connect("c_1", "password")
        client.send(*command)
        reply = client.read()
        client.close()
        if name.removeprefix("ns.") not in allowed and name not in allowed and not name.startswith("V"):
            assert isinstance(reply, Error) and str(reply).startswith(("NOPERM", "ERR unknown command")), name
        assert "topsecret" not in str(reply), name
    assert len(leaves) > 500
    assert root("DEBUG DIGEST-VALUE 1 b:1 topsecret") == before
    assert {key for key in root("KEYS *") if not key.startswith("c_1:")} == {"1", "b:1", "topsecret"}


def test_a_renamed_command_is_refused(start):
    server = start("rename-command KEYS SECRETKEYS", "ns.tenant-users c")
    assert server.user("c").error("SECRETKEYS *").startswith("ERR unknown command")


def test_a_nul_in_a_name_or_keyword_gets_nothing_through(root, confined):
    root("SET k topsecret")
    replies = confined.pipeline([[b"GET\0%d" % n, "k"] for n in range(20_000)])
    assert all(isinstance(reply, Error) for reply in replies)
    confined("RPUSH l 1")
    confined("SORT", "l", "STORE\0x", "k")
    assert root("GET k") == "topsecret"


def test_the_namespace_follows_every_change_of_login(server, root, confined):
    client = server.connect()
    steps = [
        ("AUTH c_1 password", "c_1:"),
        ("AUTH default wrong extra", "c_1:"),
        ("AUTH nobody wrong", "c_1:"),
        ("RESET", ""),
        ("HELLO 2 SETNAME auth AUTH c_1 password", "c_1:"),
        ("HELLO 3 AUTH default anything", ""),
    ]
    for number, (login, prefix) in enumerate(steps):
        client("GET k")
        client.pipeline([login, f"SET k {number}"])
        assert root("GET", prefix + "k") == str(number), login


def test_a_login_in_a_transaction_takes_no_command_along(server, root, confined):
    client = server.connect()
    replies = client.pipeline(["MULTI", "AUTH c_1 password", "SET k v", "EXEC"])
    assert str(replies[-1]).startswith("EXECABORT")
    client.pipeline(["MULTI", "AUTH c_1 password", "EXEC", "SET k v"])
    assert root("KEYS *") == ["c_1:k"]


def test_a_refused_command_aborts_its_transaction(root, confined):
    for refused in ["SWAPDB 0 1", "NS.AS default GET k", "NOSUCH", "CONFIG SET hz 5", "NS.TENANT LIST"]:
        _, _, refusal, outcome = confined.pipeline(["MULTI", "SET k v", refused, "EXEC"])
        assert isinstance(refusal, Error) and str(outcome).startswith("EXECABORT"), refused
    assert root("DBSIZE") == 0
    assert confined.pipeline(["MULTI", "SET k v", "EXEC"])[-1] == ["OK"]


def test_the_setting_applies_to_open_connections(server, root):
    client, subscriber, queued = (server.user("late") for _ in range(3))
    client("SET k before")
    subscriber("PSUBSCRIBE *")
    queued.pipeline(["MULTI", "DEL k"])
    root("CONFIG", "SET", "ns.tenant-users", "  other late\r\n")
    assert client("GET k") is None
    assert subscriber.is_closed()
    assert queued.error("EXEC").startswith("EXECABORT")
    root("CONFIG", "SET", "ns.tenant-users", "")
    assert client("GET k") == "before"


def test_nobody_confines_themselves_by_accident(root):
    assert "would confine you" in root.error("CONFIG SET maxclients 100 NS.Tenant-Users def*")
    assert root("CONFIG GET ns.tenant-users")[1] == ""


def test_only_the_shadow_login_may_act_for_a_tenant(server, confined):
    for client in confined, tenant(server, "a"), server.user("shadow.a"):
        assert client.error("NS.AS c_1 GET k").startswith("NOPERM")
    assert server.user("shadow")("NS.AS c_1 GET k") is None


def test_the_module_stays_while_anyone_is_confined(server, root, confined):
    assert root.error("MODULE UNLOAD ns")
    wait_until(lambda: root.error("MODULE UNLOAD ns") and "users are confined" in server.log)


def test_info_shows_the_tenant_s_own_world(server, root):
    root("MSET k 1 l 2 m 3")
    root("CONFIG SET ns.tenant-users c")
    for client in tenant(server, "a"), server.user("c"):
        client("SET k v")
        info = client.info()
        assert (info["db0"], info["connected_clients"], info["role"], info["loading"]) == (
            "keys=1,expires=0,avg_ttl=0",
            "1",
            "master",
            "0",
        )
        assert (
            info["redis_version"] == root.info()["redis_version"] and info["maxmemory_policy"] == "noeviction"
        )
        assert not {"config_file", "keyspace_hits", "ns_tenants", "cmdstat_mset"} & set(
            client.info("everything")
        )
        assert list(client.info("keyspace")) == ["db0"]


def test_client_list_and_config_show_nothing_of_a_neighbour(server, root):
    a, _ = tenant(server, "a"), tenant(server, "b")
    root("CLIENT SETNAME user=a")
    root("CONFIG SET masterauth topsecret")
    [line] = a("CLIENT LIST").splitlines()
    assert f"id={a('CLIENT ID')} " in line
    assert a("CLIENT", "LIST", "ID", root("CLIENT ID")) == ""
    assert a.map("CONFIG GET maxmemory-policy") == {"maxmemory-policy": "noeviction"}
    assert not {"masterauth", "dir", "ns.tenant-users"} & set(a.map("CONFIG GET *"))


@pytest.mark.needs("vadd")
def test_another_module_s_commands_are_namespaced_if_listed(server, root):
    a, b = tenant(server, "a", "MAXKEYS", 1), tenant(server, "b")
    assert a("VADD v VALUES 2 1 0 east") == 1 and b("VADD v VALUES 2 0 1 north") == 1
    assert a("VSIM v VALUES 2 1 1") == ["east"]
    assert a("EVAL", "return redis.call('VCARD', 'v')", 0) == 1
    assert b("NS.SHADOW VADD v VALUES 2 1 1 both") == 1 and root("TTL shadow:b:v") > 0
    assert sorted(root("KEYS *")) == ["a:v", "b:v", "shadow:b:v"]

    # The vector set goes with its last element, and the server announces nothing.
    assert a("VREM v east") == 1
    assert a("DBSIZE") == 0
    wait_until(lambda: a.pipeline(["SET k v"]) == ["OK"])

    root("CONFIG SET ns.module-commands VCARD")
    assert "ns.module-commands" in b.error("VDIM v")
    assert b("VCARD v") == 1


def test_more_connections_than_the_filter_remembers_keep_their_own_namespaces(server, root):
    secrets = [server.create_tenant(name) for name in "abc"]
    first = [log_in(server, secret) for secret in secrets]
    for number in range(1100):
        client = log_in(server, secrets[number % 2]) if number % 5 else server.connect()
        client("INCR n"), client.close()
        first[2]("INCR n")
    assert root("MGET n a:n b:n c:n") == ["220", "440", "440", "1100"]
