"""Messages and key events come under a namespace's own names, and stay in it."""

import time

import pytest

from harness import HAS, wait_until
from harness.frames import heard, subscribed
from harness.ways import log_in, shadow_login, tenant

modern = pytest.mark.needs("callers")


@pytest.fixture
def connect(server):
    secrets = {name: server.create_tenant(name) for name in "ab"}
    return lambda name: log_in(server, name, secrets[name])


@modern
def test_a_message_reaches_the_tenant_s_own_subscribers(connect):
    a, b = subscribed(connect("a"), "SUBSCRIBE chat a:chat"), subscribed(connect("b"), "PSUBSCRIBE *")
    assert (
        connect("a")("PUBLISH chat m"),
        connect("b")("PUBLISH chat n"),
        connect("a")("PUBLISH b:chat o"),
    ) == (1, 1, 0)
    assert connect("a")("PUBLISH a:chat p") == 1
    assert heard(a) == [["message", "chat", "m"], ["message", "a:chat", "p"]]
    assert heard(b) == [["pmessage", "*", "chat", "n"]]


@modern
def test_patterns_are_any_bytes_and_leave_the_acl_alone(connect, root):
    subscriber, rules = connect("a"), root("ACL GETUSER a")
    for number in range(1100):
        assert subscriber(f"PSUBSCRIBE n{number}*") == ["psubscribe", f"n{number}*", 1]
        assert subscriber("PUNSUBSCRIBE") == ["punsubscribe", f"n{number}*", 0]
    subscribed(subscriber, ["PSUBSCRIBE", 'é "\n*'])
    assert connect("a")("PUBLISH", 'é "\nx', "m") == 1
    assert root("ACL GETUSER a") == rules


@modern
def test_an_ordinary_user_hears_and_publishes_by_stored_names(server, connect, root):
    a, listener = subscribed(connect("a"), "SUBSCRIBE news", "SSUBSCRIBE s"), server.connect()
    subscribed(listener, "SUBSCRIBE a:news")
    assert connect("a")("PUBLISH news 1") == 2
    assert server.user("narrow", "+publish &a:news")("PUBLISH a:news 2") == 2
    assert root("EVAL", "return redis.call('PUBLISH', 'a:news', 3)", 0) == 2
    assert root.pipeline(["MULTI", "PUBLISH a:news lost", "DISCARD", "MULTI", "PUBLISH a:news 4", "EXEC"])[
        -1
    ] == [2]
    assert root("SPUBLISH a:s 5") == 1
    assert heard(a) == [*(["message", "news", text] for text in "1234"), ["smessage", "s", "5"]]
    assert heard(listener) == [["message", "a:news", text] for text in "1234"]
    assert connect("a")("PUBSUB NUMSUB news") == ["news", 2]


@modern
def test_publishing_and_subscribing_need_a_login_and_the_native_permission(server, connect, root):
    a = subscribed(connect("a"), "PSUBSCRIBE *")
    for rules, refusal in (
        ("+@all &other", "access a channel"),
        ("+@all -publish -subscribe &*", "to run the"),
    ):
        for command in "PUBLISH a:c m", "NS.AS a PUBLISH c m", "NS.AS a SUBSCRIBE c":
            assert refusal in server.user("limited", rules).error(command)
    narrow = server.user("narrow", "+subscribe +psubscribe &a:c &a:d*")
    assert narrow.error("NS.AS a PSUBSCRIBE *") == "NOPERM No permissions to access a channel"
    assert narrow("NS.AS a PSUBSCRIBE d*") == ["psubscribe", "d*", 1]
    root("CONFIG SET requirepass secret")
    for command in (
        "PUBLISH a:c m",
        "NS.AS a PUBLISH c m",
        "NS.AS a SUBSCRIBE c",
        "NS.AS a CLIENT TRACKING ON BCAST",
    ):
        assert server.connect().error(command).startswith("NOAUTH")
    assert server.connect().error("NS.CALL-PUBLISH a:c m").startswith("ERR NS.RELAY is the module's own")
    assert heard(a) == []


@modern
def test_a_connection_subscribes_in_one_namespace_at_a_time(server, connect):
    client = server.connect()
    assert client("NS.AS a SUBSCRIBE c") == ["subscribe", "c", 1]
    for command in "NS.AS b SUBSCRIBE c", "SUBSCRIBE c", "NS.SHADOW NS.AS a PSUBSCRIBE *":
        assert "one namespace at a time" in client.error(command)
    assert client("NS.AS a PING") == ["pong", ""]
    assert client("UNSUBSCRIBE") == ["unsubscribe", "c", 0]
    client("HELLO 3")
    assert client("SUBSCRIBE c") == ["subscribe", "c", 1]
    assert "one namespace at a time" in client.error("NS.AS a SUBSCRIBE c")


@modern
def test_reset_and_hanging_up_end_subscriptions(connect):
    a, resets, leaves = connect("a"), connect("a"), connect("a")
    subscribed(resets, "SUBSCRIBE c", "PSUBSCRIBE *"), subscribed(leaves, "SSUBSCRIBE s")
    assert (resets("RESET"), resets("PING"), a("PUBLISH c m")) == ("RESET", "PONG", 0)
    leaves.close()
    wait_until(lambda: a("PUBSUB SHARDCHANNELS") == [])


@modern
@pytest.mark.parametrize(
    "change",
    [
        ["NS.TENANT SUSPEND a"],
        ["NS.TENANT DELETE a"],
        ["ACL SETUSER backend resetchannels"],
        ["MULTI", "ACL SETUSER backend resetchannels &a:other", "EXEC"],
    ],
)
def test_a_subscriber_that_loses_its_right_hears_no_more(server, connect, root, change):
    backend = subscribed(server.user("backend"), "NS.AS a SUBSCRIBE c")
    for command in change:
        server.connect()("PUBLISH a:c before")
        root(command)
    assert root("PUBLISH a:c after") == 0
    assert b"after" not in backend.file.read()


@modern
def test_a_subscriber_that_is_rotated_out_or_logs_in_anew_hears_no_more(server, connect, root):
    rotated, changed = subscribed(connect("a"), "SUBSCRIBE c"), connect("b")
    changed("HELLO 3"), changed("SUBSCRIBE c")
    root("NS.TENANT ROTATE a")
    changed("AUTH default any")
    assert (root("PUBLISH a:c m"), root("PUBLISH b:c m")) == (0, 0)
    assert (rotated.file.read(), changed.file.read()) == (b"", b"")


@modern
def test_a_subscriber_outlasts_the_idle_timeout(connect, root):
    early, plain = subscribed(connect("a"), "SUBSCRIBE c"), connect("a")
    root("CONFIG SET timeout 1")
    late = connect("a")
    late("HELLO 3"), late("SUBSCRIBE c"), early("PING")
    wait_until(lambda: root("CLIENT LIST").count("user=a ") == 2)
    for _ in range(11):
        time.sleep(0.1), root("PING")
    assert plain.is_closed()
    assert heard(early, "SUBSCRIBE d", "UNSUBSCRIBE c d", "GET k") == [
        ["subscribe", "d", 2], ["unsubscribe", "c", 1], ["unsubscribe", "d", 0], None,
    ]  # fmt: skip
    long = "x" * 100_000
    assert heard(late, "PUBLISH c m", ["ECHO", long]) == [1, ["message", "c", "m"], long]


@modern
def test_messages_reach_a_client_that_has_turned_replies_off(connect):
    client = connect("a")
    client("HELLO 3"), client.send("CLIENT REPLY OFF"), client.send("SUBSCRIBE c")
    wait_until(lambda: connect("a")("PUBLISH c m"))
    assert client.read() == ["message", "c", "m"]


@modern
def test_a_subscriber_that_reads_nothing_is_closed_at_its_buffer_limit(connect, root):
    root("CONFIG", "SET", "client-output-buffer-limit", "pubsub 1mb 0 0")
    subscribed(connect("a"), "SUBSCRIBE c")
    connect("a").pipeline(4000 * [["PUBLISH", "c", "x" * 8000]])
    wait_until(lambda: root("NS.AS a PUBSUB NUMSUB c") == ["c", 0])


@modern
def test_subscriptions_are_bounded(connect):
    client = connect("a")
    assert "can hold 250000 subscriptions" in client.error("SUBSCRIBE", *range(250_001))
    assert client("SUBSCRIBE c") == ["subscribe", "c", 1]
    assert "32 MB of names" in client.error("PSUBSCRIBE", "x" * (32 << 20))
    assert client("PING") == ["pong", ""]


@modern
def test_subscribing_and_publishing_wait_out_a_pause(connect, root):
    subscriber, publisher = subscribed(connect("a"), "SUBSCRIBE c"), connect("a")
    root("CLIENT PAUSE 350 ALL")
    assert subscriber("SUBSCRIBE d") == ["subscribe", "d", 2]
    root("CLIENT PAUSE 100 WRITE")
    assert publisher("PUBLISH d m") == 1


@modern
def test_client_list_and_info_count_them(connect, root):
    subscribed(connect("a"), "SUBSCRIBE c d", "PSUBSCRIBE *"), subscribed(connect("b"), "SUBSCRIBE c e f")
    a = connect("a")
    [line] = (line for line in a("CLIENT LIST").splitlines() if " flags=P " in line)
    assert " sub=2 psub=1 ssub=0 " in line
    assert [a.info("stats")[f"pubsub_{name}"] for name in ("channels", "patterns")] == ["2", "1"]
    assert root.info("ns")["ns_pubsub_channels"] == "5"


@pytest.mark.needs("io_threads")
def test_messages_come_whole_and_in_order_with_io_threads(start):
    server = start("io-threads 3")
    secret = server.create_tenant("a")
    subscribers = [server.connect("a", secret) for _ in range(4)]
    subscribers[0]("HELLO 3")
    for subscriber in subscribers:
        heard(subscriber, "SUBSCRIBE c", "SUBSCRIBE d", "SWAPDB 0 1")
    assert set(server.connect("a", secret).pipeline(f"PUBLISH c {number}" for number in range(3000))) == {4}
    for subscriber in subscribers:
        assert [int(frame[2]) for frame in heard(subscriber)] == list(range(3000))


def test_shadow_messages_never_reach_production(server, root):
    a, listener = tenant(server, "a"), server.connect()
    subscribed(a, "SUBSCRIBE c a:c" if HAS.callers else "SUBSCRIBE a:c")
    subscribed(listener, "PSUBSCRIBE *" if HAS.callers else "PSUBSCRIBE c", "SUBSCRIBE c")
    assert shadow_login(server)("PUBLISH c x") == 0
    assert shadow_login(server, "a")("PUBLISH a:c x") == 0
    assert root("NS.SHADOW NS.AS a PUBLISH c x") == 0
    assert (heard(a), heard(listener)) == ([], [])


@modern
def test_shadow_subscribers_hear_their_own_shadow(server, root):
    server.create_tenant("a")
    whole, of_a = (
        subscribed(shadow_login(server), "PSUBSCRIBE *"),
        subscribed(shadow_login(server, "a"), "SUBSCRIBE c"),
    )
    listener = subscribed(server.connect(), "SUBSCRIBE shadow:c")
    assert (root("NS.SHADOW PUBLISH c 1"), root("NS.SHADOW NS.AS a PUBLISH c 2"), root("PUBLISH c 3")) == (
        1,
        1,
        0,
    )
    assert (heard(whole), heard(of_a)) == ([["pmessage", "*", "c", "1"]], [["message", "c", "2"]])
    assert heard(listener) == []


@modern
def test_a_tenant_chooses_the_events_of_its_own_keys(connect, root):
    a, b = connect("a"), connect("b")
    listeners = [subscribed(connect(name), "PSUBSCRIBE __key*") for name in "ab"]
    root("CONFIG SET notify-keyspace-events Kh")
    assert a("CONFIG SET notify-keyspace-events Ex") == "OK"
    assert [client("CONFIG GET notify-keyspace-events")[1] for client in (a, b, root)] == ["xE", "hK", "hK"]
    assert "Invalid event class" in a.error("CONFIG SET notify-keyspace-events ?")
    assert a.error("CONFIG SET notify-keyspace-events Ex maxmemory 1").startswith("NOPERM")
    for client in b, a:
        client.pipeline(["SELECT 2", "HSET h f v", "SET k v PX 30"])
    assert listeners[0].read()[2:] == ["__keyevent@2__:expired", "k"]
    assert [[frame[2:] for frame in heard(listener)] for listener in listeners] == [
        [],
        [["__keyspace@2__:h", "hset"]],
    ]


def test_events_also_come_on_stored_channel_names(server, connect, root):
    root("CONFIG SET notify-keyspace-events Ex")
    subscriber = subscribed(
        server.connect() if HAS.callers else connect("a"), "SUBSCRIBE a:__keyevent@0__:expired"
    )
    connect("b")("SET z v PX 20"), connect("a")("SET k v PX 50")
    assert subscriber.read() == ["message", "a:__keyevent@0__:expired", "k"]


def test_pubsub_counts_the_namespace_alone(connect, server):
    a, own = connect("a"), "" if HAS.callers else "a:"
    subscribed(connect("a"), f"SUBSCRIBE {own}c", f"SSUBSCRIBE {own}s", f"PSUBSCRIBE {own}*")
    connect("b")("SUBSCRIBE b:d"), server.connect()("SUBSCRIBE c")
    assert (a("PUBSUB CHANNELS"), a("PUBSUB CHANNELS d*"), a("PUBSUB SHARDCHANNELS")) == (["c"], [], ["s"])
    assert a("PUBSUB NUMSUB c b:d") == ["c", 1, "b:d", 0]
    assert "wrong number of arguments" in a.error("PUBSUB CHANNELS a b")
    assert not HAS.callers or a("PUBSUB NUMPAT") == 1


def test_a_server_whose_filter_knows_no_callers_subscribes_by_stored_names(connect):
    if HAS.callers:
        pytest.skip("the server has callers")
    a, subscriber = connect("a"), subscribed(connect("a"), "SUBSCRIBE a:c")
    assert a.error("SUBSCRIBE c").startswith("NOPERM")
    assert (connect("b")("PUBLISH c w"), a("PUBLISH c x"), a("PUBLISH a:c y")) == (0, 1, 1)
    assert heard(subscriber) == [["message", "a:c", "x"], ["message", "a:c", "y"]]


@modern
def test_unloading_closes_those_that_wait_for_the_module(server, root):
    server.user("app")
    subscriber, cache = subscribed(server.connect(), "NS.AS app SUBSCRIBE c"), server.connect()
    cache("NS.AS app CLIENT TRACKING ON")
    queued = server.connect()
    queued("MULTI"), queued("PUBLISH app:c m")
    assert "transaction" in root.error("MODULE UNLOAD ns") + server.log
    queued("DISCARD"), root("MODULE UNLOAD ns")
    assert (subscriber.file.read(), cache.file.read()) == (b"", b"")


@modern
def test_a_further_credential_subscribes_until_it_is_revoked(server, connect, root):
    secret = root.map("NS.TENANT GRANT a reader READONLY")["app_secret"]
    subscriber, reader = subscribed(server.connect("a", secret), "PSUBSCRIBE *"), server.connect("a", secret)
    assert reader.error("CONFIG SET notify-keyspace-events KEA").startswith("NOPERM")
    assert reader("CLIENT TRACKING ON BCAST REDIRECT {}".format(connect("a")("CLIENT ID"))) == "OK"
    assert connect("a")("PUBLISH c before") == 1
    assert subscriber.read()[-1] == "before"
    root("NS.TENANT REVOKE a reader")
    connect("a")("PUBLISH c after")
    assert subscriber.file.read() == b""


@modern
def test_a_named_run_has_channels_events_and_caches_of_its_own(server, root):
    root("CONFIG SET notify-keyspace-events E$")
    logins = [root.map(f"NS.LOADTEST START {name}") for name in ("x", "y")]
    clients = [
        shadow_login(server),
        *(server.connect(login["username"], login["password"]) for login in logins),
    ]
    for client in clients:
        heard(client, "HELLO 3", "CLIENT TRACKING ON BCAST", "PSUBSCRIBE *", "SUBSCRIBE __ns__:alerts")
    assert root("NS.SHADOW RUN x PUBLISH c m") == 1
    root("NS.SHADOW RUN x SET k v")
    expected = [
        ["pmessage", "*", "c", "m"],
        ["pmessage", "*", "__keyevent@0__:set", "k"],
        ["invalidate", ["k"]],
    ]
    assert [heard(client) for client in clients] == [[], expected, []]
    backend = subscribed(server.connect(), "NS.SHADOW RUN x SUBSCRIBE c")
    root("NS.LOADTEST STOP x")
    assert backend.file.read() == b""
    assert [heard(clients[0]), heard(clients[2])] == [[], []]
