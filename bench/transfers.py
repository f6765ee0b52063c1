"""EXPORT and CLONE of one large tenant, and what a bystander feels of them."""

import contextlib
import os
import time

from contenders import Field, each, on
from driver import CORES, print_table, run
from harness import Server
from workloads import CORE, STRINGS

GET = CORE[1].units


def timed(server: Server, command: str) -> float:
    started = time.monotonic()
    server.root(command)
    return time.monotonic() - started


def run_all(full: bool) -> None:
    keys, rows = 1_000_000 if full else 200_000, []
    with contextlib.ExitStack() as stack:
        field = Field(stack, [])
        tenant, server = field.tenant("transfers"), field.servers["transfers"]
        bystander, admin = on(server, "bystander", each(list)), server.connect()
        run(tenant, STRINGS, keys=keys, limit=keys, in_order=True)
        alone = run(bystander, GET, keys=keys, seconds=1, pipeline=1, connections=1)
        for job in "EXPORT", "CLONE":
            # The load generator has tied the server to one core, which its child would have to share.
            assert server.process
            os.sched_setaffinity(server.process.pid, CORES)
            seconds = timed(server, f"NS.TENANT {job} acme first")
            fork_ms = int(server.root.info("stats")["latest_fork_usec"]) / 1000
            time.sleep(0.3)
            admin.send(f"NS.TENANT {job} acme second")
            beside = run(bystander, GET, keys=keys, seconds=seconds * 0.8, pipeline=1, connections=1)
            assert isinstance(admin.read(), list)
            p99 = f"{beside.p99_ms:.2f} ms ({alone.p99_ms:.2f} ms alone)"
            rows.append((f"{job} of {keys:,} keys", f"{keys / seconds:,.0f}", p99, f"{fork_ms:.0f} ms"))
    print_table(["Job", "Keys a second", "A bystander's GET meanwhile, p99", "The fork"], rows)
