"""Test data never pushes real keys out of memory."""

import json
import random

import pytest

from harness import Error, wait_until
from harness.ways import shadow_login

VALUE = "x" * 2000


@pytest.fixture
def server(start):
    server = start("maxmemory 32mb", "maxmemory-policy allkeys-lru")
    server.root.pipeline(f"SET real:{n} {VALUE}" for n in range(3000))
    return server


def hashed_bits():
    rng = random.Random(1)
    return [f"SETBIT bits:{n} {rng.getrandbits(rng.randint(16, 32))} 1" for n in range(500)]


FLOODS = {
    "strings": lambda: (f"SET k{n} {VALUE}" for n in range(20_000)),
    "one list": lambda: (f"RPUSH l {VALUE}" for _ in range(20_000)),
    "one script": lambda: [["EVAL", "for i = 1, 1e6 do redis.call('SET', i, ARGV[1]) end", 0, VALUE]],
    "hashed bits": hashed_bits,
    "copies": lambda: ["SETRANGE k 3000000 x", *(f"COPY k c{n}" for n in range(50))],
    "one transaction": lambda: ["MULTI", *(f"SETRANGE k{n} 1000000 x" for n in range(50)), "EXEC"],
}


@pytest.mark.parametrize("flood", FLOODS)
def test_a_flood_evicts_nothing(server, root, flood):
    s = shadow_login(server)
    assert "ns.shadow-watermark" in str(s.pipeline(FLOODS[flood]()))
    assert root("SET", "real:new", VALUE) == "OK"
    assert root.info("stats")["evicted_keys"] == "0"
    assert not any(isinstance(reply, Error) for reply in s.pipeline(["GET k1", "DEL k1 l", "FLUSHALL"]))
    # Large values are freed in the background.
    wait_until(lambda: s.pipeline(["SET k v"]) == ["OK"])


def test_the_alert_reaches_the_log_the_channel_and_status_once(server, root):
    s, listener = server.connect(), shadow_login(server)
    listener("SUBSCRIBE __ns__:alerts")
    # Writes and deletes in turn keep memory right at the watermark.
    s.pipeline(f"NS.SHADOW SET k{n} {VALUE}" for n in range(15_000))
    s.pipeline(c for n in range(300) for c in (f"NS.SHADOW DEL k{n}", f"NS.SHADOW SET k{n} {VALUE}"))
    assert json.loads(listener.read()[2]).items() >= {"state": "watermark", "watermark": 75}.items()
    assert listener.is_silent()
    s.pipeline(f"NS.SHADOW SET k{n} {VALUE}" for n in range(1000))
    status = root.map("NS.LOADTEST STATUS")
    assert (
        status["state"] == "watermark" and 70 < float(status["used_percent"]) < 78 and status["refused"] > 0
    )
    assert s.error("NS.SHADOW SET k v").startswith("OOM")

    root("NS.LOADTEST PURGE")
    assert json.loads(listener.read()[2])["state"] == "running"
    assert root.map("NS.LOADTEST STATUS")["state"] == "running"
    assert server.log.count("reached the shadow watermark") == server.log.count("back under") == 1


def test_without_maxmemory_the_machine_s_memory_is_the_limit(start):
    root = start("ns.shadow-watermark 1").root
    share = int(root.info("memory")["total_system_memory"]) // 100
    if share > 1 << 30:
        pytest.skip("a hundredth of this machine's memory is too much to fill")
    replies = root.pipeline(f"NS.SHADOW SETRANGE k{n} {share // 20} x" for n in range(40))
    assert str(replies[-1]).startswith("OOM") and int(root.info("memory")["used_memory"]) < share * 1.2


def test_a_full_cache_gives_the_shadow_a_budget_instead(start):
    root = start("ns.shadow-watermark 0", "ns.shadow-maxmemory 10MB").root
    replies = root.pipeline(f"NS.SHADOW SET k{n} {VALUE}" for n in range(10_000))
    assert "ns.shadow-maxmemory" in str(replies[-1])
    used = sum(root.pipeline(["MEMORY", "USAGE", key] for key in root("KEYS *")))
    status = root.map("NS.LOADTEST STATUS")
    assert used == pytest.approx(10 << 20, rel=0.1) and status["memory"] == pytest.approx(used, rel=0.1)
    assert status["keys"] == replies.count("OK")
    root("CONFIG SET ns.shadow-maxmemory 0")
    wait_until(lambda: root.pipeline(["NS.SHADOW SET more v"]) == ["OK"])
