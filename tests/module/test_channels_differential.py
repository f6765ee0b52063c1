"""Subscribers and tracking clients of a tenant get the frames that those of a private server get."""

import itertools
import random

import pytest

from harness import Error
from harness.commands import name_of, prepare, random_commands
from harness.frames import exchange, heard

pytestmark = pytest.mark.needs("callers")

CHANNELS = ["news", "a:news", "n", "", "é x", "\udcff\x00", "__keyevent@0__:set"]
PATTERNS = ["*", "n*", "a:*", "[mn]ews", "é ?", "\\n", "[", ""]
KEYS = ["k", "a:k", "user:1", "user:2", ""]


@pytest.fixture
def stock(start):
    return start(module=False)


@pytest.fixture
def connect(way, stock):
    """A connection of the tenant and one to the private server, in a protocol."""

    def connect(protocol):
        ours = way.connect("a")
        if way.name == "ns":
            # Subscriptions and tracking have no twins.
            twin = ours.hook
            is_wrapped = lambda name: "SUBSCRIBE" in name or name in ("CLIENT", "CONFIG")  # noqa: E731
            ours.hook = lambda words: ["NS.AS", "a", *words] if is_wrapped(str(words[0])) else twin(words)
        pair = ours, stock.connect()
        for client in pair:
            client("HELLO", protocol)
        return pair

    return connect


def in_any_order(frames):
    """A server walks its patterns, and the names of a bare UNSUBSCRIBE, in the order of a hash table."""
    kept = []
    for kind, run in itertools.groupby(frames, lambda frame: str(frame[1])[:11]):
        raws = [raw for raw, _ in run]
        if "unsubscr" in kind:
            names, counts = zip(*(raw.rsplit(b":", 1) for raw in raws), strict=True)
            kept.append((sorted(names), counts))
        else:
            kept.append(sorted(raws) if "pmessage" in kind else raws)
    return kept


def channel_commands(rng):
    def some(names, least=1):
        return rng.sample(names, rng.randint(least, 3))

    publish = [rng.choice(["PUBLISH", "PUBLISH", "SPUBLISH"]), rng.choice(CHANNELS), rng.random()]
    subscribe = ["SUBSCRIBE", *some(CHANNELS)]
    return rng.choice([
        [subscribe], [["PSUBSCRIBE", *some(PATTERNS)]], [["SSUBSCRIBE", *some(CHANNELS)]],
        [["UNSUBSCRIBE", *some(CHANNELS, 0)]], [["PUNSUBSCRIBE", *some(PATTERNS, 0)]],
        [["SUNSUBSCRIBE", *some(CHANNELS, 0)]], ["UNSUBSCRIBE", "PUNSUBSCRIBE", "SUNSUBSCRIBE"],
        [publish], [publish], [publish, publish], ["MULTI", publish, "GET k", "EXEC"],
        [["EVAL", "return redis.call(unpack(ARGV))", 0, *publish]],
        [["EVAL", "return redis.pcall(unpack(ARGV))", 0, *subscribe]],
        ["MULTI", subscribe, "DISCARD"], ["PING"], ["GET k"], ["KEYS *"], ["SUBSCRIBE"], ["PUBLISH news"],
        [["PUBSUB", rng.choice(["NUMSUB", "SHARDNUMSUB"]), *some(CHANNELS, 0)]], ["PUBSUB NUMPAT"],
        [["PUBSUB", rng.choice(["CHANNELS", "SHARDCHANNELS"]), rng.choice(["news", "a:*", "é*"])]],
    ])  # fmt: skip


def test_subscribers_get_the_frames_of_a_private_server(connect, way, server):
    pairs = [connect(protocol) for protocol in (2, 2, 3, 3)]
    neighbour = way.connect("b")
    rng = random.Random(len(way.name))
    for _ in range(400):
        commands, actor = channel_commands(rng), rng.choice(pairs)
        neighbour("PUBLISH", rng.choice(CHANNELS), "not yours"), server.root("PUBLISH news production")
        for pair in [actor, *pairs]:
            ours, theirs = (exchange(client, *commands) for client in pair)
            assert in_any_order(ours) == in_any_order(theirs), commands
            commands = []


@pytest.mark.parametrize("protocol", [2, 3])
def test_subscribing_in_a_transaction(connect, protocol):
    commands = ["MULTI", "SUBSCRIBE c", "PSUBSCRIBE *", "PUBLISH c m", "SSUBSCRIBE s", "PUNSUBSCRIBE", "EXEC"]
    ours, theirs = ([raw for raw, _ in exchange(client, *commands, "GET k")] for client in connect(protocol))
    assert ours == theirs


def invalidations(frames):
    """The keys in any order, with None for all of them, and the other frames as they are."""
    keys, others = set(), []
    for raw, frame in frames:
        if isinstance(frame, list) and frame[:1] in (["invalidate"], ["message"]):
            keys |= {(raw[: raw.index(b"invalidate")], key) for key in frame[-1] or [None]}
        else:
            others.append(raw)
    return keys, others


def cache_commands(rng):
    key, other = rng.choice(KEYS), rng.choice(KEYS)
    read = rng.choice([["GET", key], ["MGET", key, other], ["EXISTS", key]])
    write = rng.choice([["SET", key, "v"], ["MSET", key, 1, other, 2], ["DEL", key], ["APPEND", key, "x"]])
    command = rng.choice([read, read, write])
    caching = rng.choice([[], ["CLIENT CACHING YES"], ["CLIENT CACHING NO"]])
    return caching + rng.choice([
        *8 * [[command]], *2 * [["MULTI", command, "PING", "EXEC"]],
        ["CLIENT TRACKINGINFO", read], ["PING", read],
        *2 * [[["EVAL", "return redis.call(unpack(ARGV))", 0, *command]]], ["FLUSHDB"],
    ])  # fmt: skip


def test_tracking_clients_get_the_frames_of_a_private_server(connect, way):
    modes = ["", "NOLOOP", "OPTIN", "OPTOUT NOLOOP", "BCAST", "BCAST PREFIX user: PREFIX a NOLOOP"]
    pairs = [connect(3) for _ in modes]
    for pair, mode in zip(pairs, modes, strict=True):
        assert [client(f"CLIENT TRACKING ON {mode}") for client in pair] == ["OK", "OK"]
    redirected, target = connect(2), connect(2)
    for client, listener in zip(redirected, target, strict=True):
        client("CLIENT TRACKING ON REDIRECT {}".format(listener("CLIENT ID")))
        listener("SUBSCRIBE __redis__:invalidate")
    neighbour, rng, seen = way.connect("b"), random.Random(len(way.name)), 0
    for _ in range(300):
        commands, actor = cache_commands(rng), rng.choice([*pairs, redirected])
        if actor is redirected and "CLIENT TRACKINGINFO" in commands:
            continue
        neighbour("SET", rng.choice(KEYS), "not yours")
        # A broadcast comes at the end of the server's round.
        results = [[exchange(client, *commands) + exchange(client) for client in actor]]
        results += [[exchange(client) for client in pair] for pair in [*pairs, target]]
        for ours, theirs in results:
            assert invalidations(ours) == invalidations(theirs), commands
            seen += len(invalidations(ours)[0])
    assert seen > 200


def test_client_tracking_takes_and_refuses_what_the_server_does(connect):
    pair, rng = connect(3), random.Random(1)
    options = [
        "BCAST",
        "optin",
        "OPTOUT",
        "NOLOOP",
        "PREFIX a",
        "PREFIX",
        "REDIRECT 99999",
        "REDIRECT x",
        "?",
    ]
    for _ in range(300):
        line = " ".join(
            [rng.choice(["ON", "on", "ON", "OFF", "maybe"]), *rng.sample(options, rng.randint(0, 2))]
        )
        commands = [f"CLIENT TRACKING {line}", "CLIENT CACHING " + rng.choice(["yes", "NO", "?"])]
        ours, theirs = (
            exchange(client, *commands, "CLIENT TRACKINGINFO", "CLIENT GETREDIR") for client in pair
        )
        assert ours == theirs, line


@pytest.mark.parametrize("way", ["plain"], indirect=True)
def test_every_keyed_command_invalidates_and_announces_as_on_a_private_server(connect, stock, root):
    writer, cache, listener = connect(3), connect(3), connect(2)
    prepare(root)
    commands = random_commands(stock.root, seed=1)
    next(commands)
    extra = [
        letter
        for letter in "ocSTIV"
        if stock.root.pipeline([f"CONFIG SET notify-keyspace-events {letter}"]) == ["OK"]
    ]
    for clients in zip(cache, listener, strict=True):
        clients[0]("CLIENT TRACKING ON BCAST")
        clients[0]("CONFIG SET notify-keyspace-events KEAn" + "".join(extra))
        clients[1]("PSUBSCRIBE *")
    events = 0
    for command, _ in itertools.islice(commands, 1500):
        waits = name_of(command).startswith(("bl", "br", "bz")) or "BLOCK" in command
        if waits or command[0] in ("PFDEBUG", "SPOP"):
            continue
        replies = [client.pipeline([command])[0] for client in writer]
        assert isinstance(replies[0], Error) == isinstance(replies[1], Error), command
        ours, theirs = (heard(client) for client in listener)
        assert ours == theirs, command
        events += len(ours)
        ours, theirs = (invalidations(exchange(client))[0] for client in cache)
        # PFCOUNT only notes its result in the key, and raises no event for that.
        assert ours >= theirs or command[0] == "PFCOUNT", command
    assert events > 500
