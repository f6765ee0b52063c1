"""Runs the load generator against one contender, and measures the CPU time of its processes."""

import json
import os
import random
import statistics
import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from harness import encode
from harness.client import Word

T = TypeVar("T")

LOAD = os.environ.get("REDIS_NS_LOAD", str(Path(__file__).parent / "load/target/release/load"))
CONNECTIONS = 8
CORES = sorted(os.sched_getaffinity(0))


class Key(str):
    """An argument that is a logical key."""


Command = list[Word]
# What counts as one operation: mostly one command.
Unit = list[Command]


@dataclass
class Contender:
    name: str
    port: int
    pids: list[int]
    # Turns a unit with logical keys into what this contender is sent.
    translate: Callable[[Unit], Unit]
    logins: Sequence[Command | None] = field(default_factory=lambda: [None])
    tenants: int = 1
    reset: Callable[[], object] = lambda: None


@dataclass
class Result:
    cpu_us: float
    per_second: float
    p99_ms: float
    errors: int


def cpu_seconds(pids: list[int]) -> float:
    tasks = (task for pid in pids for task in Path(f"/proc/{pid}/task").iterdir())
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9


def keep_apart(pids: list[int]) -> None:
    """Gives the contender's threads one core, and the load generator the others."""
    if len(CORES) > 1:
        os.sched_setaffinity(0, CORES[1:])
        for task in (task for pid in pids for task in Path(f"/proc/{pid}/task").iterdir()):
            os.sched_setaffinity(int(task.name), CORES[:1])


def run(
    contender: Contender,
    units: list[Unit],
    *,
    keys: int,
    seconds: float = 120,
    limit: int = 10**9,
    pipeline: int = 32,
    connections: int = CONNECTIONS,
    in_order: bool = False,
    errors_expected: bool = False,
) -> Result:
    translated = [contender.translate(unit) for unit in units]
    logins = [contender.logins[number % len(contender.logins)] for number in range(connections)]
    job = {
        "port": contender.port,
        "logins": [login and encode(login).decode() for login in logins],
        "units": [(b"".join(map(encode, unit)).decode(), len(unit)) for unit in translated],
        "pipeline": pipeline,
        "keys": keys,
        "tenants": contender.tenants,
        "seconds": seconds,
        "limit": limit,
        "in_order": in_order,
    }
    text = json.dumps(job)
    keep_apart(contender.pids)
    before = cpu_seconds(contender.pids)
    outcome = json.loads(
        subprocess.run([LOAD], input=text, text=True, stdout=subprocess.PIPE, check=True).stdout
    )
    cpu = cpu_seconds(contender.pids) - before
    if outcome["errors"] and not errors_expected:
        raise RuntimeError(f"{contender.name}: {outcome['first_error']}")
    done = outcome["units"]
    return Result(cpu / done * 1e6, done / outcome["seconds"], outcome["p99_ms"], outcome["errors"])


def shuffled(turns: list[T]) -> list[T]:
    """Whoever starts, fills or runs first tends to differ, so the order is never fixed."""
    return random.sample(turns, len(turns))


def levelled(samples: Mapping[str, list[float]]) -> dict[str, float]:
    """Each one's median, once the machine's speed in each round is taken out.

    Other work on the machine only ever slows a round, so the scale is the quartile on the fast side.
    """
    paces = [statistics.geometric_mean(one_round) for one_round in zip(*samples.values(), strict=True)]
    scale = statistics.quantiles(paces)[0]
    return {
        name: scale * statistics.median(cost / pace for cost, pace in zip(own, paces, strict=True))
        for name, own in samples.items()
    }


def interleaved(runs: Mapping[str, Callable[[], Result]], rounds: int) -> dict[str, Result]:
    """Rounds in which each has a turn, in random order, so that a slow spell of the machine hits all."""
    results: dict[str, list[Result]] = {name: [] for name in runs}
    for _ in range(rounds):
        for name in shuffled(list(runs)):
            results[name].append(runs[name]())
    cpu = levelled({name: [result.cpu_us for result in own] for name, own in results.items()})
    seconds = levelled({name: [1 / result.per_second for result in own] for name, own in results.items()})
    return {
        name: Result(
            cpu[name],
            1 / seconds[name],
            statistics.median(result.p99_ms for result in own),
            sum(result.errors for result in own),
        )
        for name, own in results.items()
    }


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    print()
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(row) + " |", flush=True)
