"""What read-through costs a load test, and what a bystander feels of a large copy."""

import concurrent.futures
import contextlib
import functools
import time

from contenders import Field, on
from driver import Contender, interleaved, print_table, run
from workloads import CORE, STRINGS

GET = CORE[1].units


def in_a_run(field: Field, tenant: Contender) -> Contender:
    server = field.servers[tenant.name]
    login = server.root.map("NS.LOADTEST START test TENANT acme READTHROUGH *")
    return on(server, "run", tenant.translate, login["username"], login["password"])


def reading_through(field: Field, keys: int) -> list[list[str]]:
    tenant = field.tenant("tenant")
    test = in_a_run(field, tenant)
    run(tenant, STRINGS, keys=keys, limit=2 * keys, in_order=True)
    rows = []
    for pipeline in 32, 1:
        runs = {
            c.name: functools.partial(run, c, GET, keys=keys, seconds=0.05, pipeline=pipeline)
            for c in (tenant, test)
        }
        own, through = (result.cpu_us for result in interleaved(runs, 9).values())
        rows.append([f"A read-through GET / the tenant's, pipelines of {pipeline}", f"{own / through:.2f}"])
    return rows


def first_write(field: Field, members: int) -> list[list[str]]:
    tenant = field.tenant("tenant")
    server = field.servers["tenant"]
    in_a_run(field, tenant)
    for start in range(0, members, 10_000):
        pairs = (word for number in range(start, start + 10_000) for word in (number, f"member:{number}"))
        server.root("NS.AS", "acme", "ZADD", "board", *pairs)
    bystander, waits = server.connect(), []
    started = time.monotonic()
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        write = pool.submit(server.root, "NS.SHADOW RUN test ZINCRBY board 1 member:0")
        while not write.done():
            sent = time.monotonic()
            bystander("GET k")
            waits.append((time.monotonic() - sent) * 1000)
        write.result()
    waits.sort()
    return [
        [f"A test's first write to a sorted set of {members:,}", f"{time.monotonic() - started:.1f} s"],
        [
            "A bystander's GET meanwhile: p99, longest",
            f"{waits[len(waits) * 99 // 100]:.1f} ms, {waits[-1]:.1f} ms",
        ],
    ]


def run_all(full: bool) -> None:
    rows = []
    for scenario, size in (reading_through, 100_000), (first_write, 1_000_000 if full else 200_000):
        with contextlib.ExitStack() as stack:
            rows += scenario(Field(stack, []), size)
    print_table(["Load tests", "Result"], rows)
