"""Messages and key events on replicas and in a cluster."""

import pytest

from harness import wait_until
from harness.frames import heard, subscribed

pytestmark = pytest.mark.needs("callers")


def test_messages_reach_a_replica_and_count_as_no_change(start, server, root):
    secret, replica = server.create_tenant("a"), start()
    replica.follow(server)
    wait_until(lambda: "a" in replica.root("ACL USERS"))
    a = subscribed(replica.connect("a", secret), "SUBSCRIBE c", "SSUBSCRIBE c")
    shadow, ordinary = (
        subscribed(replica.connect(), "NS.SHADOW SUBSCRIBE c"),
        subscribed(replica.connect(), "PSUBSCRIBE *"),
    )
    changes = root.info("persistence")["rdb_changes_since_last_save"]
    publisher = server.connect("a", secret)
    publisher.pipeline(["PUBLISH c 1", "MULTI", "PUBLISH c 2", "SPUBLISH c 3", "EXEC"])
    publisher("EVAL", "return redis.call('PUBLISH', 'c', 4)", 0)
    root.pipeline(["PUBLISH a:c 5", "NS.SHADOW PUBLISH c 6"])
    assert root.info("persistence")["rdb_changes_since_last_save"] == changes
    replica.catch_up(server)
    assert replica.connect("a", secret)("PUBLISH c 7") == 2
    assert [[frame[-1] for frame in heard(client)] for client in (a, shadow, ordinary)] == [
        list("123457"), ["6"], list("12457"),
    ]  # fmt: skip


def test_a_cluster_carries_messages_and_keeps_events_on_their_node(start_cluster):
    cluster = start_cluster("notify-keyspace-events E$", shards=2, replicas=True)
    first, second = cluster.primaries
    secret = cluster.connect().map("NS.TENANT CREATE a")["app_secret"]
    wait_until(lambda: all("a" in node.root("ACL USERS") for node in cluster.nodes))
    prefix = first.connect("a", secret).map("NS.WHOAMI")["prefix"]
    everywhere = [
        subscribed(node.connect("a", secret), "SUBSCRIBE c __keyevent@0__:set") for node in cluster.nodes
    ]
    ordinary = subscribed(second.connect(), "PSUBSCRIBE *c")
    shadow = subscribed(second.connect(), "NS.SHADOW SUBSCRIBE c")
    (
        first.root("NS.SHADOW PUBLISH c 0"),
        first.connect("a", secret)("PUBLISH c 1"),
        first.root(f"PUBLISH {prefix}c 2"),
    )
    for client in *everywhere, ordinary:
        assert [client.read()[-1], client.read()[-1]] == ["1", "2"]
    assert heard(shadow) == [["message", "c", "0"]]
    first.connect("a", secret)("SET b v")
    cluster.replicas[0].catch_up(first)
    event = ["message", "__keyevent@0__:set", "b"]
    assert [heard(client) for client in everywhere] == [[event], [], [event], []]

    # The channel b is in slot 3300, which the first shard has.
    assert second.connect("a", secret).error("SSUBSCRIBE b") == f"MOVED 3300 127.0.0.1:{first.port}"
    assert second.connect("a", secret).error("SPUBLISH b m") == f"MOVED 3300 127.0.0.1:{first.port}"
    assert first.connect("a", secret).error("SSUBSCRIBE b f").startswith("CROSSSLOT")
    sharded = [subscribed(node.connect("a", secret), "SSUBSCRIBE b") for node in (first, cluster.replicas[0])]
    first.connect("a", secret)("DEL b")
    source, target = first.root("CLUSTER MYID"), second.root("CLUSTER MYID")
    (
        second.root(f"CLUSTER SETSLOT 3300 IMPORTING {source}"),
        first.root(f"CLUSTER SETSLOT 3300 MIGRATING {target}"),
    )
    assert first.connect("a", secret)("SPUBLISH b m") == 1
    assert [client.read() for client in sharded] == 2 * [["smessage", "b", "m"]]
    second.root(f"CLUSTER SETSLOT 3300 NODE {target}"), first.root(f"CLUSTER SETSLOT 3300 NODE {target}")
    assert [client.read() for client in sharded] == 2 * [["sunsubscribe", "b", 0]]
    assert sharded[0].error("SSUBSCRIBE b") == f"MOVED 3300 127.0.0.1:{second.port}"
