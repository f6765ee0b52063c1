"""One server with the module, beside what it is most often weighed against: a stock server for each tenant.

Both get the same traffic. Every tenant has one connection, and a few at a time, drawn at random, send a GET.
The rate is fixed, because a process also spends CPU time while idle, and that is part of its cost.
"""

import contextlib
import random
import re
import resource
import statistics
import time
from dataclasses import dataclass
from pathlib import Path

from driver import CONNECTIONS, cpu_seconds, keep_apart, print_table
from harness import Client, Server
from harness.ways import tenant

KEYS = [f"key:{number:08}" for number in range(1000)]
VALUE = "v" * 32
GETS_PER_SECOND = 10_000


@dataclass
class Cost:
    megabytes: float
    get_us: float
    idle_share: float


def megabytes(pids: list[int]) -> float:
    """The proportional set size, which counts the pages that processes share once."""
    rollups = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids)
    return sum(int(re.findall(r"(?m)^Pss: +(\d+)", rollup)[0]) for rollup in rollups) * 1024 / 1e6


def get_us(pids: list[int], clients: list[Client], seconds: float) -> float:
    turns = int(seconds * GETS_PER_SECOND / CONNECTIONS)
    before, started = cpu_seconds(pids), time.monotonic()
    for turn in range(turns):
        time.sleep(max(0, started + seconds * turn / turns - time.monotonic()))
        senders = random.sample(clients, CONNECTIONS)
        for client in senders:
            client.send("GET", random.choice(KEYS))
        assert all(client.read() == VALUE for client in senders)
    return (cpu_seconds(pids) - before) / (turns * CONNECTIONS) * 1e6


def measure(servers: list[Server], clients: list[Client], seconds: float) -> Cost:
    pids = [server.process.pid for server in servers if server.process]
    for client in clients:
        client("MSET", *(word for key in KEYS for word in (key, VALUE)))
    keep_apart(pids)
    get = statistics.median(get_us(pids, clients, seconds) for _ in range(5))
    before, started = cpu_seconds(pids), time.monotonic()
    time.sleep(2 * seconds)
    idle = (cpu_seconds(pids) - before) / (time.monotonic() - started)
    return Cost(megabytes(pids), get, idle)


def compare(tenants: int, seconds: float) -> list[str]:
    # One after the other, so that neither shares pages or a core with the other.
    with Server() as server:
        ours = measure([server], [tenant(server, f"t{number}") for number in range(tenants)], seconds)
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(Server(module=False)) for _ in range(tenants)]
        theirs = measure(servers, [server.root for server in servers], seconds)
    return [
        str(tenants),
        f"{ours.megabytes:,.0f} / {theirs.megabytes:,.0f}",
        f"{ours.get_us:.1f} / {theirs.get_us:.1f}",
        f"{ours.idle_share:.1%} / {theirs.idle_share:.1%}",
    ]


def run_all(full: bool) -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    rows = [compare(tenants, 0.6 if full else 0.3) for tenants in ([10, 100, 500] if full else [10, 100])]
    print(f"\nWith the module / with a server for each tenant, at {GETS_PER_SECOND:,} GETs a second in all.")
    print_table(
        [f"Tenants of {len(KEYS):,} keys", "Memory, MB", "CPU for a GET, µs", "Idle, share of a core"], rows
    )
