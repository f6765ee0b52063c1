"""Clients that take plain commands, and send them through one of the module's interfaces."""

from .client import Client, Word
from .features import HAS
from .server import Server

WAYS = ["plain", "ns", "as", "shadow"]


def use_ns_commands(client: Client, server: Server) -> Client:
    """Makes the client send NS.X wherever the server has it."""
    names = {name[3:] for name in server.root("COMMAND LIST FILTERBY PATTERN ns.*")} - {"help"}

    def hook(command: list[Word]) -> list[Word]:
        return [f"NS.{command[0]!s}", *command[1:]] if str(command[0]).lower() in names else command

    client.hook = hook
    return client


def log_in(server: Server, *credentials: str) -> Client:
    """A confined login, whose commands are plain where the server can rewrite those."""
    client = server.connect(*credentials)
    return client if HAS.callers else use_ns_commands(client, server)


def tenant(server: Server, name: str, *options: str | int) -> Client:
    return log_in(server, name, server.create_tenant(name, *options))


def shadow_login(server: Server, *of_tenant: str) -> Client:
    login = server.root.map("NS.LOADTEST", "LOGIN", *of_tenant)
    return log_in(server, login["username"], login["password"])


class Way:
    """plain: a registered tenant. ns: an ACL user with NS.X. as, shadow: a backend with wrappers."""

    def __init__(self, server: Server, name: str) -> None:
        self.server, self.name = server, name
        self.secrets: dict[str, str] = {}

    def prefix(self, tenant: str) -> str:
        return f"shadow:{tenant}:" if self.name == "shadow" else f"{tenant}:"

    def connect(self, tenant: str) -> Client:
        if tenant not in self.secrets and self.name == "ns":
            self.server.user(tenant, f"+@all ~{tenant}:* &{tenant}:*").close()
            self.secrets[tenant] = "password"
        elif tenant not in self.secrets:
            self.secrets[tenant] = self.server.create_tenant(tenant)
            self.server.root("ACL SETUSER backend on >password +@all ~* &*")
        if self.name in ("plain", "ns"):
            client = self.server.connect(tenant, self.secrets[tenant])
            return use_ns_commands(client, self.server) if self.name == "ns" else client
        client = self.server.connect("backend", "password")
        wrappers: list[Word] = ["NS.SHADOW"] if self.name == "shadow" else []
        client.hook = lambda command: [*wrappers, "NS.AS", tenant, *command]
        return client


def run_login(server: Server, name: str, *options: str | int) -> Client:
    login = server.root.map("NS.LOADTEST", "START", name, *options)
    return log_in(server, login["username"], login["password"])
