"""One server process, on loopback, that ends with its handle.

REDIS_SERVER and REDIS_NS_LIBRARY name the binaries; REDIS_WRAPPER, such as valgrind, goes before them.
"""

import itertools
import os
import random
import re
import shlex
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Self, TypeVar

from .client import Client, Error

T = TypeVar("T")

ROOT = Path(__file__).resolve().parents[2]
SERVER = os.environ.get("REDIS_SERVER", "redis-server")
LIBRARY = os.environ.get("REDIS_NS_LIBRARY", str(ROOT / "target/release/libredis_ns.so"))
WRAPPER = shlex.split(os.environ.get("REDIS_WRAPPER", ""))
PATIENCE = 120 if WRAPPER else 20


def version_of(binary: str) -> tuple[int, ...]:
    banner = subprocess.check_output([binary, "--version"], text=True)
    return tuple(int(part) for part in re.findall(r"v=(\d+)\.(\d+)", banner)[0])


VERSION = version_of(SERVER)


def wait_until(condition: Callable[[], T], seconds: float = PATIENCE) -> T:
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still not true after {seconds} s"
        time.sleep(0.01)
    return result


def own_ports() -> Iterator[int]:
    """Each in turn. They lie below the range of outgoing connections, so that one is still free after a
    restart, and no two workers of pytest share any."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])
    ports = range(10_000 + worker, 32_000, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1")))
    return itertools.cycle(random.SystemRandom().sample(ports, len(ports)))


PORTS = own_ports()


def free_port() -> int:
    while True:
        port = next(PORTS)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
            return port


class StartError(Exception):
    """The server exited at start; the message is its log."""


class Server:
    # A connection of the default user, new at each start.
    root: Client

    def __init__(self, *config: str, module: bool = True, binary: str = SERVER, start: bool = True) -> None:
        """`config` holds lines of redis.conf."""
        self.binary = binary
        self.port = free_port()
        self.dir = Path(tempfile.mkdtemp(prefix="redis-ns-"))
        self.conf = self.dir / "redis.conf"
        self.process: subprocess.Popen[bytes] | None = None
        self.clients: list[Client] = []
        self.configure(*config, module=module)
        if start:
            try:
                self.start()
            except StartError:
                self.close()
                raise

    def configure(self, *config: str, module: bool = True) -> None:
        """Writes the config file anew, for the next start."""
        lines = [
            "bind 127.0.0.1",
            f"port {self.port}",
            f"dir {self.dir}",
            'save ""',
            "enable-debug-command local",
            "enable-module-command local",
            "repl-diskless-sync-delay 0",
            "propagation-error-behavior panic",
            *([f"loadmodule {LIBRARY}"] if module else []),
            *config,
        ]
        self.conf.write_text("\n".join(lines) + "\n")

    def start(self) -> None:
        with (self.dir / "log").open("ab") as log:
            command = [*WRAPPER, self.binary, str(self.conf)]
            process = self.process = subprocess.Popen(command, stdout=log, stderr=log, cwd=self.dir)

        def answers() -> bool:
            if process.poll() is not None:
                self.process = None
                raise StartError(self.log)
            try:
                self.root = self.connect()
                self.root("PING")
            except Error as error:
                return not str(error).startswith("LOADING")
            except OSError:
                return False
            return True

        wait_until(answers)

    def connect(self, *credentials: str) -> Client:
        client = Client(self.port)
        self.clients.append(client)
        if credentials:
            client("AUTH", *credentials)
        return client

    def user(self, name: str, rules: str = "+@all ~* &*") -> Client:
        """Makes an ACL user, and logs in as it."""
        self.root("ACL", "SETUSER", name, "reset", "on", ">password", *rules.split())
        return self.connect(name, "password")

    def load_c_module(self, source: Path, *arguments: str) -> None:
        library = str(self.dir / f"{source.stem}.so")
        flags = ["-O2", "-shared", "-fPIC", "-Wall", "-Wextra", "-Werror"]
        subprocess.run(["cc", *flags, "-o", library, source], check=True)
        self.root("MODULE", "LOAD", library, *arguments)

    def create_tenant(self, name: str, *options: str | int) -> str:
        """Registers a tenant, and returns its secret."""
        return str(self.root.map("NS.TENANT", "CREATE", name, *options)["app_secret"])

    def follow(self, primary: "Server") -> None:
        self.root("REPLICAOF", "127.0.0.1", primary.port)
        self.catch_up(primary)

    def catch_up(self, primary: "Server") -> None:
        def is_level() -> bool:
            ours, theirs = self.root.info("replication"), primary.root.info("replication")
            return (
                ours["master_link_status"] == "up"
                and ours["master_repl_offset"] == theirs["master_repl_offset"]
            )

        wait_until(is_level)

    @property
    def log(self) -> str:
        return (self.dir / "log").read_text(errors="replace")

    def stop(self, kill: bool = False) -> None:
        """Ends the process. Fails if it had died by itself, or if the module has panicked."""
        if self.process is None:
            return
        process, self.process = self.process, None
        died = process.poll() not in (None, 0)
        process.kill() if kill else process.terminate()
        try:
            process.wait(PATIENCE)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
        while self.clients:
            self.clients.pop().close()
        trouble = re.search(r"BUG REPORT|ns: internal error|^==\d+==ERROR", self.log, re.MULTILINE)
        assert not died and not trouble, self.log[trouble.start() :][:8000] if trouble else self.log[-8000:]

    def restart(self, kill: bool = False) -> None:
        self.stop(kill)
        self.start()

    def close(self) -> None:
        try:
            self.stop(kill=True)
        finally:
            shutil.rmtree(self.dir, ignore_errors=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
