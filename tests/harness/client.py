"""A RESP client that changes nothing: no retries, no reconnects, no parsing beyond the protocol."""

import select
import shlex
import socket
from collections.abc import Callable, Iterable, Sequence
from typing import Any

Word = str | bytes | int | float
Command = str | Sequence[Word]


class Error(Exception):
    """An error reply."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Error) and self.args == other.args

    def __hash__(self) -> int:
        return hash(self.args)


def words(command: Command) -> list[Word]:
    """A command as one line is split as redis-cli splits it."""
    if not isinstance(command, str):
        return list(command)
    return list(shlex.split(command) if "'" in command or '"' in command else command.split())


def encode(command: Command) -> bytes:
    parts = [w if isinstance(w, bytes) else str(w).encode(errors="surrogateescape") for w in words(command)]
    return b"*%d\r\n" % len(parts) + b"".join(b"$%d\r\n%s\r\n" % (len(part), part) for part in parts)


class Client:
    def __init__(self, port: int, timeout: float = 30) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), timeout)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.file = self.socket.makefile("rb")
        # Applied to each command on its way out, as a client library's hook would be.
        self.hook: Callable[[list[Word]], list[Word]] = lambda command: command
        # The bytes of the last reply.
        self.raw = b""

    def __call__(self, *command: Word) -> Any:
        """Sends one line, or one word for each argument. Raises an error reply."""
        self.send(*command)
        reply = self.read()
        if isinstance(reply, Error):
            raise reply
        return reply

    def error(self, *command: Word) -> str:
        """The text of the error that the command must get."""
        self.send(*command)
        reply = self.read()
        assert isinstance(reply, Error), f"{command} gave {reply!r}"
        return str(reply)

    def map(self, *command: Word) -> dict[str, Any]:
        reply = self(*command)
        return reply if isinstance(reply, dict) else dict(zip(reply[::2], reply[1::2], strict=True))

    def info(self, section: str = "default") -> dict[str, str]:
        lines = self("INFO", section).splitlines()
        return dict(line.split(":", 1) for line in lines if ":" in line)

    def pipeline(self, commands: Iterable[Command]) -> list[Any]:
        """All replies, with errors as values."""
        pending = [encode(self.hook(words(command))) for command in commands]
        replies = []
        for start in range(0, len(pending), 2000):
            chunk = pending[start : start + 2000]
            self.socket.sendall(b"".join(chunk))
            replies += [self.read() for _ in chunk]
        return replies

    def send(self, *command: Word) -> None:
        line = command[0] if len(command) == 1 and isinstance(command[0], str) else command
        self.socket.sendall(encode(self.hook(words(line))))

    def read(self) -> Any:
        pieces: list[bytes] = []
        reply = self._read(pieces)
        self.raw = b"".join(pieces)
        return reply

    def _read(self, pieces: list[bytes]) -> Any:
        line = self.file.readline()
        if not line:
            raise ConnectionError("the server closed the connection")
        pieces.append(line)
        kind, text = chr(line[0]), line[1:-2].decode(errors="surrogateescape")
        if kind == "_" or (kind in "$*" and text == "-1"):
            return None
        if kind in "$=":
            pieces.append(self.file.read(int(text) + 2))
            return pieces[-1][4 if kind == "=" else 0 : -2].decode(errors="surrogateescape")
        if kind in "*~>":
            return [self._read(pieces) for _ in range(int(text))]
        if kind == "%":
            return {self._read(pieces): self._read(pieces) for _ in range(int(text))}
        simple: dict[str, Callable[[str], Any]] = {"+": str, "-": Error, ":": int, "(": int, ",": float}
        return text == "t" if kind == "#" else simple[kind](text)

    def is_silent(self, seconds: float = 0.2) -> bool:
        return not select.select([self.socket], [], [], seconds)[0]

    def is_closed(self) -> bool:
        try:
            self("PING")
        except ConnectionError:
            return True
        return False

    def scan_all(self, *options: Word) -> list[str]:
        cursor, names = "0", []
        while True:
            cursor, page = self("SCAN", cursor, *options)
            names += page
            if cursor == "0":
                return names

    def close(self) -> None:
        self.file.close()
        self.socket.close()
