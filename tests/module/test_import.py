"""Bringing over data from client-side prefixes."""

import pytest

from harness import wait_until
from harness.ways import tenant


def test_keys_move_with_their_ttls_and_overwrite_nothing(server, root):
    a = tenant(server, "a")
    a("SET v2:taken mine")
    root.pipeline(
        ["SET app1:k v EX 1000", "SET app1:taken old", "SET app2:k other", "SELECT 4", "RPUSH app1:l x"]
    )
    command = "NS.TENANT IMPORT a MATCH app1:* STRIP app1: ADD v2:"
    assert (
        root.map(command + " DRYRUN") == {"moved": 2, "skipped": 1, "skipped_keys": ["app1:taken"]}
        and a("DBSIZE") == 1
    )
    assert root.map(command) == {"moved": 2, "skipped": 1, "skipped_keys": ["app1:taken"]}
    assert a.pipeline(["GET v2:k", "GET v2:taken", "DBSIZE", "SELECT 4", "LLEN v2:l"]) == [
        "v",
        "mine",
        2,
        "OK",
        1,
    ]
    root("SELECT 0")
    assert root("TTL a:v2:k") > 900 and sorted(root("KEYS app*")) == ["app1:taken", "app2:k"]


def test_no_other_tenant_s_keys_are_taken(server, root):
    a = tenant(server, "a")
    (
        tenant(server, "b")("SET k b"),
        server.user("c:d")("NS.SET k c"),
        root("NS.SHADOW SET k s"),
        root("SET k root"),
    )
    assert root.map("NS.TENANT IMPORT a MATCH *").items() >= {"moved": 1, "skipped": 3}.items()
    assert a("KEYS *") == ["k"] and a("GET k") == "root"


def test_hash_fields_lose_their_prefix(server, root):
    a = tenant(server, "a")
    root("HSET p:h p:p:x 1 p:x 2 plain 3 p:plain 4"), root("SET p:s v")
    root.pipeline(f"HSET p:big p:{n} {n}" for n in range(3000))
    root("NS.TENANT IMPORT a MATCH p:* STRIP p: STRIPFIELDS p:")
    assert a.map("HGETALL h") == {"p:x": "1", "x": "2", "plain": "3", "p:plain": "4"}
    assert a.map("HGETALL big") == {str(n): str(n) for n in range(3000)}


@pytest.mark.needs("hexpire")
def test_a_field_keeps_its_ttl(server, root):
    a = tenant(server, "a")
    root("HSET h p:f v"), root("HEXPIRE h 1000 FIELDS 1 p:f")
    root("NS.TENANT IMPORT a MATCH h STRIPFIELDS p:")
    assert a("HTTL h FIELDS 1 f")[0] > 900


def test_a_large_import_is_a_job_and_reaches_the_replica(start, server, root):
    a, admin, replica = tenant(server, "a"), server.connect(), start()
    root("DEBUG POPULATE 100000 old")
    replica.follow(server)
    admin.send("NS.TENANT IMPORT a MATCH * STRIP old:")
    wait_until(lambda: "import" in str(root("NS.JOBS")))
    assert admin.read() == ["moved", 100000, "skipped", 0] and a("DBSIZE") == 100000
    replica.catch_up(server)
    assert replica.root("DEBUG DIGEST") == root("DEBUG DIGEST")


PRIVATE = ["cart", "default:cfg", "other:k", "shadow:dev", "shop:cart", "shop:shop:cart"]


@pytest.fixture
def private_data(server, root):
    """A private server's keys, some of which look like a namespace's."""
    server.create_tenant("other", "SHARED", "yes")
    root.pipeline(["SET", name, name] for name in PRIVATE)
    return tenant(server, "shop", "ADOPT")


def test_a_key_that_does_not_arrive_under_its_old_name_is_named(root, private_data):
    reply = root.map("NS.TENANT IMPORT shop MATCH *")
    assert sorted(reply["skipped_keys"]) == ["cart", "default:cfg", "other:k", "shadow:dev"]
    assert reply["inside_keys"] == ["shop:cart", "shop:shop:cart"]


def test_with_all_every_key_but_another_tenant_s_arrives_under_its_old_name(root, private_data):
    expected = {"moved": 5, "skipped": 1, "skipped_keys": ["other:k"]}
    assert root.map("NS.TENANT IMPORT shop MATCH * ALL DRYRUN") == expected
    assert root.map("NS.TENANT IMPORT shop MATCH * ALL") == expected
    arrived = sorted(private_data("KEYS *"))
    assert arrived == private_data("MGET", *arrived) == [name for name in PRIVATE if name != "other:k"]
