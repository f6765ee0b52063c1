"""The per-request hooks of examples/, judged by what crosses the wire.

Each driver serves the tenants a and b over one pool, and checks its own replies. All that it stores or
publishes for a tenant is named `of-<tenant>` or has that value.
"""

import contextlib
import socket
import socketserver
import threading

import pytest
from programs import started

pytestmark = pytest.mark.needs("callers")

DRIVERS = ["hooks/redis_py.py", "hooks/ioredis.js", pytest.param("hooks.Spring", marks=pytest.mark.jvm)]
# What a library sends by itself when it connects.
HANDSHAKE = {"AUTH", "HELLO", "CLIENT", "INFO", "PING"}
COVERED = {"SET", "MGET", "SCAN", "BLPOP", "WATCH", "MULTI", "EXEC", "EVALSHA", "PUBLISH", "FLUSHDB"}
COVERED |= {"SUBSCRIBE", "PSUBSCRIBE", "UNSUBSCRIBE"}


class Tap(socketserver.StreamRequestHandler):
    """Passes one connection on to the server, and notes its commands."""

    def handle(self):
        with socket.create_connection(("127.0.0.1", self.server.target)) as upstream:
            threading.Thread(target=self.pass_replies, args=[upstream], daemon=True).start()
            with contextlib.suppress(OSError):
                while raw := self.rfile.readline():
                    command = []
                    for _ in range(int(raw[1:])):
                        length = self.rfile.readline()
                        word = self.rfile.read(int(length[1:]) + 2)
                        command.append(word[:-2].decode(errors="replace"))
                        raw += length + word
                    self.server.commands.append(command)
                    upstream.sendall(raw)

    def pass_replies(self, upstream):
        with contextlib.suppress(OSError):
            while replies := upstream.recv(65536):
                self.request.sendall(replies)
            self.request.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def tap(server, stack):
    tap = stack.enter_context(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tap))
    tap.target, tap.commands, tap.daemon_threads = server.port, [], True
    threading.Thread(target=tap.serve_forever, daemon=True).start()
    stack.callback(tap.shutdown)
    return tap


@pytest.mark.parametrize("run", [[], ["rehearsal"]], ids=["production", "load test"])
@pytest.mark.parametrize("driver", DRIVERS)
def test_no_command_escapes_the_hook(server, root, tap, driver, run):
    server.create_tenant("a", "LOGIN", "no"), server.create_tenant("b", "LOGIN", "no")
    # This user may touch every key, so that the hook alone keeps it from the bare keyspace.
    root("ACL SETUSER web on >password +@all ~* &*")
    root("SET of-nobody kept")
    prefix = root.map("NS.LOADTEST", "START", *run)["prefix"] if run else ""
    url = f"redis://web:password@127.0.0.1:{tap.server_address[1]}"
    with started(driver, url, str(server.port), *run) as process:
        print(process.communicate(timeout=120)[0])
    assert process.returncode == 0

    wrapper = ["NS.SHADOW", "RUN", *run, "NS.AS"] if run else ["NS.AS"]
    seen = {"a": set(), "b": set()}
    for command in tap.commands:
        if command[0].upper() in HANDSHAKE:
            continue
        assert command[: len(wrapper)] == wrapper, command
        tenant, name, *arguments = command[len(wrapper) :]
        assert {word for word in arguments if word.startswith("of-")} <= {f"of-{tenant}"}, command
        seen[tenant].add(name.upper())
    assert COVERED - seen["a"] == COVERED - seen["b"] == set()
    assert set(root("KEYS *")) == {"of-nobody", f"{prefix}a:done", f"{prefix}b:done"}
