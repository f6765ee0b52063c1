"""Commands that other prefixing tools have got wrong."""

import concurrent.futures

import pytest

from harness.ways import tenant


def test_getdel_stays_inside(a, root):
    root("SET k p")
    assert a("GETDEL k") is None
    assert root("GET k") == "p"


@pytest.mark.needs("hexpire")
def test_a_field_can_expire(a):
    a("HSET h f v")
    assert a("HEXPIRE h 100 FIELDS 1 f") == [1]


@pytest.mark.needs("callers")
@pytest.mark.parametrize("writer, outcome", [("a", None), ("b", ["OK"])])
def test_watch_sees_the_tenant_s_own_writes_alone(way, a, writer, outcome):
    a("WATCH k")
    way.connect(writer)("SET k 1")
    assert a.pipeline(["MULTI", "SET k 2", "EXEC"])[-1] == outcome


def test_keys_after_a_count(a):
    a("ZADD x 1 m"), a("ZADD y 2 m"), a("ZINTERSTORE d 2 x y")
    assert a("ZSCORE d m") == "3"


def test_keys_after_a_subcommand(a, root):
    a("XGROUP CREATE s g 0 MKSTREAM")
    assert (a("EXISTS s"), root("EXISTS s")) == (1, 0)


def test_an_option_that_repeats(a, root):
    root("SET d2 p")
    a("GEOADD g 10 10 m")
    a("GEORADIUS g 10 10 1 km STORE d1 STORE d2")
    assert (a("ZCARD d2"), root("GET d2")) == (1, "p")


def test_sort_builds_its_names_inside(a, root):
    root("MSET w1 1 w2 2 o1 root o2 root")
    a("RPUSH l 1 2"), a("MSET w1 9 w2 8 o1 one o2 two"), a("HSET h2 f field")
    assert a("SORT l BY w* GET # GET o* GET h*->f") == ["2", "two", "field", "1", "one", None]
    assert a("SORT l GET o* STORE out") == 2 and a("LRANGE out 0 -1") == ["one", "two"]


def test_sort_reads_no_key_that_the_acl_hides(server, root):
    root("RPUSH alice:public:l 1"), root("SET alice:private1 secret")
    alice = server.user("alice", "+@all ~alice:public:*")
    assert alice.error("NS.SORT public:l GET private*").startswith("NOPERM")
    assert alice("NS.SORT public:l GET public:*") == [None]


def test_move_and_copy_keep_the_prefix_in_other_databases(a, root, way):
    a("SET k v"), a("COPY k c DB 1"), a("MOVE k 1")
    root("SELECT 1")
    assert sorted(root("KEYS *")) == [way.prefix("a") + "c", way.prefix("a") + "k"]


def test_replies_and_errors_name_logical_keys(a):
    a("XADD s 1-1 f v")
    assert a("XREAD STREAMS s 0") == [["s", [["1-1", ["f", "v"]]]]]
    assert "No such key 's' or" in a.error("XREADGROUP GROUP g c STREAMS s >")


def test_a_key_has_one_prefix_on_a_replica_and_after_an_aof_restart(start):
    primary, replica = start("appendonly yes"), start()
    replica.follow(primary)
    tenant(primary, "a")("SET k x")
    replica.catch_up(primary)
    primary.restart()
    assert primary.root("KEYS *") == replica.root("KEYS *") == ["a:k"]


def test_reads_work_on_a_replica_in_a_pause_and_at_maxmemory(start, server, root):
    replica = start()
    replica.follow(server)
    root.pipeline(["NS.SET k v", "NS.XADD s 1-1 f v"])
    replica.catch_up(server)
    reads = [
        "NS.GET k",
        "NS.AS default GET k",
        "NS.KEYS k",
        "NS.XREAD STREAMS s 0",
        "NS.EVAL_RO 'return 1' 0",
    ]
    expected = root.pipeline(reads)
    assert replica.root.pipeline(reads) == expected
    for write in ["NS.SET k w", "NS.BLPOP q 1", "NS.FLUSHDB", "NS.SHADOW INCR n"]:
        assert replica.root.error(write).startswith("READONLY")
    root.pipeline(["CONFIG SET maxmemory 1", "CLIENT PAUSE 10000 WRITE"])
    assert root.pipeline(reads) == expected
    root("CLIENT UNPAUSE")
    assert root.error("NS.SET k w").startswith("OOM")
    assert root.error("NS.EVAL", "return redis.call('SET', 'k', 'w')", 0).startswith("OOM")


def test_writes_wait_out_a_pause(way, root):
    writes = ["HSET h f v", "LMPOP 1 q LEFT", "FLUSHDB", "PFCOUNT p", "PUBLISH c m"]
    writes += [
        "EVAL \"return redis.call('INCR', 'n')\" 0",
        "EVAL \"for i=1,2 do redis.call('INCR', 'n') end\" 0",
    ]
    clients = [way.connect("a") for _ in writes]
    root("CLIENT PAUSE 10000 WRITE")
    for client, write in zip(clients, writes, strict=True):
        client.send(write)
    assert all(client.is_silent(0.05) for client in clients)
    root("CLIENT UNPAUSE")
    assert [type(client.read()) for client in clients] == [int, type(None), str, int, int, int, type(None)]


@pytest.mark.needs("io_threads")
def test_pipelines_with_io_threads(start):
    a = tenant(start("io-threads 2"), "a")
    assert a.pipeline(["INCR n", "RPUSH q x", "BLPOP q 0"] * 5000)[-3:] == [5000, 1, ["q", "x"]]


@pytest.mark.needs("io_threads")
def test_io_threads_have_no_cause_to_ask_the_module_for_keys(start):
    """On Redis 8.8 that raced with replication, and crashed the server."""
    server, replica = start("io-threads 2"), start()
    server.create_tenant("a")
    replica.follow(server)
    writes = ["NS.AS a INCR n", "NS.SHADOW SADD s x", "NS.XREAD STREAMS x 0", "NS.ZUNION 9 z"] * 5000
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda client: client.pipeline(writes), [server.connect() for _ in range(4)]))
    replica.catch_up(server)
    assert replica.root("GET a:n") == "20000"

    assert server.root("COMMAND GETKEYS NS.SHADOW NS.AS a MSET k v l w") == ["k", "l"]
    outsider = server.user("outsider", "+@all ~nothing")
    refused = ["NS.XREAD BLOCK 1 STREAMS x 0", "NS.AS a BLPOP n 1", "NS.AS a SORT l BY w*", "NS.EVAL x 1 k"]
    assert all(str(reply).startswith("NOPERM") for reply in outsider.pipeline(refused))


@pytest.mark.parametrize("wrappers", ["", "NS.AS a", "NS.SHADOW"])
def test_writing_to_another_database_leaves_every_client_in_its_own(start, wrappers):
    """Valkey 9 moves a client to the database of each keyspace event that a module listens to."""
    server, replica = start("appendonly yes"), start()
    server.create_tenant("a")
    replica.follow(server)
    script = "\"redis.call('COPY', 'k', 's', 'DB', 2) redis.call('SET', 'after-script', 1)\""
    commands = [
        "SET k v",
        "SET m v",
        "COPY k c DB 1",
        "SET after-copy 1",
        "MULTI",
        "MOVE m 1",
        "COPY k c DB 1 REPLACE",
        "SET after-move 1",
        "EXEC",
    ]
    commands += [f"EVAL {script} 0", "SET last 1"]
    server.root.pipeline(["SELECT 3", *(f"{wrappers} {command}" for command in commands), "NS.FLUSHALL"])
    assert "db=3" in server.root("CLIENT INFO")
    replica.catch_up(server)
    server.restart()
    for node in server, replica:
        sizes = {db: line.split(",")[0] for db, line in node.root.info("keyspace").items()}
        assert sizes == {"db1": "keys=2", "db2": "keys=1", "db3": "keys=5"}


def test_an_error_is_not_lost_in_the_relay(a):
    a("HSET h f v")
    assert a.error("GETSET h v").startswith("WRONGTYPE")
    # Nor does it turn up in a later reply.
    in_script = ["EVAL", "return redis.pcall('GETSET', KEYS[1], 'v')", 1, "h"]
    for command in "GETSET h v", in_script:
        lost, *later = a.pipeline([command, "BLPOP nothing 0.01", "RENAME h h", "ECHO last"])
        assert (str(lost)[:9], later) == ("WRONGTYPE", [None, "OK", "last"])
