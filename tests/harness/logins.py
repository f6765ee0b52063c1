"""Trying a secret."""

from .server import Server


def can_log_in(server: Server, *credentials: str) -> bool:
    client = server.connect()
    reply = client.pipeline([["AUTH", *credentials]])
    client.close()
    return reply == ["OK"]
