"""A tenant that evicts at its quota, beside a private server with the same memory and policy."""

import contextlib
import functools
import itertools
import random
import time

from contenders import Field, each, on
from driver import Contender, interleaved, print_table, run
from listing import connect
from scenarios import used_memory
from workloads import KEY

MEMORY = 16 << 20
VALUE = "v" * 400
# Ten times what fits, with Zipf's skew.
KEYS = 320_000
WEIGHTS = list(itertools.accumulate(1 / rank**0.9 for rank in range(1, KEYS + 1)))


def caches(field: Field, policy: str) -> list[Contender]:
    server = field.server("private", module=False)
    server.root("CONFIG", "SET", "maxmemory", used_memory(server) + MEMORY, "maxmemory-policy", policy)
    tenant = field.tenant("tenant", "MAXMEMORY", MEMORY)
    field.servers["tenant"].root("CONFIG", "SET", "maxmemory-policy", policy)
    return [on(server, "private", each(list)), tenant]


def hit_rates(field: Field, contenders: list[Contender], seconds: float) -> list[float]:
    """Each gets the same requests at the same time, since LRU counts in seconds. The first half warms up."""
    clients, rng = [connect(field.stack, contender) for contender in contenders], random.Random(1)
    hits, requests, started = [0] * len(clients), 0, time.monotonic()
    while (elapsed := time.monotonic() - started) < seconds:
        keys = [f"k:{number}" for number in rng.choices(range(KEYS), cum_weights=WEIGHTS, k=200)]
        counts = elapsed > seconds / 2
        requests += len(keys) * counts
        for at, client in enumerate(clients):
            missed = [key for key, value in zip(keys, client("MGET", *keys), strict=True) if value is None]
            client.pipeline(["SET", key, VALUE] for key in missed)
            hits[at] += (len(keys) - len(missed)) * counts
    return [own / requests for own in hits]


def run_all(full: bool) -> None:
    rows = []
    for policy in ["allkeys-lru", "allkeys-lfu"] if full else ["allkeys-lru"]:
        with contextlib.ExitStack() as stack:
            field = Field(stack, [])
            contenders = caches(field, policy)
            private, tenant = hit_rates(field, contenders, 10)
            sets = {
                contender.name: functools.partial(
                    run, contender, [[["SET", KEY, VALUE]]], keys=10**8, seconds=0.15
                )
                for contender in contenders
            }
            costs = interleaved(sets, 9)
            speed = costs["private"].cpu_us / costs["tenant"].cpu_us
            rows.append([policy, f"{private:.1%}", f"{tenant:.1%}", f"{speed:.2f}"])
    print_table(["Policy", "Hit rate, private", "Hit rate, tenant", "SET at the quota / private"], rows)
