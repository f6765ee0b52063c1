"""What a subscriber or a tracking client has been sent, found without waiting."""

from typing import Any

from .client import Client, Command, encode, words

FENCE = "the fence"


def exchange(client: Client, *commands: Command) -> list[tuple[bytes, Any]]:
    """Sends commands in one piece, and returns every frame up to their end, raw and parsed."""
    sent = [*commands, ["PING", FENCE]]
    client.socket.sendall(b"".join(encode(client.hook(words(command))) for command in sent))
    frames = []
    while (frame := client.read()) not in (FENCE, ["pong", FENCE]):
        frames.append((client.raw, frame))
    return frames


def heard(client: Client, *commands: Command) -> list[Any]:
    """The frames that were waiting for it, and those that these commands bring."""
    return [frame for _, frame in exchange(client, *commands)]


def subscribed(client: Client, *commands: Command) -> Client:
    assert all("subscribe" in frame[0] for frame in heard(client, *commands))
    return client
