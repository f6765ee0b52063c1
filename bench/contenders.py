"""Each way to keep tenants apart, on a server of its own."""

import contextlib
import os
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from driver import Command, Contender, Key, Unit
from harness import VERSION, Client, Server, free_port, wait_until
from harness.client import Word

LIMITS: Command = ["MAXMEMORY", "1gb", "MAXKEYS", 10**8, "MAXRATE", 10**8, "MAXCLIENTS", 1000]
TTLS: Command = ["DEFAULT-TTL", 7200, "MAX-TTL", 86400]
WRAPPER = "return redis.call(ARGV[1], 'acme:' .. KEYS[1], unpack(ARGV, 2))"
WITHOUT_TWIN = ("MULTI", "EXEC")


def each(change: Callable[[Command], Command]) -> Callable[[Unit], Unit]:
    return lambda unit: [change(command) for command in unit]


def prefixed(command: Command) -> Command:
    return ["acme:" + word if isinstance(word, Key) else word for word in command]


def as_twin(command: Command) -> Command:
    return command if command[0] in WITHOUT_TWIN else [f"NS.{command[0]!s}", *command[1:]]


def with_expire(unit: Unit) -> Unit:
    [command] = unit
    return [prefixed(command), prefixed(["EXPIRE", command[1], 7200])]


def on(server: Server, name: str, translate: Callable[[Unit], Unit], *credentials: Word) -> Contender:
    assert server.process
    login: Command | None = ["AUTH", *credentials] if credentials else None
    return Contender(
        name, server.port, [server.process.pid], translate, [login], reset=lambda: server.root("FLUSHALL")
    )


class Field:
    """Starts contenders, and ends them with the stack."""

    def __init__(self, stack: contextlib.ExitStack, scripts: list[str]) -> None:
        self.stack, self.scripts = stack, scripts
        self.servers: dict[str, Server] = {}

    def server(self, name: str, module: bool = True) -> Server:
        server = self.servers[name] = self.stack.enter_context(
            Server("enable-debug-command no", module=module)
        )
        for script in self.scripts:
            server.root("SCRIPT", "LOAD", script)
        return server

    def stock(self, name: str = "stock", translate: Callable[[Unit], Unit] | None = None) -> Contender:
        server = self.server(name, module=False)
        server.user("app", "+@all ~acme:*")
        return on(server, name, translate or each(prefixed), "app", "password")

    def floor(self, name: str, *prefix: str) -> Contender:
        """A stock server with the simplest of filters, which adds the prefix if it is given one."""
        contender = self.stock(name, each(list) if prefix else None)
        self.servers[name].load_c_module(Path(__file__).with_name("floor.c"), *prefix)
        return contender

    def ordinary(self) -> Contender:
        """The stock contender's traffic, beside a registered tenant."""
        server = self.server("ordinary")
        server.create_tenant("other"), server.user("app", "+@all ~acme:*")
        return on(server, "ordinary", each(prefixed), "app", "password")

    def tenant(self, name: str, *settings: Word) -> Contender:
        server = self.server(name)
        secret = server.root.map("NS.TENANT", "CREATE", "acme", *settings)["app_secret"]
        return on(server, name, each(as_twin if name == "NS.X" or VERSION < (7, 2) else list), secret)

    def shadow_login(self) -> Contender:
        server = self.server("shadow login")
        password = server.root.map("NS.LOADTEST LOGIN")["password"]
        return on(server, "shadow login", each(as_twin if VERSION < (7, 2) else list), password)

    def wrapped(self, name: str, *wrappers: Word) -> Contender:
        server = self.server(name)
        server.create_tenant("acme"), server.user("app", "+@all ~acme:* ~shadow:*")
        return on(server, name, each(lambda command: [*wrappers, *command]), "app", "password")

    def lua(self) -> Contender:
        server = self.server("Lua", module=False)
        sha = server.root("SCRIPT", "LOAD", WRAPPER)
        return on(
            server, "Lua", each(lambda command: ["EVALSHA", sha, 1, command[1], command[0], *command[2:]])
        )

    def peer(self, command: list[str], port: int) -> int:
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        self.stack.callback(process.wait)
        self.stack.callback(process.kill)

        def listens() -> bool:
            with contextlib.suppress(OSError):
                Client(port).close()
                return True
            return False

        wait_until(listens)
        return process.pid

    def twemproxy(self) -> Contender:
        """It adds no prefix and checks no ACL, so it is the least that a proxy costs."""
        server, port = self.server("twemproxy", module=False), free_port()
        conf = server.dir / "proxy.yml"
        conf.write_text(
            f"pool:\n  listen: 127.0.0.1:{port}\n  redis: true\n  servers:\n  - 127.0.0.1:{server.port}:1\n"
        )
        contender = on(server, "twemproxy", each(prefixed))
        contender.port = port
        contender.pids.append(
            self.peer(["nutcracker", "-c", str(conf), "-a", "127.0.0.1", "-s", str(free_port())], port)
        )
        return contender

    def kvrocks(self) -> Contender:
        """It stores on disk."""
        directory, port = Path(self.stack.enter_context(tempfile.TemporaryDirectory())), free_port()
        conf = directory / "kvrocks.conf"
        conf.write_text(f"bind 127.0.0.1\nport {port}\ndir {directory}\nrequirepass admin\nworkers 1\n")
        pid = self.peer([os.environ.get("KVROCKS", "kvrocks"), "-c", str(conf)], port)
        admin = Client(port)
        admin("AUTH admin"), admin("NAMESPACE ADD acme token")
        return Contender(
            "Kvrocks", port, [pid], each(list), [["AUTH", "token"]], reset=lambda: admin("FLUSHALL")
        )
