"""Every workload through every interface and every peer."""

import contextlib
import functools
import random
import statistics

from contenders import LIMITS, TTLS, Field, with_expire
from driver import Contender, Result, interleaved, print_table, run
from harness import VERSION
from workloads import CORE, MORE, RELAYED, SCRIPTS, Workload, random_mix

PEERS = ["Lua", "twemproxy", "Kvrocks"]
WITH_EXPIRE = "stock + EXPIRE"

Table = dict[str, dict[str, Result]]


def takes(contender: Contender, workload: Workload) -> bool:
    if contender.name == WITH_EXPIRE:
        return workload.is_write
    return workload.simple or contender.name not in PEERS


def measure(
    contenders: list[Contender], workload: Workload, pipelines: list[int], rounds: int, seconds: float
) -> dict[int, dict[str, Result]]:
    contenders = [contender for contender in contenders if takes(contender, workload)]
    run_it = functools.partial(run, keys=workload.keys, errors_expected=workload.errors_expected)
    for contender in contenders:
        contender.reset()
        run_it(
            contender,
            workload.fill or workload.units,
            limit=workload.keys * workload.fill_passes,
            in_order=True,
        )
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


def compare(full: bool, only: list[str]) -> dict[str, float]:
    """Prints the tables, and returns each contender's share of stock on the core commands."""
    with contextlib.ExitStack() as stack:
        field = Field(stack, SCRIPTS)
        contenders = [
            field.stock(),
            field.ordinary(),
            *([field.tenant("plain")] if VERSION >= (7, 2) else []),
        ]
        contenders += [field.tenant("NS.X"), field.wrapped("NS.AS", "NS.AS", "acme")]
        contenders += [field.wrapped("NS.SHADOW", "NS.SHADOW"), field.shadow_login()]
        contenders += [field.stock(WITH_EXPIRE, with_expire)]
        contenders += [
            field.tenant("quotas", *LIMITS),
            field.tenant("quotas + TTLs", *LIMITS, *TTLS),
            field.lua(),
        ]
        workloads = CORE + RELAYED
        if full:
            seed = random.randrange(10**6)
            print(f"The random mix has seed {seed}.")
            contenders += [field.twemproxy(), field.kvrocks()]
            workloads = [*workloads, *MORE, random_mix(field.servers["stock"].root, seed)]

        tables: dict[int, Table] = {32: {}, 1: {}}
        for workload in (workload for workload in workloads if not only or workload.name in only):
            pipelines = [32, 1] if full and workload in CORE + RELAYED else [32]
            for pipeline, row in measure(contenders, workload, pipelines, 15 if full else 9, 0.03).items():
                tables[pipeline][workload.name] = row

    for pipeline, table in tables.items():
        if not table:
            continue
        show(f"Pipelines of {pipeline}", table)
        if all(workload.name in table for workload in CORE):
            rows = [
                [
                    name,
                    f"{mean_share(table, name):.2f}",
                    f"{result.per_second / 1000:.0f}",
                    f"{result.p99_ms:.2f}",
                ]
                for name, result in table["SET"].items()
                if name != WITH_EXPIRE
            ]
            print_table(
                [f"Pipelines of {pipeline}", "core commands / stock", "SET, 1000/s", "SET p99, ms"], rows
            )
    return {} if only else {name: mean_share(tables[32], name) for name in tables[32]["GET"]}
