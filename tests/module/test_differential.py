"""A tenant and a private server get the same random commands, and must not be told apart."""

import itertools
import random

import pytest

from harness import HAS, Error
from harness.commands import ALL_KEYS, keyed_commands, name_of, prepare, random_commands, snapshot
from harness.compare import comparable

# Timeouts are as short as the server's cron allows.
FAST_CRON = "hz 500"


def is_beyond_the_interface(command, way):
    """PFDEBUG is an admin command, which a registered tenant lacks, and 7.0 cannot relay WATCH."""
    return (command[0] == "PFDEBUG" and way.name == "plain") or (command[0] == "WATCH" and not HAS.callers)


@pytest.fixture
def pair(start, way, server, a):
    """The tenant and a stock server, with the keys of a neighbour and of root in between."""
    stock = start(FAST_CRON, module=False)
    server.root("CONFIG SET " + FAST_CRON)
    prepare(server.root)
    server.root.pipeline(["NS.TENANT SET a SHARED yes"])
    for prefix in ["", way.prefix("b"), *(["a:"] if way.name == "shadow" else [])]:
        names = [prefix + key for key in ALL_KEYS if not (prefix + key).startswith(way.prefix("a"))]
        server.root("MSET", *itertools.chain(*((name, "not yours") for name in names)))

    def others():
        everything = snapshot(server.root)
        return {key: value for key, value in everything.items() if not key[1].startswith(way.prefix("a"))}

    before = others()
    private = stock.connect()
    yield private, random_commands(stock.root, seed=len(way.name))
    ttls = way.name != "shadow"
    assert snapshot(server.root, way.prefix("a"), ttls) == snapshot(stock.root, "", ttls)
    assert others() == before


@pytest.mark.parametrize("protocol", [2, 3])
def test_every_keyed_command_replies_as_on_a_private_server(pair, a, way, root, protocol):
    private, commands = pair
    a("HELLO", protocol), private("HELLO", protocol)
    exercised = set()
    for command, comparison in itertools.islice(commands, 6000):
        exercised.add(name_of(command))
        if is_beyond_the_interface(command, way):
            continue
        [ours], [theirs] = a.pipeline([command]), private.pipeline([command])
        shadow = way.name == "shadow"
        assert comparable(ours, comparison, shadow) == comparable(theirs, comparison, shadow), command
        assert comparison or a.raw == private.raw, command
    assert keyed_commands(root) - exercised == {"migrate"}


def test_transactions_reply_as_on_a_private_server(pair, a, way):
    private, commands = pair
    rng = random.Random(1)
    # WATCH is left out: in the shadow, a write that changes nothing else may still change a TTL.
    usable = ((c, how) for c, how in commands if c[0] not in ("WATCH", "PFDEBUG", "NOSUCHCOMMAND"))
    for _ in range(500):
        batch = list(itertools.islice(usable, rng.randint(1, 8)))
        script = ["MULTI", *(command for command, _ in batch), "EXEC"]
        (*queued, ours), (*expected, theirs) = a.pipeline(script), private.pipeline(script)
        assert queued == expected, batch
        if isinstance(theirs, Error):
            assert ours == theirs, batch
            continue
        for (command, how), our, their in zip(batch, ours, theirs, strict=True):
            assert comparable(our, how, way.name == "shadow") == comparable(
                their, how, way.name == "shadow"
            ), command


def test_calls_from_scripts_reply_as_on_a_private_server(pair, a, way):
    private, commands = pair
    for command, how in itertools.islice(commands, 3000):
        # The server's own rule against BLOCK in a script went away in later releases.
        if command[0] in ("PFDEBUG", "NOSUCHCOMMAND", "WATCH") or "BLOCK" in command:
            continue
        call = ["EVAL", "return redis.pcall(unpack(ARGV))", 0, *command]
        [ours], [theirs] = a.pipeline([call]), private.pipeline([call])
        assert comparable(ours, how, way.name == "shadow") == comparable(theirs, how, way.name == "shadow"), (
            command
        )
