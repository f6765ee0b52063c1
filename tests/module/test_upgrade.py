"""What release 0.1.0 stored opens whole. The fixtures are files that it wrote."""

import shutil
from pathlib import Path

from harness.ways import log_in

FIXTURES = Path(__file__).parent / "fixtures"


def records(server):
    listed = [dict(zip(record[::2], record[1::2], strict=True)) for record in server.root("NS.TENANT LIST")]
    return {record["tenant_id"]: record for record in listed}


def test_a_registry_of_format_1_keeps_its_logins_and_its_behaviour(start):
    server = start("maxmemory-policy allkeys-lru", start=False)
    registry = server.dir / "ns-registry.db"
    shutil.copy(FIXTURES / "format-1.registry", registry)
    shutil.copy(FIXTURES / "format-1.rdb", server.dir / "dump.rdb")
    server.start()
    before = records(server)
    assert {name: record["policy"] for name, record in before.items()} == {
        **dict.fromkeys(["plain", "suspended", "rotated", "keyless", "t_1"], "server"),
        **dict.fromkeys(["sized", "counted"], "noeviction"),
    }
    assert {(r["shared"], r["scripts"], r["maxcpu"]) for r in before.values()} == {("yes", "yes", 0)}
    assert (before["sized"]["maxmemory"], before["sized"]["maxrate"]) == (10 << 20, 5000)
    assert (before["plain"]["name"], before["keyless"]["default_ttl"]) == ("Plain", 60)

    server.create_tenant("new", "MAXKEYS", 5)
    server.restart(kill=True)
    assert registry.read_text().startswith("redis-ns-registry 2 ")
    after = records(server)
    assert (after["new"]["shared"], after.pop("new")["policy"]) == ("no", "server") and after == before
    assert log_in(server, "plain", "secret-plain")("GET k") == "v"
    assert log_in(server, "secret-counted").error("SET c 3").startswith("OOM")
    for name in "suspended", "rotated", "keyless", "gone":
        assert server.connect().error("AUTH", name, f"secret-{name}").startswith("WRONGPASS")

    server.root("NS.TENANT SET counted SHARED no POLICY server")
    server.restart(kill=True)
    assert records(server)["counted"] == before["counted"] | {"shared": "no", "policy": "server"}
