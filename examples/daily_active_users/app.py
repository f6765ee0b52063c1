"""Daily active users for a SaaS: one pool, and the tenant of each request added by hook.py.

Usage: app.py PORT
"""

import sys

import redis
from hook import NoTenantError, TenantConnection, for_tenant

TODAY = "dau:2027-01-02"


def main(port: int) -> None:
    pool = redis.ConnectionPool(
        connection_class=TenantConnection, host="127.0.0.1", port=port, username="web", password="password"
    )
    for tenant, user_id in [("acme", 1), ("acme", 7), ("acme", 7), ("globex", 1)]:
        with for_tenant(pool, tenant).pipeline() as pipeline:
            pipeline.setbit(TODAY, user_id, 1)
            pipeline.expire(TODAY, 86400)
            pipeline.execute()
    for tenant in "acme", "globex":
        client = for_tenant(pool, tenant)
        print(f"{tenant}: {client.bitcount(TODAY)} active, user 7: {client.getbit(TODAY, 7)}")

    try:
        for_tenant(pool, None).setbit(TODAY, 9, 1)
    except NoTenantError:
        print("without a tenant: refused")


if __name__ == "__main__":
    main(int(sys.argv[1]))
