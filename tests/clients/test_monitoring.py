"""The exporter script, the rules and the dashboard, with the real exporter and Prometheus."""

import contextlib
import json
import re
import subprocess
import urllib.parse
import urllib.request
from pathlib import Path

import pytest

from harness import free_port, wait_until
from harness.ways import tenant

MONITORING = Path(__file__).parents[2] / "monitoring"
VARIABLES = {"$instance": ".*", "$__rate_interval": "10s", "$top": "10"}


def fetch(port, path):
    with contextlib.suppress(OSError):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        return direct.open(f"http://127.0.0.1:{port}{path}", timeout=10).read().decode()


def run(stack, *command, **options):
    process = stack.enter_context(subprocess.Popen(command, **options))
    stack.callback(process.kill)


def exporter(stack, server, *options):
    """Returns its port."""
    port = free_port()
    addresses = [f"--redis.addr=127.0.0.1:{server.port}", f"--web.listen-address=127.0.0.1:{port}"]
    run(stack, "prometheus-redis-exporter", *addresses, *options)
    return port


def operator_s_exporter(stack, server):
    return exporter(stack, server, f"--script={MONITORING}/exporter.lua")


def scrape(port):
    page = wait_until(lambda: fetch(port, "/metrics"))
    return {name: float(value) for name, value in re.findall(r"(?m)^redis_(.*) (\S+)$", page)}


def prometheus(stack, folder, targets):
    """Returns a function that runs a query."""
    port, config = free_port(), folder / "prometheus.yml"
    jobs = [{"job_name": "shop", "static_configs": [{"targets": [f"127.0.0.1:{own}" for own in targets]}]}]
    pace = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    rules = [str(MONITORING / "alerts.yml")]
    config.write_text(json.dumps({"global": pace, "rule_files": rules, "scrape_configs": jobs}))
    options = [f"--config.file={config}", f"--storage.tsdb.path={folder}/data", "--log.level=warn"]
    run(stack, "prometheus", *options, f"--web.listen-address=127.0.0.1:{port}")

    def query(expression):
        page = fetch(port, "/api/v1/query?" + urllib.parse.urlencode({"query": expression}))
        return json.loads(page)["data"]["result"] if page else []

    return query


def test_the_exporter_gives_all_that_the_rules_use(server, root, stack):
    tenant(server, "a.b@c-1", "MAXKEYS", 10).pipeline(["SET k v", "SET l v", "NS.SHADOW SET k v"])
    root("NS.LOADTEST START checkout MAXMEMORY 1mb")
    page = scrape(operator_s_exporter(stack, server))
    values = {key[1]: value for name, value in page.items() if (key := re.search('key="(.*)"', name))}
    expected = {
        "ns_tenants": 1,
        "ns_shadow_keys": 1,
        "ns_tenant_keys:a.b@c-1": 2,
        "ns_tenant_maxkeys:a.b@c-1": 10,
        "ns_run_maxmemory:checkout": 1 << 20,
    }
    assert values.items() >= expected.items()
    for pattern in re.findall(r'key=~?"(.*?)"', (MONITORING / "alerts.yml").read_text()):
        assert any(re.fullmatch(pattern, key) for key in values), pattern


def test_the_rules_fire_when_they_should():
    outcome = subprocess.run(
        ["promtool", "test", "rules", Path(__file__).with_name("alerts_test.yml")], capture_output=True
    )
    assert outcome.returncode == 0, outcome


def test_every_query_of_the_dashboard_has_an_answer(start, stack, tmp_path):
    server, other, bare = start(), start(), start(module=False)
    a = tenant(server, "a", "MAXMEMORY", "1mb", "MAXKEYS", 100)
    server.root("NS.LOADTEST START checkout MAXMEMORY 1mb")
    ports = [operator_s_exporter(stack, node) for node in (server, other, bare)]
    query = prometheus(stack, tmp_path, ports)

    def is_busy():
        a("SET k v"), server.root("NS.SHADOW RUN checkout SET k v")
        return query('rate(redis_ns_run{field="commands"}[10s]) > 0')

    wait_until(is_busy, 60)
    answers = {}
    for panel in json.loads((MONITORING / "dashboard.json").read_text())["panels"]:
        for target in panel.get("targets", []):
            expression = re.sub(r"\$\w+", lambda variable: VARIABLES[variable[0]], target["expr"])
            series = wait_until(lambda expression=expression: query(expression))
            legends = {
                re.sub(
                    r"{{(\w+)}}", lambda label, own=own: own["metric"][label[1]], target["legendFormat"]
                ): own
                for own in series
            }
            assert len(legends) == len(series), expression
            answers |= {(panel["title"], name): float(own["value"][1]) for name, own in legends.items()}
    assert 0 < answers["CPU", "a"] < 1 and 0 < answers["CPU of each run", "checkout"] < 1
    assert 0 < answers["Memory and quota", "a"] < answers["Memory and quota", "a limit"] == 1 << 20
    assert answers["Share of the quota in use", "a keys"] == 0.01 and answers["Commands", "a"] > 1

    def raised():
        return {(own["metric"]["alertname"], own["metric"].get("instance")) for own in query("ALERTS")}

    expected = {("RedisRegistryDiffers", None), ("RedisNamespacesModuleMissing", f"127.0.0.1:{ports[2]}")}
    wait_until(lambda: raised() == expected)


@pytest.mark.needs("callers")
def test_a_tenant_s_exporter_shows_the_tenant_alone(server, stack):
    secret = server.create_tenant("a", "MAXMEMORY", "2mb")
    server.connect("a", secret).pipeline(["SET k v", "SET l v EX 100"])
    tenant(server, "b").pipeline(["SELECT 3"] + [f"SET theirs{n} {'v' * 9000}" for n in range(500)])
    page = scrape(exporter(stack, server, "--redis.user=a", f"--redis.password={secret}", "--check-keys=*"))
    expected = {
        "up": 1,
        'db_keys{db="db0"}': 2,
        'db_keys_expiring{db="db0"}': 1,
        'db_keys{db="db3"}': 0,
        "connected_clients": 2,
        "memory_max_bytes": 2 << 20,
        "config_maxmemory": 2 << 20,
        "slowlog_length": 0,
        'key_size{db="db0",key="k"}': 1,
    }
    assert {name: page.get(name) for name in expected} == expected
    assert 0 < page["memory_used_bytes"] < 1000 and page["commands_processed_total"] < 50
    assert not [name for name in page if "theirs" in name or "commands_total" in name]
