"""The procedures of docs/operations.md that no other test follows."""

from harness import HAS, free_port, wait_until
from harness.ways import log_in


def test_moving_from_client_side_prefixes_without_moving_a_key(server, root):
    root("SET acme:cart full")
    secret = server.create_tenant("acme", "ADOPT")
    assert log_in(server, secret)("GET cart") == "full"
    # Instances of the application that still add the prefix themselves see the same data.
    log_in(server, secret)("SET cart empty")
    assert root("GET acme:cart") == "empty"


def test_taking_the_module_off(start):
    server = start("appendonly yes", "ns.shadow-ttl 600")
    root = server.root
    log_in(server, server.create_tenant("acme")).pipeline(["SET k v", "NS.SHADOW SET k test"])
    root.pipeline(["NS.LOADTEST LOGIN", "CONFIG REWRITE"])

    root("NS.LOADTEST LOGOUT"), root("NS.LOADTEST PURGE"), root("NS.TENANT DELETE acme KEEPDATA")
    root("ACL SETUSER acme on >new-password ~acme:* +@all -@dangerous")
    root("CONFIG REWRITE")
    kept = [
        line for line in server.conf.read_text().splitlines() if not line.startswith(("loadmodule", "ns."))
    ]
    server.stop()
    server.conf.write_text("\n".join(kept) + "\n")
    server.start()

    assert "'ns'" not in str(server.root("MODULE LIST")) and server.root("KEYS *") == ["acme:k"]
    assert server.connect("acme", "new-password")("GET acme:k") == "v"


def test_a_standalone_server_can_take_the_cluster_layout_before_it_moves(start, server, root):
    """The move of docs/cluster.md, up to adding nodes."""
    secret = server.create_tenant("acme")
    log_in(server, secret)("SET k v")
    root("SAVE")
    server.stop()
    (server.dir / "ns-registry.db").unlink()
    server.configure("ns.slot-safe-prefix yes")
    server.start()
    server.root("NS.TENANT", "CREATE", "acme", "SECRET", secret)
    assert server.root.map("NS.TENANT IMPORT acme MATCH acme:* STRIP acme:")["moved"] == 1
    assert log_in(server, secret)("GET k") == "v" and server.root("KEYS *") == ["acme:06ky:k"]
    if not HAS.callers:
        return

    server.root("SAVE")
    server.configure("cluster-enabled yes", f"cluster-port {free_port()}")
    server.restart()
    owned = server.root("CLUSTER KEYSLOT k")
    server.root("CLUSTER", "ADDSLOTSRANGE", 0, owned - 1, owned + 1, 16383)
    wait_until(lambda: log_in(server, secret).pipeline(["GET k"]) == ["v"])
