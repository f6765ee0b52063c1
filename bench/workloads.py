"""The work that every contender is given."""

import hashlib
import itertools
from dataclasses import dataclass, field

from driver import Command, Key, Unit
from harness import Client
from harness.commands import ALL_KEYS, random_commands

KEY = Key("k:<number>")
LONG_KEY = Key("k" * 1016 + "<number>")
VALUE = "v" * 16

FIVE_CALLS = """redis.call('SET', KEYS[1], ARGV[1]) redis.call('APPEND', KEYS[1], 'x')
redis.call('STRLEN', KEYS[1]) redis.call('EXISTS', KEYS[1]) return redis.call('GET', KEYS[1])"""
IN_A_LOOP = f"for i = 1, 1 do {FIVE_CALLS} end"
SCRIPTS = [FIVE_CALLS, IN_A_LOOP]


@dataclass
class Workload:
    name: str
    units: list[Unit]
    # Run once for each key beforehand; the workload itself if empty.
    fill: list[Unit] = field(default_factory=list)
    keys: int = 100_000
    fill_passes: int = 1
    # One command with its key first, which every peer can run.
    simple: bool = False
    is_write: bool = False
    errors_expected: bool = False


def write(name: str, command: Command, keys: int = 100_000) -> Workload:
    return Workload(name, [[command]], keys=keys, simple=True, is_write=True)


def script(name: str, source: str) -> Workload:
    return Workload(name, [[["EVALSHA", hashlib.sha1(source.encode()).hexdigest(), 1, KEY, VALUE]]])


STRINGS: list[Unit] = [[["SET", KEY, VALUE]]]
CORE = [
    write("SET", ["SET", KEY, VALUE]),
    Workload("GET", [[["GET", KEY]]], STRINGS, simple=True),
    write("HSET", ["HSET", KEY, "field", VALUE]),
    write("ZADD", ["ZADD", KEY, 1, "member"]),
    write("SETBIT", ["SETBIT", KEY, 100, 1]),
]
RELAYED = [
    Workload(
        "BLPOP with data", [[["BLPOP", KEY, 1]]], [[["RPUSH", KEY, *["v"] * 100]]], keys=100, fill_passes=600
    ),
    script("five-call script", FIVE_CALLS),
    script("the same in a loop", IN_A_LOOP),
]
MORE = [
    Workload("RPUSH and LPOP, new key", [[["RPUSH", KEY, VALUE], ["LPOP", KEY]]]),
    Workload("HSET, new key", [[["HSET", KEY, "field", VALUE]]], keys=10**8, fill_passes=0, is_write=True),
    Workload("INCR and EXPIRE", [[["INCR", KEY], ["EXPIRE", KEY, 600]]]),
    Workload("XADD", [[["XADD", KEY, "MAXLEN", 10, "*", "field", VALUE]]], keys=1000, fill_passes=20),
    Workload("MGET of 100", [[["MGET", *[KEY] * 100]]], STRINGS),
    Workload("MSET of 100", [[["MSET", *[KEY, VALUE] * 100]]], STRINGS),
    Workload(
        "transaction of 3",
        [[["MULTI"], ["SET", KEY, VALUE], ["STRLEN", KEY], ["GET", KEY], ["EXEC"]]],
        STRINGS,
    ),
    Workload("SCAN", [[["SCAN", 0, "MATCH", Key("*"), "COUNT", 100]]], STRINGS),
    Workload("SET with EX", [[["SET", KEY, VALUE, "EX", 600]]], simple=True),
    write("SET, 1 KB key", ["SET", LONG_KEY, VALUE], keys=20_000),
    write("SET, 64 KB value", ["SET", KEY, "v" * 65536], keys=1000),
    Workload("GET, 64 KB value", [[["GET", KEY]]], [[["SET", KEY, "v" * 65536]]], keys=1000, simple=True),
]


def random_mix(root: Client, seed: int) -> Workload:
    """Commands drawn from all that the server has, less those that wait, scan or change the connection."""
    left_out: tuple[str, ...] = (
        "BL",
        "BR",
        "BZ",
        "EVAL",
        "FCALL",
        "SORT",
        "KEYS",
        "DBSIZE",
        "RANDOMKEY",
        "SELECT",
        "WATCH",
        "UNWATCH",
    )
    left_out += ("PFDEBUG", "NOSUCH", "RESTORE")
    drawn = (command for command, _ in itertools.islice(random_commands(root, seed), 3000))
    keys = {
        key: Key(f"key{number}") for number, key in enumerate(ALL_KEYS) if key not in ("STORE", "WEIGHTS")
    }
    units: list[Unit] = [
        [[keys.get(word, word) for word in command]]
        for command in drawn
        if not command[0].startswith(left_out) and not {"BLOCK", "STORE", "WEIGHTS"} & set(command)
    ]
    return Workload("random mix", units, keys=1, fill_passes=3000, errors_expected=True)
