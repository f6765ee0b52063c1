"""PUBLISH, beside a stock server whose clients add the prefix themselves."""

import contextlib
import functools
import resource
import selectors
import threading
from collections.abc import Iterator

from contenders import each, on
from driver import Command, Contender, Result, interleaved, print_table, run
from harness import HAS, Client, Server
from harness.client import Word
from harness.frames import heard

MESSAGE = "x" * 64
# How each contender but the stock server is addressed: whether as the tenant, and what goes before a command.
WAYS: dict[str, tuple[bool, list[Word]]] = {
    "plain": (True, []),
    "NS.PUBLISH": (True, []),
    "NS.AS": (False, ["NS.AS", "acme"]),
    "NS.SHADOW": (False, ["NS.SHADOW"]),
}


@contextlib.contextmanager
def draining(clients: list[Client]) -> Iterator[None]:
    """Reads and drops what the subscribers get."""
    done = threading.Event()

    def drain() -> None:
        buffer = bytearray(1 << 20)
        with selectors.DefaultSelector() as selector:
            for client in clients:
                selector.register(client.socket, selectors.EVENT_READ, client)
            while not done.is_set():
                for key, _ in selector.select(0.05):
                    key.data.socket.recv_into(buffer)

    thread = threading.Thread(target=drain)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def start(stack: contextlib.ExitStack, module: bool) -> Server:
    return stack.enter_context(Server("client-output-buffer-limit pubsub 0 0 0", module=module))


def measure(
    contenders: list[Contender], listeners: list[Client], rounds: int, pipeline: int = 32
) -> dict[str, Result]:
    unit: list[Command] = [["PUBLISH", "news", MESSAGE]]
    runs = {
        c.name: functools.partial(run, c, [unit], keys=1, seconds=0.1, pipeline=pipeline) for c in contenders
    }
    with draining(listeners):
        return interleaved(runs, rounds)


def listener(server: Server, command: Command, *credentials: str) -> Client:
    client = server.connect(*credentials)
    heard(client, command)
    return client


def on_stock(server: Server) -> Contender:
    server.user("app", "+@all &acme:*")
    return on(server, "stock", each(lambda command: [command[0], "acme:news", command[2]]), "app", "password")


def fan_out(subscribers: int, rounds: int) -> list[list[str]]:
    with contextlib.ExitStack() as stack:
        stock, ours = start(stack, module=False), start(stack, module=True)
        secret = ours.create_tenant("acme")
        contenders = [on_stock(stock)]
        for name, (as_tenant, wrappers) in WAYS.items():
            words = [*wrappers, name if name == "NS.PUBLISH" else "PUBLISH", "news", MESSAGE]
            translate = each(functools.partial(lambda sent, _: sent, words))
            contenders.append(on(ours, name, translate, *(["acme", secret] if as_tenant else [])))
        listeners = []
        for _ in range(subscribers):
            listeners.append(listener(stock, ["SUBSCRIBE", "acme:news"]))
            listeners.append(listener(ours, ["SUBSCRIBE", "news"], "acme", secret))
            listeners.append(listener(ours, ["NS.SHADOW", "SUBSCRIBE", "news"]))
        rows = []
        for pipeline in 1, 32:
            results = measure(contenders, listeners, rounds, pipeline)
            cost = results["stock"].cpu_us
            shares = (f"{cost / results[name].cpu_us:.2f}" for name in WAYS)
            rows.append([f"{subscribers:,}", str(pipeline), f"{cost:.2f}", *shares])
        return rows


def many_patterns(tenants: int, rounds: int) -> list[str]:
    """Each tenant holds ten patterns, of which one matches."""
    patterns = ["n*", *(f"room{number}.*" for number in range(9))]
    with contextlib.ExitStack() as stack:
        stock, ours = start(stack, module=False), start(stack, module=True)
        listeners = []
        for name in [*(f"t{number}" for number in range(tenants - 1)), "acme"]:
            secret = ours.create_tenant(name)
            listeners.append(listener(stock, ["PSUBSCRIBE", *(f"{name}:{pattern}" for pattern in patterns)]))
            listeners.append(listener(ours, ["PSUBSCRIBE", *patterns], name, secret))
        results = measure([on_stock(stock), on(ours, "plain", each(list), "acme", secret)], listeners, rounds)
    theirs, own = results["stock"].cpu_us, results["plain"].cpu_us
    return [f"{tenants:,}", f"{theirs:.2f}", f"{own:.2f}", f"{theirs / own:.0f}"]


def run_all(full: bool) -> None:
    if not HAS.callers:
        return
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    rounds = 15 if full else 5
    print_table(
        [
            "PUBLISH: subscribers",
            "pipeline",
            "stock, µs of CPU",
            *(f"{name}, share of stock" for name in WAYS),
        ],
        [row for subscribers in (1, 10, 1000) for row in fan_out(subscribers, rounds)],
    )
    print_table(
        ["PUBLISH: tenants with ten patterns each", "stock, µs of CPU", "plain, µs of CPU", "times as fast"],
        [many_patterns(1000, rounds)],
    )
