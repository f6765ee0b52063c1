"""A cluster on loopback, and the least client that can use one."""

import contextlib
import time
from pathlib import Path
from typing import Any, Self

from .client import Client, Error, Word
from .server import SERVER, Server, free_port, wait_until

SLOTS = 16384
CLI = str(beside if (beside := Path(SERVER).with_name("redis-cli")).exists() else "redis-cli")


class Cluster:
    def __init__(self, *config: str, shards: int = 3, replicas: bool = False, module: bool = True) -> None:
        self.config = ["cluster-enabled yes", "cluster-node-timeout 2000", *config]
        self.module = module
        self.nodes: list[Server] = []
        self.stack = contextlib.ExitStack()
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.close)
            self.primaries = [self.start_node() for _ in range(shards)]
            self.replicas = [self.start_node() for _ in range(shards * replicas)]
            for number, node in enumerate(self.primaries):
                node.root(
                    "CLUSTER", "ADDSLOTSRANGE", SLOTS * number // shards, SLOTS * (number + 1) // shards - 1
                )
                node.root("CLUSTER", "SET-CONFIG-EPOCH", number + 1)
            self.meet()
            for replica, primary in zip(self.replicas, self.primaries, strict=False):
                replica.root("CLUSTER", "REPLICATE", primary.root("CLUSTER MYID"))
            for replica, primary in zip(self.replicas, self.primaries, strict=False):
                replica.catch_up(primary)
            wait_until(
                lambda: all(n.root("CLUSTER NODES").count("slave") == len(self.replicas) for n in self.nodes)
            )
            on_failure.pop_all()

    def start_node(self, *config: str) -> Server:
        node = Server(*self.config, f"cluster-port {free_port()}", *config, module=self.module)
        self.nodes.append(self.stack.enter_context(node))
        return node

    def meet(self) -> None:
        for number, node in enumerate(self.nodes):
            for other in self.nodes[:number]:
                node.root(
                    "CLUSTER", "MEET", "127.0.0.1", other.port, other.root("CONFIG GET cluster-port")[1]
                )
        self.wait_until_up()

    def wait_until_up(self) -> None:
        def is_up(node: Server) -> bool:
            nodes = node.root("CLUSTER NODES")
            knows_all = nodes.count("\n") == len(self.nodes) and "handshake" not in nodes
            return knows_all and "cluster_state:ok" in node.root("CLUSTER INFO")

        wait_until(lambda: all(is_up(node) for node in self.nodes if node.process))

    def connect(self, *credentials: str) -> "ClusterClient":
        return ClusterClient([node.port for node in self.nodes], credentials)

    def close(self) -> None:
        self.stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class ClusterClient:
    """Follows redirects and retries what was not run. A lost connection is the caller's to handle."""

    def __init__(self, ports: list[int], credentials: tuple[str, ...]) -> None:
        self.ports, self.credentials, self.port = ports, credentials, ports[0]
        self.connections: dict[int, Client] = {}

    def node(self, port: int) -> Client:
        if port not in self.connections:
            client = Client(port, timeout=30)
            if self.credentials:
                client("AUTH", *self.credentials)
            self.connections[port] = client
        return self.connections[port]

    def __call__(self, *command: Word) -> Any:
        port, asking, deadline = self.port, False, time.monotonic() + 30
        while True:
            try:
                self.last = self.node(port)
                if asking:
                    self.last("ASKING")
                return self.last(*command)
            except OSError:
                self.connections.pop(port, None)
                self.port = self.ports[(self.ports.index(port) + 1) % len(self.ports)]
                raise
            except Error as error:
                code, *rest = str(error).split()
                if code not in ("MOVED", "ASK", "TRYAGAIN", "CLUSTERDOWN") or time.monotonic() > deadline:
                    raise
                asking = code == "ASK"
                if code in ("MOVED", "ASK"):
                    port = int(rest[1].rsplit(":", 1)[1])
                    self.port = self.port if asking else port
                else:
                    port = self.port
                    time.sleep(0.005)

    def map(self, *command: Word) -> dict[str, Any]:
        reply = self(*command)
        return dict(zip(reply[::2], reply[1::2], strict=True))
