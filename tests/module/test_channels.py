"""Messages stay in their namespace."""

import pytest

from harness import HAS
from harness.ways import log_in, shadow_login, tenant


@pytest.fixture
def connect(server):
    secrets = {name: server.create_tenant(name) for name in "ab"}
    return lambda name: log_in(server, name, secrets[name])


def test_a_message_reaches_the_tenant_s_own_subscribers(connect):
    a, a2, b = connect("a"), connect("a"), connect("b")
    b("PSUBSCRIBE b:*")
    assert (a("PUBLISH c x"), a("PUBLISH b:c x")) == (0, 0)
    a2("SUBSCRIBE a:c")
    assert (a("PUBLISH c x"), a("PUBLISH a:c y")) == (1, 1)
    assert [a2.read(), a2.read()] == [["message", "a:c", "x"], ["message", "a:c", "y"]]


def test_sharded_channels(connect):
    subscriber = connect("a")
    subscriber("SSUBSCRIBE a:c")
    assert (connect("b")("SPUBLISH c x"), connect("a")("SPUBLISH c x")) == (0, 1)
    assert connect("a")("PUBSUB SHARDCHANNELS") == ["c"]


def test_a_subscription_outside_is_refused_with_the_name_to_use(connect):
    for command, name in ("SUBSCRIBE news", "a:news"), ("PSUBSCRIBE *", "a:*"), ("SSUBSCRIBE b:c", "a:b:c"):
        message = connect("a").error(command)
        assert message.startswith("NOPERM") and (not HAS.callers or f"'{name}'" in message)


@pytest.mark.needs("callers")
def test_some_users_get_the_prefix_added(connect, root):
    root("CONFIG SET ns.subscribe-prefixing a")
    subscriber = connect("a")
    assert subscriber("SUBSCRIBE news") == ["subscribe", "a:news", 1]
    assert subscriber("PSUBSCRIBE n?ws") == ["psubscribe", "a:n?ws", 2]
    assert (connect("b")("PUBLISH news x"), connect("a")("PUBLISH news x")) == (0, 2)
    subscriber.read(), subscriber.read()
    assert subscriber("UNSUBSCRIBE news") == ["unsubscribe", "a:news", 1]


@pytest.mark.needs("callers")
def test_a_pattern_survives_a_change_to_the_tenant_and_a_config_rewrite(server, connect, root):
    subscriber = connect("a")
    subscriber("PSUBSCRIBE a:jobs.*")
    assert connect("a").error("PSUBSCRIBE", 'a:"\n*').startswith("NOPERM")
    root("NS.TENANT SET a MAXKEYS 5")
    assert connect("a")("PUBLISH jobs.1 x") == 1
    root("CONFIG REWRITE")
    server.restart()
    assert connect("a")("PING") == "PONG"


def test_pubsub_counts_the_namespace_alone(connect, server):
    a = connect("a")
    connect("a")("SUBSCRIBE a:c"), connect("b")("SUBSCRIBE b:d"), server.connect()("SUBSCRIBE c")
    connect("a")("PSUBSCRIBE a:*"), connect("b")("PSUBSCRIBE b:*")
    assert (a("PUBSUB CHANNELS"), a("PUBSUB CHANNELS d*")) == (["c"], [])
    assert a("PUBSUB NUMSUB c a:c b:d") == ["c", 1, "a:c", 1, "b:d", 0]
    assert not HAS.callers or a("PUBSUB NUMPAT") == 1


def test_a_tenant_gets_the_events_of_its_own_keys(connect, root):
    root("CONFIG SET notify-keyspace-events Ex")
    subscriber = connect("a")
    subscriber("SUBSCRIBE a:__keyevent@0__:expired")
    connect("b")("SET z v PX 20"), connect("a")("SET k v PX 50")
    assert subscriber.read() == ["message", "a:__keyevent@0__:expired", "k"]

    root("CONFIG SET notify-keyspace-events Kh")
    subscriber("SUBSCRIBE a:__keyspace@2__:h")
    connect("a").pipeline(["SELECT 2", "HSET h f v", "DEL h"])
    assert subscriber.read() == ["message", "a:__keyspace@2__:h", "hset"]
    assert subscriber.is_silent()


def test_shadow_messages_never_reach_production(server, root):
    a, listener = tenant(server, "a"), server.connect()
    a("SUBSCRIBE a:c"), listener("SUBSCRIBE c")
    assert shadow_login(server)("PUBLISH c x") == 0
    assert shadow_login(server, "a")("PUBLISH a:c x") == 0
    assert root("NS.SHADOW NS.AS a PUBLISH c x") == 0
