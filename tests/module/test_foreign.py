"""A key that an ordinary client wrote under the shadow prefix is not test data, with a TTL or without."""

import pytest

from harness.ways import shadow_login

FOREIGN = "SET shadow:device:1 x EX 500"


@pytest.mark.parametrize(
    "write", [FOREIGN, ["EVAL", "return redis.call('SETEX', 'shadow:device:1', 500, 'x')", 0]]
)
def test_nothing_removes_it_and_test_data_goes_as_before(server, root, write):
    s = shadow_login(server)
    s("MSET before v device:1 taken-over")
    assert root.pipeline([write]) == ["OK"]
    assert s.pipeline(["SET after v", "DEL before", "SET before w"]) == ["OK", 1, "OK"]
    assert "not test data" in s.error("DEL device:1")
    for option in "DRYRUN", "":
        assert root.map(f"NS.LOADTEST PURGE {option}") == {"deleted": 2, "skipped": 1}
    assert s.pipeline(["SET k v", "FLUSHALL"]) == ["OK", "OK"]
    s("SET k v")
    root.pipeline(["CONFIG SET maxmemory 1", "PING", "CONFIG SET maxmemory 0"])
    assert root("KEYS *") == ["shadow:device:1"]


def test_where_that_never_happened_test_data_outlasts_a_restart_as_such(server, root):
    root.pipeline(["NS.SHADOW SET k v", "SAVE"])
    server.restart()
    assert server.root.map("NS.LOADTEST PURGE") == {"deleted": 1, "skipped": 0}
