"""The exporter script and the alert rules, with the real exporter and promtool."""

import contextlib
import re
import subprocess
import urllib.request
from pathlib import Path

from harness import free_port, wait_until
from harness.ways import tenant

MONITORING = Path(__file__).parents[2] / "monitoring"


def scrape(port):
    with contextlib.suppress(OSError):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        page = direct.open(f"http://127.0.0.1:{port}/metrics").read().decode()
        return {
            key: float(value) for key, value in re.findall(r'redis_script_values\{.*key="(.*)"\} (.*)', page)
        }


def test_the_exporter_gives_all_that_the_rules_use(server, root, stack):
    tenant(server, "a.b@c-1", "MAXKEYS", 10).pipeline(["SET k v", "SET l v", "NS.SHADOW SET k v"])
    port = free_port()
    command = ["prometheus-redis-exporter", f"--redis.addr=127.0.0.1:{server.port}"]
    exporter = subprocess.Popen(
        [*command, f"--web.listen-address=127.0.0.1:{port}", f"--script={MONITORING}/exporter.lua"]
    )
    stack.callback(exporter.wait), stack.callback(exporter.kill)
    values = wait_until(lambda: scrape(port))
    expected = {
        "ns_tenants": 1,
        "ns_shadow_keys": 1,
        "ns_tenant_keys:a.b@c-1": 2,
        "ns_tenant_maxkeys:a.b@c-1": 10,
    }
    assert values.items() >= expected.items()
    for pattern in re.findall(r'key=~?"(.*?)"', (MONITORING / "alerts.yml").read_text()):
        assert any(re.fullmatch(pattern, key) for key in values), pattern


def test_the_rules_fire_when_they_should():
    outcome = subprocess.run(
        ["promtool", "test", "rules", Path(__file__).with_name("alerts_test.yml")], capture_output=True
    )
    assert outcome.returncode == 0, outcome
