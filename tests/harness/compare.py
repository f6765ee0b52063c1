"""Comparing two servers' replies to a command of `commands.random_commands`."""

from .client import Error


def shape(reply: object) -> object:
    if isinstance(reply, list):
        return sorted(map(repr, map(shape, reply)))
    if isinstance(reply, dict):
        return sorted(reply)
    return reply if isinstance(reply, Error) else type(reply).__name__


def comparable(reply: object, comparison: str, sees_safety_ttl: bool = False) -> object:
    if comparison == "ttl":
        return None if sees_safety_ttl else min(reply, 1) if isinstance(reply, int) else reply
    if comparison == "sorted" and isinstance(reply, list):
        return sorted(reply)
    return shape(reply) if comparison == "shape" else reply
