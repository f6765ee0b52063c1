"""The procedures of docs/operations.md that no other test follows. Shell recipes are run as they stand."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import HAS, free_port, wait_until
from harness.cluster import CLI
from harness.ways import log_in, tenant

ROOT = Path(__file__).parents[2]
SECRET = "acme-secret"


def url(server, login=""):
    return f"redis://{login}127.0.0.1:{server.port}"


def follow(heading, server, **variables):
    page = (ROOT / "docs/operations.md").read_text()
    [recipe] = re.findall(r"```sh\n(.*?)```", page.split(f"## {heading}\n")[1].split("\n## ")[0], re.DOTALL)
    variables |= {
        "ADMIN": url(server),
        "ACME": url(server, f"acme:{SECRET}@"),
        "DIR": server.dir,
        "SECRET": SECRET,
    }
    variables["PATH"] = f"{Path(shutil.which(CLI)).parent}:{os.environ['PATH']}"
    environment = {name: str(value) for name, value in variables.items()}
    done = subprocess.run(
        ["sh", "-ec", recipe], env=environment, cwd=ROOT / "examples", capture_output=True, text=True
    )
    assert done.returncode == 0, done


def fill(client):
    client.pipeline(["SET 'a key' v EX 9000", "RPUSH acme:cart x y", "SET shadow:dev v", "SET default:cfg v"])


def holds_it_all(client):
    keys = sorted(client("KEYS *")) == ["a key", "acme:cart", "default:cfg", "shadow:dev"]
    return keys and client("LRANGE acme:cart 0 -1") == ["x", "y"] and client("TTL 'a key'") > 8000


@pytest.fixture
def acme(server):
    tenant(server, "neighbour")("SET k v")
    yield tenant(server, "acme", "SECRET", SECRET)
    assert server.root("GET neighbour:k") == "v"


@pytest.mark.needs("callers")
def test_bringing_a_private_server_in_live(start, server, acme):
    old = start(module=False)
    fill(old.root)
    follow("Bring a private server in, live", server, OLD=url(old), HOST="127.0.0.1", PORT=server.port)
    assert holds_it_all(acme) and holds_it_all(old.root)


@pytest.mark.needs("callers")
def test_bringing_a_private_server_in_from_its_rdb(start, server, acme):
    old, scratch = start(module=False), start(start=False)
    fill(old.root), old.root("SAVE")
    shutil.copy(old.dir / "dump.rdb", scratch.dir)
    scratch.start()
    follow("Bring a private server in from its RDB", server, SCRATCH=url(scratch), SCRATCH_DIR=scratch.dir)
    assert holds_it_all(acme)


@pytest.mark.needs("callers")
def test_backing_up_and_restoring_one_tenant(server, acme):
    fill(acme)
    follow("Back up one tenant", server)
    acme.pipeline(["DEL default:cfg", "RPUSH acme:cart z", "SET later v"])
    follow("Restore one tenant", server)
    assert holds_it_all(acme)


@pytest.mark.needs("callers")
def test_moving_a_tenant_to_another_shared_server(start, server, acme):
    new = start()
    fill(acme)
    follow(
        "Move a tenant to another shared server",
        server,
        NEW_ADMIN=url(new),
        NEW_ACME=url(new, f"acme:{SECRET}@"),
    )
    assert holds_it_all(log_in(new, SECRET)) and acme.is_closed()
    wait_until(lambda: server.root("DBSIZE") == 1)


def test_moving_a_tenant_out_to_its_own_server(start, server, acme):
    own = start(module=False)
    fill(acme)
    follow("Move a tenant out to its own server", server, OWN=url(own))
    assert holds_it_all(own.root) and server.root("NS.TENANT GET acme") is None


def test_running_on_disks_that_do_not_last(server):
    for _ in range(2):
        follow("Run on disks that don't last", server)
        shop = log_in(server, "shop", "example-shop-secret")
        follow("Run on disks that don't last", server)
        assert shop("INCR n") == 1 and log_in(server, "shop", "example-reports-secret")("GET n") == "1"
        assert server.root.map("NS.TENANT GET jobs")["maxmemory"] == 256 << 20
        server.stop(kill=True)
        (server.dir / "ns-registry.db").unlink()
        server.start()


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
