"""What MAXCPU leaves a neighbour, and what the look-ahead wins back."""

import concurrent.futures
import contextlib
import functools
import statistics
import time

from contenders import Field, on
from driver import Unit, interleaved, print_table, run
from harness import HAS
from workloads import CORE, STRINGS

GET = CORE[1].units
SPIN = "for i = 1, tonumber(ARGV[1]) do end"


def script_of_a_millisecond(field: Field) -> list[Unit]:
    def seconds(rounds: int) -> float:
        started = time.monotonic()
        field.servers["noisy"].root("EVAL", SPIN, 0, rounds)
        return time.monotonic() - started

    rounds = 5_000_000
    return [[["EVAL", SPIN, 0, int(rounds / min(seconds(rounds) for _ in range(3)) / 1000)]]]


def flood(field: Field, turns: int) -> None:
    noisy = field.tenant("noisy")
    server, scripts = field.servers["noisy"], script_of_a_millisecond(field)
    quiet = on(server, "quiet", noisy.translate, server.create_tenant("quiet"))
    run(quiet, STRINGS, keys=1000, limit=1000, in_order=True)

    def kept(percent: int, pipeline: int) -> float:
        listen = functools.partial(run, quiet, GET, keys=1000, seconds=0.4, pipeline=pipeline)
        server.root("NS.TENANT", "SET", "acme", "MAXCPU", percent)
        before = listen().per_second
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            noise = pool.submit(run, noisy, scripts, keys=1, seconds=1.0, pipeline=1, errors_expected=True)
            # For the burst to be spent.
            time.sleep(0.4)
            beside = listen().per_second
            noise.result()
        return 2 * beside / (before + listen().per_second)

    rows = [
        [f"MAXCPU {percent}"]
        + [f"{statistics.median(kept(percent, depth) for _ in range(count)):.2f}" for depth in (1, 32)]
        for percent, count in [(0, 1), (10, turns)]
    ]
    print("\nA quiet tenant's GETs a second beside a flood of 1 ms scripts, as a share of those without it.")
    print_table(["The flooding tenant's limit", "No pipeline", "Pipelines of 32"], rows)


def lookahead(field: Field, keys: int) -> None:
    contenders = [field.stock(), field.tenant("off"), field.tenant("on"), field.tenant("NS.X")]
    contenders += [field.wrapped("NS.AS", "NS.AS", "acme"), field.wrapped("NS.SHADOW", "NS.SHADOW")]
    field.servers["off"].root("CONFIG SET ns.lookahead no")
    # The second pass ends the rehashing that the first has begun.
    for contender in contenders:
        run(contender, STRINGS, keys=keys, limit=2 * keys, in_order=True)
    runs = {c.name: functools.partial(run, c, GET, keys=keys, seconds=0.1) for c in contenders}
    stock, *costs = (result.cpu_us for result in interleaved(runs, 9).values())
    print_table(
        ["GET in pipelines of 32, share of stock", "ns.lookahead no", "plain", "NS.X", "NS.AS", "NS.SHADOW"],
        [[f"{keys:,} keys", *(f"{stock / cost:.2f}" for cost in costs)]],
    )


def run_all(full: bool) -> None:
    with contextlib.ExitStack() as stack:
        flood(Field(stack, []), 7 if full else 3)
    if HAS.lookahead:
        with contextlib.ExitStack() as stack:
            lookahead(Field(stack, []), 2_000_000 if full else 100_000)
