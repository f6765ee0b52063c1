"""The look-ahead reads private structures of the server. It must never do more than save time."""

import concurrent.futures
import contextlib
import random
import struct
from pathlib import Path

import pytest

from harness import LIBRARY, Error, encode, wait_until
from harness.ways import tenant

pytestmark = pytest.mark.needs("lookahead")

# As in `layout.rs`, with the queue's kind in the eighth place.
LAYOUTS = {
    "redis_version": [16, 0, 32, 0, 200, 0, 8, 0, 128, 148, 128],
    "valkey_version": [16, 0, 136, 0, 56, 4, 8, 1, 80, 88, 90, 48],
}


def state(server):
    return server.root.info("ns")["ns_lookahead"]


def prefetched(server):
    return int(server.root.info("ns")["ns_lookahead_keys"])


def write_and_read(client, count=500, name="k"):
    """In pipelines that are short enough to arrive in one piece."""
    for start in range(0, count, 25):
        numbers = range(start, start + 25)
        assert client.pipeline(f"SET {name}{n} {n}" for n in numbers) == ["OK"] * 25
        assert client.pipeline(f"GET {name}{n}" for n in numbers) == [str(n) for n in numbers]


def prove(server, client):
    wait_until(lambda: write_and_read(client) or state(server) == "on")


def test_it_proves_itself_and_then_prefetches_every_key(server, a):
    for number in range(200):
        a("SET", number, "v")
    assert (state(server), prefetched(server)) == ("proving", 0)
    prove(server, a)
    before = prefetched(server)
    a.pipeline(["GET k1", "SET k2 v", "MGET k3 k4 k5", "HSET h f v"])
    assert prefetched(server) - before == 6
    a("GET k1")
    assert prefetched(server) - before == 6


def test_the_setting_turns_it_off_and_ordinary_users_need_none(server, root):
    a = tenant(server, "a")
    prove(server, a)
    before = prefetched(server)
    write_and_read(root)
    root("CONFIG SET ns.lookahead no")
    write_and_read(a)
    assert (state(server), prefetched(server)) == ("off", before)
    root("CONFIG SET ns.lookahead yes")
    write_and_read(a)
    assert state(server) == "on" and prefetched(server) > before


def test_an_interrupted_queue_is_no_mismatch(server, root):
    a, a2 = tenant(server, "a"), tenant(server, "b")
    prove(server, a)
    get, script = encode("GET k1"), encode(["EVAL", "return redis.call('GET', KEYS[1])", 1, "k1"])

    a.socket.sendall(
        get + b"*0\r\n\r\nGET k1\r\n" + script + encode("GET") + encode("NOPE k") + get + get[:-5]
    )
    assert [a.read() for _ in range(3)] == ["1"] * 3
    assert "wrong number" in str(a.read()) and "unknown command" in str(a.read()) and a.read() == "1"
    a.socket.sendall(get[-5:] + get)
    assert [a.read(), a.read()] == ["1", "1"]

    root("CLIENT PAUSE 10000 WRITE")
    a.socket.sendall(get + encode("SET p v") + get + encode("BLPOP q 0.01") + get)
    assert a.read() == "1"
    a2("GET k")
    root("CLIENT UNPAUSE")
    assert [a.read() for _ in range(4)] == ["OK", "1", None, "1"]

    for _ in range(20):
        leaver = server.connect()
        leaver.pipeline(["NS.AS a GET k1", "PING"])
        leaver.socket.sendall(encode("NS.AS a GET k1") + encode("QUIT") + get * 3)
        assert [leaver.read(), leaver.read()] == ["1", "OK"]

    long = "k" * 70_000
    assert a.pipeline([["GET", "k1"], ["GET", long], ["MGET", *["k1"] * 200]]) == ["1", None, ["1"] * 200]
    assert a.pipeline(["GET k1", "SELECT 5", "GET k1", "GET k2", "SELECT 0"]) == ["1", "OK", None, None, "OK"]
    assert root.pipeline(["NS.AS a GET k1", "FLUSHALL ASYNC", "NS.AS a GET k1", "NS.AS z GET k"])[2] is None
    assert state(server) == "on"


def test_a_wrong_offset_never_turns_it_on_and_harms_nothing(start, root, tmp_path):
    layout = LAYOUTS["valkey_version" if "valkey_version" in root.info("server") else "redis_version"]
    library, right = Path(LIBRARY).read_bytes(), struct.pack(f"{len(layout)}H", *layout)
    assert library.count(right) == 1
    states = {}
    for place in set(range(len(layout))) - {7}:
        wrong = [offset + 8 * (index == place) for index, offset in enumerate(layout)]
        spoilt = tmp_path / "spoilt.so"
        spoilt.write_bytes(library.replace(right, struct.pack(f"{len(layout)}H", *wrong)))
        spoilt.chmod(0o755)
        server = start(f"loadmodule {spoilt}", module=False)
        write_and_read(tenant(server, "a"), 1000)
        states[place] = state(server)
        assert prefetched(server) == 0
        assert ("the look-ahead is off" in server.log) == (states[place] == "mismatch")
        server.stop(kill=True)
    # With one that makes every queue look empty, there is nothing to prove.
    assert set(states.values()) <= {"mismatch", "proving"}, states
    assert list(states.values()).count("mismatch") >= len(states) - 2, states


def test_in_a_cluster(start_cluster):
    node = start_cluster().primaries[0]
    node.root("NS.TENANT CREATE a")
    names = [name for name in map("k{}".format, range(100)) if not is_moved(node, name)]

    def read_all():
        assert node.root.pipeline(f"NS.AS a GET {name}" for name in names) == names
        return prefetched(node) > 100

    wait_until(read_all)
    assert state(node) == "on"


def is_moved(node, name):
    return isinstance(node.root.pipeline([f"NS.AS a SET {name} {name}"])[0], Error)


@pytest.mark.needs("io_threads")
def test_with_io_threads(start):
    server = start("io-threads 3")
    # Valkey leaves its threads idle under a load as light as this.
    server.root.pipeline(["CONFIG SET events-per-io-thread 0"])
    secret = server.create_tenant("a")

    def work(seed):
        chance, model = random.Random(seed), {}
        for _ in range(10):
            with contextlib.closing(server.connect("a", secret)) as client:
                for _ in range(10):
                    commands, replies = [], []
                    for _ in range(chance.choice([1, 2, 17, 40, 300])):
                        key, value = f"{seed}:{chance.randrange(500)}", "v" * chance.choice([1, 50, 900])
                        if chance.random() < 0.5:
                            commands.append(["SET", key, value]), replies.append("OK")
                            model[key] = value
                        else:
                            commands.append(["GET", key]), replies.append(model.get(key))
                    assert client.pipeline(commands) == replies

    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))
    assert state(server) == "on" and prefetched(server) > 10_000
    assert int(server.root.info("stats")["io_threaded_reads_processed"]) > 0
