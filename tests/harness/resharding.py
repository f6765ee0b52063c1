"""Moving one slot between two primaries, in each of the ways that a server has."""

from .features import HAS
from .server import Server, wait_until


def move_slot(slot: int, source: Server, target: Server) -> None:
    source_id, target_id = source.root("CLUSTER MYID"), target.root("CLUSTER MYID")
    target.root("CLUSTER", "SETSLOT", slot, "IMPORTING", source_id)
    source.root("CLUSTER", "SETSLOT", slot, "MIGRATING", target_id)
    while keys := source.root("CLUSTER", "GETKEYSINSLOT", slot, 100):
        source.root("MIGRATE", "127.0.0.1", target.port, "", 0, 10_000, "KEYS", *keys)
    for node in target, source:
        node.root("CLUSTER", "SETSLOT", slot, "NODE", target_id)


def begin_atomic_move(slot: int, source: Server, target: Server) -> None:
    if HAS["cluster|migration"]:
        target.root("CLUSTER", "MIGRATION", "IMPORT", slot, slot)
    else:
        source.root("CLUSTER", "MIGRATESLOTS", "SLOTSRANGE", slot, slot, "NODE", target.root("CLUSTER MYID"))


def move_slot_atomically(slot: int, source: Server, target: Server) -> None:
    begin_atomic_move(slot, source, target)
    wait_until(lambda: source.root("CLUSTER", "COUNTKEYSINSLOT", slot) == 0)
