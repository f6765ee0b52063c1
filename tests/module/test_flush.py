"""A flush takes effect at one moment, however long the keys take to go."""

import time

import pytest

from harness import HAS, encode, wait_until
from harness.ways import log_in, shadow_login, tenant

KEYS = 150_000


class Scene:
    """The tenant `a`, with so many keys that a flush outlasts a test's commands."""

    def __init__(self, server, indexed):
        self.server, self.root, self.indexed = server, server.root, indexed
        self.secret = server.create_tenant("a", "SHARED", "yes")
        self.root(f"DEBUG POPULATE {KEYS} a")
        self.a2 = log_in(server, self.secret)

    def flush(self, command="FLUSHDB"):
        """Returns once it has taken effect."""
        a = log_in(self.server, self.secret)
        if not self.indexed:
            self.root.pipeline(["CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0"])
        a.send(command)
        while "flush" not in str(self.root("NS.JOBS")):
            assert a.is_silent(0), "the flush was too quick for this test"
        return a

    def finish(self):
        wait_until(lambda: "flush" not in str(self.root("NS.JOBS")))


@pytest.fixture(params=[True, False], ids=["index", "no index"])
def scene(request, server):
    return Scene(server, request.param)


def test_later_writes_stay_though_its_client_hangs_up(start, scene):
    replica, a2, root = start(), scene.a2, scene.root
    replica.follow(scene.server)
    scene.flush().close()
    writes = [*(f"SET {n} new" for n in range(50)), *(f"APPEND {n} new" for n in range(50, 100))]
    script = ["EVAL", "return {redis.call('EXISTS', 500), redis.call('APPEND', 501, 'new')}", 0]
    replies = a2.pipeline([*writes, "GET 999", script, "DBSIZE", "KEYS 5??"])
    assert replies == ["OK"] * 50 + [3] * 50 + [None, [0, 3], 101, ["501"]]
    assert root.pipeline(["GET a:600", "APPEND a:601 new"]) == [None, 3]
    scene.finish()
    assert root("MGET", *root("KEYS *")) == ["new"] * 102 and a2("DBSIZE") == 102
    replica.catch_up(scene.server)
    assert replica.root("DEBUG DIGEST") == root("DEBUG DIGEST")


@pytest.mark.needs("callers")
def test_commands_that_were_waiting_run_after_it_and_whole(scene):
    a2, root = scene.a2, scene.root
    watcher, blocked, ordinary = (
        log_in(scene.server, scene.secret),
        log_in(scene.server, scene.secret),
        scene.server.connect(),
    )
    a2.pipeline(["RPUSH done old", "MULTI", *(f"SET {n} new" for n in range(400))])
    ordinary.pipeline(["MULTI", *(f"APPEND a:{n} new" for n in range(400, 420))])
    watcher.pipeline(["WATCH 777", "MULTI", "SET watched v"])
    blocked.send("BLMOVE todo done LEFT LEFT 0")
    wait_until(lambda: root.info("clients")["blocked_clients"] == "1")
    a = scene.flush()
    assert (a2("EXEC"), ordinary("EXEC"), watcher("EXEC")) == (["OK"] * 400, [3] * 20, None)
    a2("RPUSH todo job")
    assert (blocked.read(), a.read()) == ("job", "OK")
    assert (a2("DBSIZE"), root("DBSIZE"), a2("LRANGE done 0 -1")) == (421, 421, ["job"])


def test_it_empties_the_database_that_was_flushed_despite_a_swap(scene):
    scene.a2.pipeline(["SELECT 1", "MSET 1 other 2 other"])
    a = scene.flush()
    scene.root("SWAPDB 0 1")
    assert a.read() == "OK"
    assert sorted(a("KEYS *")) == ["1", "2"] and list(scene.root.info("keyspace")) == ["db0"]


def test_it_waits_out_a_pause_and_spares_the_writes_that_did_too(scene):
    a = scene.flush("FLUSHALL")
    scene.root("CLIENT PAUSE 200 WRITE")
    writers = [log_in(scene.server, scene.secret) for _ in range(5)]
    for n, writer in enumerate(writers):
        writer.send("APPEND", n, "new")
    assert [writer.read() for writer in writers] == [3] * 5 and a.read() == "OK"
    assert scene.root("DBSIZE") == 5


def test_sort_reads_no_flushed_key(scene):
    scene.flush()
    assert scene.a2.pipeline(["RPUSH l 1 2 3 4 5", "SORT l GET *"])[1] == [None] * 5


def test_a_reload_brings_no_flushed_key_back(scene):
    a = scene.flush()
    scene.a2("SET 1 new")
    scene.root("DEBUG RELOAD")
    assert a.read() == "OK" and scene.root("KEYS *") == ["a:1"]


@pytest.mark.needs("callers")
def test_a_write_that_a_pause_held_back_behind_it_stays(server, root):
    scene = Scene(server, indexed=True)
    a = log_in(server, scene.secret)
    root("CLIENT PAUSE 10000 WRITE")
    for waiting, (client, command) in enumerate([(a, "FLUSHDB"), (scene.a2, "APPEND 1 new")], 1):
        client.send(command)
        wait_until(lambda waiting=waiting: root.info("clients")["blocked_clients"] == str(waiting))
    root("CLIENT UNPAUSE")
    assert (a.read(), scene.a2.read(), root("KEYS *")) == ("OK", 3, ["a:1"])


def test_abandoned_flushes_are_one_job(server, root):
    scene = Scene(server, indexed=True)
    clients = [log_in(server, scene.secret) for _ in range(100)]
    for client in clients:
        client.send("FLUSHDB")
        client.close()
    assert str(root("NS.JOBS")).count("flush") <= 1
    root("NS.TENANT SUSPEND a")
    scene.finish()
    assert root("DBSIZE") == 0


def test_the_next_holder_of_the_name_keeps_its_writes(server, root):
    Scene(server, indexed=True).flush()
    root("NS.TENANT DELETE a KEEPDATA")
    assert tenant(server, "a", "ADOPT").pipeline(["APPEND 1 new", "KEYS *"]) == [3, ["1"]]
    wait_until(lambda: "flush" not in str(root("NS.JOBS")))
    assert root("KEYS *") == ["a:1"]


def test_a_demotion_ends_it_and_the_rest_is_listed_again(start, server, root):
    scene, other = Scene(server, indexed=True), start()
    other.stop()
    a = scene.flush()
    root("REPLICAOF", "127.0.0.1", other.port)
    assert str(a.read()).startswith(("READONLY", "UNBLOCKED"))
    scene.finish()
    assert root("NS.AS a DBSIZE") == root("DBSIZE") > 0


def test_a_purge_and_a_tenant_s_shadow_agree(server, root):
    tenant(server, "a")
    s, admin = shadow_login(server, "a"), server.connect()
    s("EVAL", "for i = 1, 50000 do redis.call('SET', i, 'old') end", 0)
    admin.send("NS.LOADTEST PURGE")
    wait_until(lambda: root("DBSIZE") < 50_000)
    assert s.pipeline(["GET 1", "APPEND 2 new", "DBSIZE", "KEYS *"]) == [None, 3, 1, ["2"]]
    assert admin.read() == ["deleted", 50_000, "skipped", 0] and root("KEYS *") == ["shadow:a:2"]


def test_a_flush_breaks_a_watch(server, root):
    root("NS.SET k v")
    watcher = server.connect()
    watcher("WATCH default:k")
    root("NS.FLUSHDB")
    assert watcher.pipeline(["MULTI", "PING", "EXEC"])[-1] is None


@pytest.mark.needs("callers")
def test_it_breaks_no_watch_on_a_missing_key(scene):
    a2 = scene.a2
    a2("WATCH missing")
    scene.flush()
    a2("WATCH 16")
    scene.finish()
    assert a2.pipeline(["MULTI", "SET 16 new", "EXEC"])[-1] == ["OK"]


def test_a_subscriber_may_queue_a_command_on_a_flushed_key_whose_time_is_up(scene):
    root, subscriber = scene.root, scene.server.connect()
    root.pipeline([f"CONFIG SET notify-keyspace-events Ex{'m' * HAS.callers}", "DEBUG SET-ACTIVE-EXPIRE 0"])
    subscriber("HELLO 3"), subscriber("PSUBSCRIBE __keyevent*"), subscriber("MULTI")
    scene.a2.pipeline(f"SET e{n} 1 PX 1" for n in range(20)), time.sleep(0.005)
    scene.flush()
    subscriber.socket.sendall(b"".join(encode(f"GET a:e{n}") for n in range(21)))
    replies = [subscriber.read() for _ in range(41)]
    assert sorted(reply[2] for reply in replies if reply != "QUEUED") == ["__keyevent@0__:expired"] * 20


def test_it_stops_when_its_server_becomes_a_replica_that_takes_writes(start, scene):
    root, primary = scene.root, start()
    root("CONFIG SET replica-read-only no"), primary.root("CONFIG SET repl-diskless-sync-delay 60")
    flushing = scene.flush()
    _, before = root.pipeline([f"REPLICAOF 127.0.0.1 {primary.port}", "DBSIZE"])
    scene.finish()
    assert root("DBSIZE") == before > 0 and not flushing.is_silent()


def test_it_fails_if_a_reload_brings_its_keys_back(scene):
    flushing = scene.flush()
    scene.root.pipeline(["CLIENT PAUSE 60000 WRITE", "DEBUG RELOAD", "CLIENT UNPAUSE"])
    assert "flush again" in str(flushing.read())
