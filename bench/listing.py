"""What listing and flushing cost a small tenant on a large server, and what its index costs."""

import contextlib
import functools
import os
import shutil
import statistics
import time
from collections.abc import Callable

from contenders import Field, each, on
from driver import Contender, Result, interleaved, keep_apart, print_table, run, shuffled
from harness import Client, encode
from scenarios import GET, used_memory
from workloads import STRINGS

OWN_KEYS = 100
FILL = ["MSET", *(word for number in range(OWN_KEYS) for word in (f"own:{number}", "v"))]
SAMPLES = 101

JOBS: dict[str, Callable[[Client], object]] = {
    "`KEYS *`": lambda client: client("KEYS *"),
    "A whole `SCAN`": lambda client: client.scan_all(),
    "`RANDOMKEY`": lambda client: client("RANDOMKEY"),
    "`DBSIZE`": lambda client: client("DBSIZE"),
    "`FLUSHDB`": lambda client: client("FLUSHDB"),
}


def connect(stack: contextlib.ExitStack, contender: Contender) -> Client:
    client = stack.enter_context(contextlib.closing(Client(contender.port)))
    if login := contender.logins[0]:
        client(*login)
    client.hook = lambda command: contender.translate([command])[0]
    keep_apart(contender.pids)
    return client


def milliseconds(job: Callable[[], object]) -> float:
    started = time.perf_counter()
    job()
    return (time.perf_counter() - started) * 1000


def small_tenant(field: Field, sizes: list[int]) -> None:
    contenders = {"Private server": on(field.server("private", module=False), "private", each(list))}
    creations = []
    for size in sizes:
        name = f"Among {size:,} keys"
        contenders[name] = field.tenant(name)
        server = field.servers[name]
        run(on(server, "filler", each(list)), STRINGS, keys=size, limit=size, in_order=True, pipeline=256)
        times = [milliseconds(functools.partial(server.create_tenant, f"t{n}")) for n in range(11)]
        creations.append(f"{statistics.median(times):.2f}")
    if shutil.which(os.environ.get("KVROCKS", "kvrocks")):
        contenders["Kvrocks"] = field.kvrocks()
    clients = {name: connect(field.stack, contender) for name, contender in contenders.items()}
    rows = []
    for job_name, job in JOBS.items():
        samples: dict[str, list[float]] = {name: [] for name in clients}
        for _ in range(SAMPLES):
            for name, client in shuffled(list(clients.items())):
                client(*FILL)
                samples[name].append(milliseconds(functools.partial(job, client)))
        private, *others = (statistics.median(own) for own in samples.values())
        rows.append([job_name, f"{private:.3f}", *(f"{ms:.3f} ({ms / private:.1f}x)" for ms in others)])
    rows.append(["`NS.TENANT CREATE`", "", *creations, *[""] * ("Kvrocks" in clients)])
    print_table([f"{OWN_KEYS} keys, ms", *clients], rows)


def cost_of_the_index(field: Field, keys: int) -> None:
    """Beside an ordinary user's keys on a server that has a tenant, which pass the same listener."""
    stock, ordinary, tenant = field.stock(), field.ordinary(), field.tenant("tenant")

    def create(contender: Contender) -> Callable[[], Result]:
        return functools.partial(run, contender, STRINGS, keys=10**8, limit=keys // 9)

    costs = interleaved({c.name: create(c) for c in (stock, ordinary, tenant)}, 9)
    server = field.servers["tenant"]
    extra = (used_memory(server) - used_memory(field.servers["ordinary"])) / server.root("DBSIZE")
    bystander = on(server, "bystander", each(list))
    flusher = connect(field.stack, tenant)
    flusher.socket.sendall(encode(flusher.hook(["FLUSHDB"])))
    started = time.monotonic()
    beside = run(bystander, GET, keys=1000, seconds=keys / 2e6, pipeline=1, connections=1)
    assert flusher.is_silent(0), "the flush ended before the bystander did"
    flusher.read()
    rows = [
        (
            "New keys, speed / stock: an ordinary user's",
            f"{costs['stock'].cpu_us / costs['ordinary'].cpu_us:.2f}",
        ),
        ("The same for a tenant's", f"{costs['stock'].cpu_us / costs['tenant'].cpu_us:.2f}"),
        ("Index, bytes for each key beyond its logical name", f"{extra - len('k:<number>'):.1f}"),
        (f"FLUSHDB of {keys:,} keys", f"{time.monotonic() - started:.1f} s"),
        ("A bystander's GET meanwhile, p99", f"{beside.p99_ms:.2f} ms"),
    ]
    print_table(["Index", "Result"], rows)


def run_all(full: bool) -> None:
    with contextlib.ExitStack() as stack:
        small_tenant(Field(stack, []), [500_000, 5_000_000] if full else [50_000, 500_000])
    with contextlib.ExitStack() as stack:
        cost_of_the_index(Field(stack, []), 1_000_000 if full else 300_000)
