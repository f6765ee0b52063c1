"""CPU time for each namespace, judged by the kernel's figure for the server's main thread."""

import concurrent.futures
import time
from pathlib import Path

import pytest

from harness import HAS, Error, encode, wait_until
from harness.ways import log_in, tenant, use_ns_commands

OVER = "ERR rate limit exceeded for this tenant: its CPU share is used up"
# About a millisecond for each 150,000.
SPIN = "for i = 1, tonumber(ARGV[1]) do end"


def spin(client, rounds):
    return client("EVAL", SPIN, 0, rounds)


def main_thread_usec(server):
    return int(Path(f"/proc/{server.process.pid}/schedstat").read_text().split()[0]) // 1000


def figures(server, name):
    line = server.root.info("ns_tenants")[f"ns_tenant_{name}"]
    return {field: int(value) for field, value in (f.split("=") for f in line.split(",")) if value.isdigit()}


def charged(server, name):
    own = figures(server, name)
    return own["cpu_usec"] + own["shadow_cpu_usec"]


def share_charged(server, name, work):
    before, spent = charged(server, name), main_thread_usec(server)
    work()
    return (charged(server, name) - before) / (main_thread_usec(server) - spent)


@pytest.fixture
def a(server, way):
    """Always registered, so that it can have limits."""
    if way.name == "ns":
        return use_ns_commands(server.connect("a", server.create_tenant("a")), server)
    return way.connect("a")


def use_up(client):
    """Returns the refusal."""
    return wait_until(lambda: client.pipeline([["EVAL", SPIN, 0, 1_000_000]])[0])


def test_each_kind_of_work_is_charged(server, a):
    a.pipeline(["SET k1 v", ["RPUSH", "l", *range(5000)]])
    a("SET", "large", "v" * 500_000)
    kinds = {
        "single commands": lambda: [a("GET k1") for _ in range(3000)],
        "pipelines": lambda: a.pipeline(["GET k1"] * 30_000),
        "large replies": lambda: [a("GET large") for _ in range(100)],
        "scripts": lambda: [spin(a, 1_000_000) for _ in range(8)],
        "transactions": lambda: a.pipeline(["MULTI", *["SORT l LIMIT 0 1"] * 10, "EXEC"] * 5),
    }
    for kind, work in kinds.items():
        # The module's own upkeep, which nobody pays for, may fall into a try.
        assert any(0.9 < share_charged(server, "a", work) < 1.02 for _ in range(5)), kind
    # These take several slices, between which the new keys are being measured.
    a.pipeline([f"SET k{n} v" for n in range(20_000)])
    assert share_charged(server, "a", lambda: [a("KEYS none*") for _ in range(30)]) > 0.7
    assert share_charged(server, "a", lambda: a("FLUSHDB")) > 0.7


def test_neighbours_at_the_same_time_pay_their_own(server, root):
    a, b = tenant(server, "a"), tenant(server, "b")
    rounds = {a: 600_000, b: 200_000, server.connect(): 400_000}
    spent = main_thread_usec(server)
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda client: [spin(client, rounds[client]) for _ in range(50)], rounds))
    spent = main_thread_usec(server) - spent
    assert charged(server, "a") / spent == pytest.approx(3 / 6, rel=0.15)
    assert charged(server, "b") / spent == pytest.approx(1 / 6, rel=0.25)


def test_what_others_do_is_not_charged(server, root):
    a = tenant(server, "a")
    a("SET k v")

    def others():
        root("EVAL", "redis.call('NS.AS', 'a', 'GET', 'k') " + SPIN, 0, 8_000_000)
        a("GET k"), spin(root, 4_000_000), a("GET k"), time.sleep(0.15)

    assert share_charged(server, "a", others) < 0.05


def test_removing_expired_keys_is_charged_to_their_owner(server, root):
    a, b = tenant(server, "a"), tenant(server, "b")
    root("DEBUG SET-ACTIVE-EXPIRE 0")
    b.pipeline([f"SET k{n} v PX 1" for n in range(60_000)])
    before = charged(server, "b")
    root("DEBUG SET-ACTIVE-EXPIRE 1")
    wait_until(lambda: a("GET k") or figures(server, "b")["expired"] == 60_000)
    assert charged(server, "b") - before > max(10_000, charged(server, "a"))


def test_maxcpu_binds_a_run_of_the_tenant(server, root):
    a = tenant(server, "a", "MAXCPU", 1)
    login = root.map("NS.LOADTEST START checkout TENANT a")
    assert str(use_up(log_in(server, login["username"], login["password"]))).startswith(OVER)
    assert a("GET k") is None


def test_maxcpu_refuses_until_the_time_is_earned_again(server, root, a):
    b = tenant(server, "b")
    root("NS.TENANT SET a MAXCPU 2")
    assert str(use_up(a)).startswith(OVER)
    assert spin(b, 10) is None and figures(server, "b")["rejected"] == 0
    wait_until(lambda: a.pipeline(["SET k v"]) == ["OK"])
    use_up(a)
    root("NS.TENANT SET a MAXCPU 0")
    assert spin(a, 10) is None


def test_one_pipeline_gets_the_share_and_the_burst_and_no_more(server):
    a = tenant(server, "a", "MAXCPU", 5)
    started, spent = time.monotonic(), main_thread_usec(server)
    replies = a.pipeline([["EVAL", SPIN, 0, 300_000]] * 400)
    allowed = 0.05 * (1 + time.monotonic() - started) * 1e6
    assert replies[0] is None and sum(isinstance(reply, Error) for reply in replies) > 200
    assert main_thread_usec(server) - spent < allowed + 25_000
    assert figures(server, "a")["rejected"] == sum(isinstance(reply, Error) for reply in replies)


@pytest.mark.needs("callers")
def test_what_was_let_in_is_not_cut_off(server):
    a = tenant(server, "a", "MAXCPU", 1)
    heavy = ["EVAL", "redis.call('INCR', 'n') " + SPIN + " return redis.call('INCR', 'n')", 0, 8_000_000]
    assert a.pipeline(["MULTI", heavy, "INCR n", heavy, "EXEC"])[-1] == [2, 3, 5]
    assert a.error("GET n").startswith(OVER)
    assert str(a.pipeline(["MULTI", "INCR n", "EXEC"])[-1]).startswith("EXECABORT")
    assert a("PING") == "PONG"


@pytest.mark.needs("callers")
def test_a_stranger_cannot_use_up_a_tenant_s_share(server):
    a, stranger = tenant(server, "a", "MAXCPU", 1), server.user("stranger", "+@all ~other:*")
    assert all("NOPERM" in str(reply) for reply in stranger.pipeline(["NS.AS a GET k"] * 10_000))
    assert a("GET k") is None and charged(server, "a") < 2000


@pytest.mark.needs("callers")
def test_a_flood_of_refused_commands_is_slowed_down(server):
    a = tenant(server, "a", "MAXCPU", 1)
    spin(a, 20_000_000)
    started = time.monotonic()
    assert all(str(reply).startswith(OVER) for reply in a.pipeline(["GET k"] * 1300))
    assert time.monotonic() - started > 0.2
    a.socket.sendall(encode("GET k") * 500)
    a.close()
    wait_until(lambda: server.root.info("clients")["connected_clients"] == "1")


def test_scripts_no(server, root):
    a = tenant(server, "a", "SCRIPTS", "no")
    root("FUNCTION", "LOAD", "#!lua name=l\nredis.register_function('f', function() return 1 end)")
    digest = root("SCRIPT", "LOAD", "return 1")
    for command in ["EVAL", "return 1", 0], ["EVALSHA_RO", digest, 0], ["FCALL", "f", 0]:
        assert "may not run scripts" in a.error(*command)
        assert "may not run scripts" in root.error("NS.AS", "a", *command)
        assert "may not run scripts" in root.error("NS.SHADOW", "NS.AS", "a", *command)
    if HAS.callers:
        assert "may not run scripts" in a.error("SCRIPT", "LOAD", "return 2")
    root("NS.TENANT SET a SCRIPTS yes")
    assert a("FCALL f 0") == 1


@pytest.mark.needs("io_threads")
def test_with_io_threads(start):
    server = start("io-threads 3", "busy-reply-threshold 300")
    server.root.pipeline(["CONFIG SET events-per-io-thread 0"])
    a, b = tenant(server, "a"), tenant(server, "b")
    # Valkey's main thread spins while it waits for the others, so a server without them is the measure.
    plain = start()
    spent = main_thread_usec(plain)
    for _ in range(16):
        spin(a, 1_000_000), spin(plain.root, 1_000_000)
    assert 0.6 < charged(server, "a") / (main_thread_usec(plain) - spent) < 1.6
    assert share_charged(server, "a", lambda: (a("GET k"), time.sleep(0.15), spin(b, 8_000_000))) < 0.05
    server.root("NS.TENANT SET a MAXCPU 1")
    endless = ["EVAL", "redis.call('SET', 'k', 'v') while true do end", 0]
    killed, *refused, name = a.pipeline([endless, *["GET k"] * 1100, "CLIENT GETNAME"])
    assert "Script killed" in str(killed) and name is None
    assert all(str(reply).startswith(OVER) for reply in refused)


@pytest.mark.needs("callers")
def test_in_a_cluster(start_cluster):
    node = start_cluster("busy-reply-threshold 100", "slowlog-log-slower-than 20000", shards=1).primaries[0]
    a = tenant(node, "a")
    endless = ["EVAL", "redis.call('SET', KEYS[1], 'v') while true do end", "1", "k"]
    assert "Script killed" in a.error(*endless) and a("GET k") == "v"
    assert [entry[3][1:] for entry in a("SLOWLOG GET")].count(endless[1:]) == 1
    assert node.root("NS.TOP COUNT 1")[0][:2] == ["tenant", "a"]
    assert a("CLIENT KILL TYPE normal SKIPME no") == 1 and a.is_closed()


@pytest.mark.needs("callers")
@pytest.mark.parametrize(
    "command",
    [["SCRIPT", "LOAD", "local a = 1 " + "a = a + 1 " * 20_000], ["COMMAND", "DOCS"]],
    ids=["script", "docs"],
)
def test_costly_commands_without_keys_are_held_to_the_share_too(server, command):
    a, errors = tenant(server, "a", "MAXCPU", 1), []
    for n in range(200):
        [reply] = a.pipeline([[*command[:-1], command[-1] + " " * n] if "LOAD" in command else command])
        errors += [reply] * isinstance(reply, Error)
        if errors:
            break
    assert OVER in str(errors[0]) and a("PING") == "PONG"
