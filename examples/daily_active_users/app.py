"""Daily active users for a SaaS: one pool, and the tenant of each request added by a hook.

Usage: app.py PORT
"""

import sys
from typing import Any

import redis

TODAY = "dau:2027-01-02"


class TenantRedis(redis.Redis):
    """Sends every command as `NS.AS <tenant> <command>`. Cheap enough to make for each request."""

    def __init__(self, pool: redis.ConnectionPool, tenant: str) -> None:
        super().__init__(connection_pool=pool)
        self.tenant = tenant

    def execute_command(self, *args: Any, **options: Any) -> Any:
        # redis-py takes "SCRIPT LOAD" and the like as one argument.
        name, rest = args[0], args[1:]
        reply = super().execute_command("NS.AS", self.tenant, *name.split(), *rest)  # type: ignore[no-untyped-call]
        convert = self.response_callbacks.get(name)  # type: ignore[no-untyped-call]
        options.pop("keys", None)
        return convert(reply, **options) if convert else reply


def main(port: int) -> None:
    admin = redis.Redis(host="127.0.0.1", port=port)
    for tenant in "acme", "globex":
        admin.execute_command("NS.TENANT", "CREATE", tenant, "LOGIN", "no")  # type: ignore[no-untyped-call]
    # The server has `ns.prefix-format t:%s:`, and this user may touch nothing outside `t:`.
    admin.acl_setuser(
        "web", enabled=True, passwords=["+web-password"], commands=["+@all", "-@admin"], keys=["t:*"]
    )
    pool = redis.ConnectionPool(host="127.0.0.1", port=port, username="web", password="web-password")

    for tenant, user_id in [("acme", 1), ("acme", 7), ("acme", 7), ("globex", 1)]:
        TenantRedis(pool, tenant).setbit(TODAY, user_id, 1)
    for tenant in "acme", "globex":
        client = TenantRedis(pool, tenant)
        print(f"{tenant}: {client.bitcount(TODAY)} active, user 7: {client.getbit(TODAY, 7)}")

    try:
        redis.Redis(connection_pool=pool).setbit(TODAY, 9, 1)
    except redis.exceptions.NoPermissionError:
        print("without the wrapper: NOPERM")


if __name__ == "__main__":
    main(int(sys.argv[1]))
