"""Every workload through every interface and every peer."""

import contextlib
import functools
import random
import statistics
from collections.abc import Callable

from contenders import LIMITS, TTLS, Field, with_expire
from driver import Contender, Result, interleaved, print_table, run, shuffled
from harness import VERSION
from workloads import CORE, MORE, RELAYED, SCRIPTS, Workload, random_mix

EMPTY_FILTER, BARE_PREFIX = "empty filter", "bare prefix"
# They take only commands that have one key, first.
SIMPLE_ONLY = ["Lua", "twemproxy", "Kvrocks", BARE_PREFIX]
WITH_EXPIRE = "stock + EXPIRE"
CONTROL = "stock again"

Table = dict[str, dict[str, Result]]


def takes(contender: Contender, workload: Workload) -> bool:
    if contender.name == WITH_EXPIRE:
        return workload.is_write
    return workload.simple or contender.name not in SIMPLE_ONLY


def measure(
    contenders: list[Contender], workload: Workload, pipelines: list[int], rounds: int, seconds: float
) -> dict[int, dict[str, Result]]:
    contenders = [contender for contender in contenders if takes(contender, workload)]
    run_it = functools.partial(run, keys=workload.keys, errors_expected=workload.errors_expected)
    for contender in shuffled(contenders):
        contender.reset()
        fill = workload.fill or workload.units
        run_it(contender, fill, limit=max(1, workload.keys * workload.fill_passes), in_order=True)
    return {
        pipeline: interleaved(
            {
                c.name: functools.partial(run_it, c, workload.units, pipeline=pipeline, seconds=seconds)
                for c in contenders
            },
            rounds,
        )
        for pipeline in pipelines
    }


def show(title: str, table: Table) -> None:
    names = list(dict.fromkeys(name for row in table.values() for name in row if name != "stock"))
    rows = [
        [workload, f"{row['stock'].cpu_us:.2f}"]
        + [f"{row['stock'].cpu_us / row[name].cpu_us:.2f}" if name in row else "" for name in names]
        for workload, row in table.items()
    ]
    print_table([title, "stock, µs", *names], rows)


def mean_share(table: Table, name: str) -> float:
    """Over the five core commands: this contender's speed as a share of stock."""
    return statistics.geometric_mean(table[w.name]["stock"].cpu_us / table[w.name][name].cpu_us for w in CORE)


def run_field(full: bool, only: list[str], rounds: int) -> dict[int, Table]:
    """Starts all contenders, and gives them each workload. The tables are by pipeline length."""
    with contextlib.ExitStack() as stack:
        field = Field(stack, SCRIPTS)
        starters: list[Callable[[], Contender]] = [
            field.stock,
            lambda: field.stock(CONTROL),
            *([lambda: field.floor(EMPTY_FILTER), lambda: field.floor(BARE_PREFIX, "acme:")] if full else []),
            field.ordinary,
            *([lambda: field.tenant("plain")] if VERSION >= (7, 2) else []),
            lambda: field.tenant("NS.X"),
            lambda: field.wrapped("NS.AS", "NS.AS", "acme"),
            lambda: field.wrapped("NS.SHADOW", "NS.SHADOW"),
            field.shadow_login,
            lambda: field.stock(WITH_EXPIRE, with_expire),
            lambda: field.tenant("quotas", *LIMITS),
            lambda: field.tenant("quotas + TTLs", *LIMITS, *TTLS),
            field.lua,
            *([field.twemproxy, field.kvrocks] if full else []),
        ]
        started = {start: start() for start in shuffled(starters)}
        contenders = [started[start] for start in starters]
        workloads = CORE + RELAYED
        if full:
            seed = random.randrange(10**6)
            print(f"The random mix has seed {seed}.")
            workloads = [*workloads, *MORE, random_mix(field.servers["stock"].root, seed)]

        tables: dict[int, Table] = {32: {}, 1: {}}
        for workload in (workload for workload in workloads if not only or workload.name in only):
            pipelines = [32, 1] if full and workload in CORE + RELAYED else [32]
            for pipeline, row in measure(contenders, workload, pipelines, rounds, 0.03).items():
                tables[pipeline][workload.name] = row
        return tables


def averaged(tables: list[Table]) -> Table:
    def mean(results: list[Result]) -> Result:
        return Result(
            statistics.geometric_mean(result.cpu_us for result in results),
            statistics.geometric_mean(result.per_second for result in results),
            statistics.median(result.p99_ms for result in results),
            sum(result.errors for result in results),
        )

    return {
        workload: {name: mean([table[workload][name] for table in tables]) for name in row}
        for workload, row in tables[0].items()
    }


def compare(full: bool, only: list[str], repeats: int) -> dict[str, float]:
    """Prints the tables, and returns each contender's share of stock on the core commands.

    Two processes of one server differ by a few percent for life, so each repeat starts new ones.
    """
    runs = [run_field(full, only, 9) for _ in range(repeats)]
    tables = {pipeline: averaged([own[pipeline] for own in runs]) for pipeline in runs[0]}
    for pipeline, table in tables.items():
        if not table:
            continue
        show(f"Pipelines of {pipeline}", table)
        if all(workload.name in table for workload in CORE):
            rows = [
                [
                    name,
                    f"{mean_share(table, name):.3f}",
                    f"{result.per_second / 1000:.0f}",
                    f"{result.p99_ms:.2f}",
                ]
                for name, result in table["SET"].items()
                if name != WITH_EXPIRE
            ]
            print_table(
                [f"Pipelines of {pipeline}", "core commands / stock", "SET, 1000/s", "SET p99, ms"], rows
            )
    if not all(workload.name in tables[32] for workload in CORE):
        return {}
    return {name: mean_share(tables[32], name) for name in tables[32]["GET"] if name != CONTROL}
