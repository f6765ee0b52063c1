"""One redis-py pool for many tenants. Copy this file.

    pool = redis.ConnectionPool(connection_class=TenantConnection, host=..., username=..., password=...)
    for_tenant(pool, "acme").incr("visits")

The hook sits where commands become bytes, so pipelines, transactions, scripts, locks and subscriptions all
pass it. Leave client-side caching off: the pool's one cache would be shared by all tenants.
"""

from collections.abc import Iterable, Sequence
from typing import Any, cast

import redis

# The server takes no wrapper before the login.
LOGIN = {"AUTH", "HELLO"}
# What redis-py sends by itself on a connection that nobody has borrowed yet. None of it names a key.
UPKEEP = {"CLIENT", "PING", "SELECT"}


class NoTenantError(redis.RedisError):
    def __init__(self) -> None:
        super().__init__("this request has no tenant; get its client from for_tenant(pool, tenant)")


class TenantConnection(redis.Connection):
    """Sends each command inside the wrapper of whoever has borrowed it. For TLS, extend SSLConnection."""

    wrapper: Sequence[str] = ()

    def wrap(self, command: Sequence[Any]) -> Sequence[Any]:
        # redis-py takes "SCRIPT LOAD" and the like as one argument.
        words = self.encoder.decode(command[0], force=True).split()  # type: ignore[no-untyped-call]
        name = words[0].upper()
        if name in LOGIN or (name in UPKEEP and not self.wrapper):
            return command
        if not self.wrapper:
            raise NoTenantError
        return [*self.wrapper, *words, *command[1:]]

    def send_command(self, *command: Any, **options: Any) -> None:
        super().send_command(*self.wrap(command), **options)  # type: ignore[no-untyped-call]

    def pack_command(self, *command: Any) -> Any:
        return super().pack_command(*self.wrap(command))  # type: ignore[no-untyped-call]

    def pack_commands(self, commands: Iterable[Sequence[Any]]) -> Any:
        return super().pack_commands(map(self.wrap, commands))  # type: ignore[no-untyped-call]


class Borrower:
    """Stands in for the pool, and marks a connection as the tenant's for as long as it is out."""

    def __init__(self, pool: redis.ConnectionPool, wrapper: Sequence[str]) -> None:
        self.pool, self.wrapper = pool, wrapper

    def get_connection(self) -> TenantConnection:
        connection = self.pool.get_connection()
        if not isinstance(connection, TenantConnection):
            self.pool.release(connection)
            raise TypeError("make the pool with connection_class=TenantConnection, and without a cache")
        connection.wrapper = self.wrapper
        return connection

    def release(self, connection: TenantConnection) -> None:
        connection.wrapper = ()
        self.pool.release(connection)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.pool, name)


def for_tenant(pool: redis.ConnectionPool, tenant: str | None, run: str | None = None) -> redis.Redis:
    """An ordinary client, for one request. With `run`, its commands go into that load-test run."""
    if not tenant:
        raise NoTenantError
    wrapper = [*([] if run is None else ["NS.SHADOW", "RUN", run]), "NS.AS", tenant]
    return redis.Redis(connection_pool=cast(redis.ConnectionPool, Borrower(pool, wrapper)))
