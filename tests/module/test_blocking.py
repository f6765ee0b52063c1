"""Blocking commands wait, wake and give up as on a private server."""

import pytest

from harness import wait_until


@pytest.fixture
def waiting(way, root):
    """A new connection of the tenant `a`, blocked in this command."""

    def waiting(command):
        before = int(root.info("clients")["blocked_clients"])
        client = way.connect("a")
        client.id = client("CLIENT ID")
        client.send(command)
        wait_until(lambda: int(root.info("clients")["blocked_clients"]) > before)
        return client

    return waiting


def test_a_neighbour_s_push_wakes_nobody(way, a, waiting):
    waiter = waiting("BLPOP q1 q2 5")
    way.connect("b")("RPUSH q2 x")
    a("RPUSH q2 y")
    assert waiter.read() == ["q2", "y"]


@pytest.mark.parametrize(
    "command, push, reply",
    [
        ("BRPOP p q 0", "RPUSH q x y", ["q", "y"]),
        ("BLMPOP 0 2 p q LEFT COUNT 5", "RPUSH q x y", ["q", ["x", "y"]]),
        ("BLMOVE q done LEFT LEFT 0", "RPUSH q x", "x"),
        ("BZPOPMIN p q 0", "ZADD q 1 m", ["q", "m", "1"]),
        ("BZMPOP 0 1 q MAX", "ZADD q 1 m", ["q", [["m", "1"]]]),
        ("XREAD BLOCK 0 STREAMS p s $ $", "XADD s 2-0 f new", [["s", [["2-0", ["f", "new"]]]]]),
        ("XREAD BLOCK 0 STREAMS q $", "XADD q 1-0 f new", [["q", [["1-0", ["f", "new"]]]]]),
        ("XREADGROUP GROUP g c BLOCK 0 STREAMS s >", "XADD s 2-0 f new", [["s", [["2-0", ["f", "new"]]]]]),
    ],
)
def test_a_waiter_gets_logical_names(a, root, waiting, command, push, reply):
    root("CONFIG SET requirepass secret")
    a("XADD s 1-0 f old"), a("XGROUP CREATE s g $")
    waiter = waiting(command)
    a(push)
    assert waiter.read() == reply


def test_waiters_are_served_in_order(a, waiting):
    waiters = [waiting("BLPOP q 0") for _ in range(3)]
    a("RPUSH q 0 1")
    assert [waiter.read() for waiter in waiters[:2]] == [["q", "0"], ["q", "1"]]
    assert waiters[2].is_silent()


def test_a_timeout_gives_nil_and_the_pipeline_goes_on(a):
    assert a.pipeline(["BLPOP q 0.05", "XREAD BLOCK 50 STREAMS s $", "PING"]) == [None, None, "PONG"]


def test_client_unblock(root, waiting):
    first, second = waiting("BLPOP q 0"), waiting("BLPOP q 0")
    assert root("CLIENT", "UNBLOCK", first.id) == 1 and first.read() is None
    assert root("CLIENT", "UNBLOCK", second.id, "ERROR") == 1 and str(second.read()).startswith("UNBLOCKED")


def test_a_waiter_that_has_gone_takes_no_element(a, root, waiting):
    waiting("BLPOP q 0").close()
    wait_until(lambda: root.info("clients")["blocked_clients"] == "0")
    a("RPUSH q x")
    assert a("LLEN q") == 1


def test_a_key_of_another_type_wakes_nobody(a, waiting):
    waiter = waiting("BLPOP q 0")
    a("ZADD q 1 m"), a("DEL q"), a("RPUSH q x")
    assert waiter.read() == ["q", "x"]


@pytest.mark.needs("callers")
def test_a_group_s_reader_learns_that_its_stream_has_gone(a, waiting):
    a("XGROUP CREATE s g $ MKSTREAM")
    waiter = waiting("XREADGROUP GROUP g c BLOCK 0 STREAMS s >")
    a("DEL s")
    assert str(waiter.read()).startswith("NOGROUP No such key 's'")


def test_a_woken_pop_reaches_the_replica(start, server, a, waiting):
    replica = start()
    replica.follow(server)
    waiters = waiting("BLPOP q 0"), waiting("BLMOVE q done LEFT LEFT 0")
    a("RPUSH q 1 2 3")
    assert [waiter.read() for waiter in waiters] == [["q", "1"], "2"]
    replica.catch_up(server)
    assert replica.root("DEBUG DIGEST") == server.root("DEBUG DIGEST")


@pytest.mark.parametrize("command", ["BLPOP q 0", "BLMOVE q done LEFT LEFT 0"])
def test_a_waiter_whose_key_fills_as_a_pause_starts_is_served_after_it(start, way, root, waiting, command):
    start().follow(way.server)
    waiter, push = waiting(command), f"{'NS.SHADOW' * (way.name == 'shadow')} NS.AS a RPUSH q x"
    root.pipeline(["MULTI", push, "CLIENT PAUSE 60000 WRITE", "EXEC"])
    assert root.pipeline(["PING", f"LLEN {way.prefix('a')}q", "CLIENT UNPAUSE"]) == ["PONG", 1, "OK"]
    assert "x" in waiter.read()


@pytest.mark.needs("group_claims")
def test_a_group_s_reader_claims_an_entry_that_becomes_idle_while_it_waits(a, waiting):
    a.pipeline(["XADD s 1-1 f v", "XGROUP CREATE s g 0", "XREADGROUP GROUP g first STREAMS s >"])
    [[name, [entry]]] = waiting("XREADGROUP GROUP g second BLOCK 0 CLAIM 1500 STREAMS s >").read()
    assert (name, entry[0]) == ("s", "1-1")


@pytest.mark.needs("callers")
@pytest.mark.parametrize("way", ["plain", "as"], indirect=True)
def test_a_subscriber_can_wait_too(way, a):
    a.pipeline(["MSET", *[word for key in range(1000) for word in (f"{n}-{key}", 1)]] for n in range(30))
    subscriber = way.connect("a")
    subscriber("HELLO 3"), subscriber("SUBSCRIBE news")
    assert subscriber.pipeline(["BLPOP q 0.01", "KEYS nothing", "FLUSHDB"]) == [None, [], "OK"]
    assert a("PUBLISH news m") == 1 and subscriber.read() == ["message", "news", "m"]


@pytest.mark.parametrize("command", ["BLPOP q 0", "BLMOVE q taken LEFT LEFT 0"])
@pytest.mark.parametrize("way", ["plain"], indirect=True)
def test_a_waiter_that_was_killed_takes_nothing(a, waiting, command):
    waiter = waiting(command)
    assert a.pipeline([f"CLIENT KILL ID {waiter.id}", "RPUSH q job", "LLEN q"]) == [1, 1, 1]
