"""An ordinary user does not store data under a tenant's prefix by accident."""

import pytest

from harness import Error
from harness.ways import tenant

STORES = [
    "SET promo:code x",
    "MSET other 1 promo:code 2",
    "RENAME other promo:code",
    "COPY other promo:code",
    "SORT list STORE promo:code",
    "LMOVE list promo:code LEFT LEFT",
    "SMOVE set promo:code m",
    "XGROUP CREATE promo:code g 0 MKSTREAM",
    "BITFIELD promo:code SET u8 0 1",
    ["EVAL", "return redis.call('SET', 'promo:code', 'x')", 0],
]


def test_a_write_under_a_tenant_s_prefix_is_refused(server, root):
    promo = tenant(server, "promo")
    root.pipeline(["SET other x", "RPUSH list 1", "SADD set m"])
    for write, reply in zip(STORES, root.pipeline(STORES), strict=True):
        assert all(word in str(reply) for word in ("NOPERM", "'promo'", "NS.AS")), write
    assert promo("DBSIZE") == 0
    assert root.pipeline(["SET promotion:code x", "SET promo x", "NS.AS promo SET code x"]) == ["OK"] * 3


@pytest.mark.needs("callers")
def test_such_a_write_aborts_its_transaction(server, root):
    server.create_tenant("promo")
    assert str(root.pipeline(["MULTI", "SET k v", "SET promo:k v", "EXEC"])[-1]).startswith("EXECABORT")


def test_reading_removing_and_moving_go_on(server, root):
    promo = tenant(server, "promo")
    promo.pipeline(["MSET k 1 l 2 m 3", "RPUSH q 1 2 3"])
    dump = root("DUMP promo:k")
    allowed = ["GET promo:k", "EXPIRE promo:k 99", "PERSIST promo:k", "BITFIELD promo:k GET u8 0"]
    allowed += ["DEL promo:l", "RENAME promo:m mine", "LMOVE promo:q taken LEFT LEFT", "LPOP promo:q"]
    assert not any(isinstance(r, Error) for r in root.pipeline([*allowed, ["RESTORE", "promo:r", 0, dump]]))
    assert promo("GET r") == "1"


def test_shared_lifts_the_rule(server, root):
    promo = tenant(server, "promo")
    root("NS.TENANT SET promo SHARED yes"), root("SET promo:code x")
    assert promo("GET code") == "x"
    root("NS.TENANT SET promo SHARED no")
    assert root.error("SET promo:code y").startswith("NOPERM")
