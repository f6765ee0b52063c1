"""Costs that grow with the number of tenants or keys, and what one client does to another."""

import concurrent.futures
import contextlib
import dataclasses
import functools
import subprocess
import time

from contenders import Field, each, on
from driver import Command, Contender, cpu_seconds, interleaved, print_table, run
from harness import Server, wait_until
from harness.cluster import CLI
from workloads import CORE, KEY, STRINGS

Rows = list[tuple[str, str]]
GET = CORE[1].units


def used_memory(server: Server) -> int:
    return int(server.root.info("memory")["used_memory"])


def speeds(contenders: list[Contender], keys: int) -> list[float]:
    """Of GET, each as a share of the first."""
    # The second pass ends the rehashing that the first has begun.
    for contender in contenders:
        run(contender, STRINGS, keys=keys, limit=2 * keys, in_order=True)
    runs = {c.name: functools.partial(run, c, GET, keys=keys, seconds=0.1) for c in contenders}
    costs = [result.cpu_us for result in interleaved(runs, 9).values()]
    return [costs[0] / cost for cost in costs[1:]]


def timed_start(server: Server) -> float:
    """Until every tenant has its ACL user again."""
    users = len(server.root("ACL USERS"))
    server.stop(kill=True)
    started = time.monotonic()
    server.start()
    wait_until(lambda: len(server.root("ACL USERS")) >= users)
    return time.monotonic() - started


def many_tenants(field: Field, count: int) -> Rows:
    one, many = field.tenant("one"), field.tenant("many")
    server, times = field.servers["many"], []
    empty_start, before = timed_start(server), used_memory(server)
    for number in range(count):
        started = time.monotonic()
        secret = server.create_tenant(f"t{number:05}")
        times.append(time.monotonic() - started)
    per_tenant, start_up = (used_memory(server) - before) / count, timed_start(server) - empty_start

    many = on(server, "many", many.translate, *(many.logins[0] or [])[1:])
    [plain] = speeds([one, many], 100_000)
    one.reset(), many.reset()
    as_one = on(field.servers["one"], "one", each(lambda command: ["NS.AS", "acme", *command]))
    as_many = on(server, "many", each(lambda command: ["NS.AS", "t<tnt>", *command]))
    [wrapped] = speeds([as_one, dataclasses.replace(as_many, tenants=count)], 100_000)

    admin = on(server, "admin", each(list))
    run(admin, STRINGS, keys=100_000, limit=100_000, in_order=True)
    resolve: Command = ["NS.TENANT", "RESOLVE", f"Bearer {secret}"]
    rows = []
    for pipeline in 1, 32:
        run_it = functools.partial(run, admin, keys=100_000, seconds=0.1, pipeline=pipeline)
        costs = interleaved(
            {"get": functools.partial(run_it, GET), "resolve": functools.partial(run_it, [[resolve]])}, 7
        )
        rows.append(
            (
                f"RESOLVE, in GETs, pipelines of {pipeline}",
                f"{costs['resolve'].cpu_us / costs['get'].cpu_us:.1f}",
            )
        )
    first, last = (sum(part) / len(part) * 1000 for part in (times[: count // 10], times[-count // 10 :]))
    return [
        (f"Speed with {count:,} tenants / with one", f"{plain:.2f}"),
        ("The same with NS.AS, each command for another tenant", f"{wrapped:.2f}"),
        *rows,
        ("CREATE, first and last tenth", f"{first:.1f} ms, {last:.1f} ms"),
        ("Start-up takes longer by", f"{start_up:.1f} s"),
        ("Memory for each tenant", f"{per_tenant / 1000:.1f} KB"),
    ]


def many_keys(field: Field, keys: int) -> Rows:
    stock, tenant, ordinary = field.stock(), field.tenant("tenant", "MAXMEMORY", "2gb"), field.ordinary()
    ours, theirs = speeds([stock, tenant, ordinary], keys)
    extra = (used_memory(field.servers["tenant"]) - used_memory(field.servers["stock"])) / keys
    wait_until(lambda: "survey" in str(field.servers["tenant"].root("NS.JOBS")))
    before = cpu_seconds(tenant.pids) - cpu_seconds(stock.pids)
    time.sleep(5)
    idle = (cpu_seconds(tenant.pids) - cpu_seconds(stock.pids) - before) / 5
    return [
        (f"GET among {keys:,} keys / stock: tenant with a quota, ordinary user", f"{ours:.2f}, {theirs:.2f}"),
        ("Memory for each key beyond the prefix", f"{extra:.2f} bytes"),
        ("Accounting on the idle server, share of a core", f"{idle:.1%}"),
    ]


def purge(field: Field, keys: int) -> Rows:
    writer = field.wrapped("purge", "NS.SHADOW")
    server = field.servers["purge"]
    bystander = on(server, "bystander", each(list))
    by_hand = f"{CLI} -p {server.port} --scan --pattern 'shadow:*' | xargs {CLI} -p {server.port} unlink"

    def rate(remove: functools.partial[object]) -> float:
        run(writer, STRINGS, keys=keys, limit=keys, in_order=True)
        started = time.monotonic()
        remove()
        assert server.root("DBSIZE") == 0
        return keys / (time.monotonic() - started)

    ours = rate(functools.partial(server.root, "NS.LOADTEST PURGE"))
    theirs = rate(
        functools.partial(subprocess.run, by_hand, shell=True, check=True, stdout=subprocess.DEVNULL)
    )
    run(writer, STRINGS, keys=keys, limit=keys, in_order=True)
    server.root("NS.LOADTEST PURGE ASYNC")
    beside = run(bystander, GET, keys=keys, seconds=keys / ours / 2, pipeline=1, connections=1)
    return [
        (f"PURGE of {keys:,} keys", f"{ours:,.0f} keys/s"),
        ("The same / `redis-cli --scan` into `xargs redis-cli unlink`", f"{ours / theirs:.1f}"),
        ("A bystander's GET meanwhile, p99", f"{beside.p99_ms:.2f} ms"),
    ]


def noisy_neighbour(field: Field) -> Rows:
    noisy = field.tenant("noisy")
    server = field.servers["noisy"]
    quiet = on(server, "quiet", noisy.translate, server.create_tenant("quiet"))
    run(noisy, [[["RPUSH", KEY, *range(500)]]], keys=100, limit=100, in_order=True, pipeline=1, connections=1)
    listen = functools.partial(run, quiet, GET, keys=1000, seconds=1, pipeline=1, connections=1)
    rows = [("A quiet tenant's p99, alone", f"{listen().p99_ms:.2f} ms")]
    for rate in 0, 1000:
        server.root("NS.TENANT", "SET", "acme", "MAXRATE", rate)
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            flood = pool.submit(
                run, noisy, [[["LRANGE", KEY, 0, -1]]], keys=100, seconds=1.6, errors_expected=True
            )
            time.sleep(0.4)
            rows.append((f"Beside a flood of LRANGE, MAXRATE {rate}", f"{listen().p99_ms:.2f} ms"))
            flood.result()
    refused = run(noisy, GET, keys=1000, seconds=0.5, errors_expected=True)
    served = run(quiet, GET, keys=1000, seconds=0.5)
    return [*rows, ("A refused command, in GETs", f"{refused.cpu_us / served.cpu_us:.1f}")]


def run_all(full: bool) -> None:
    scenarios = [
        functools.partial(many_tenants, count=10_000 if full else 500),
        functools.partial(many_keys, keys=5_000_000 if full else 500_000),
        functools.partial(purge, keys=1_000_000 if full else 200_000),
        functools.partial(noisy_neighbour),
    ]
    rows: Rows = []
    for scenario in scenarios:
        with contextlib.ExitStack() as stack:
            rows += scenario(Field(stack, []))
    print_table(["Scenario", "Result"], rows)
