"""Usage: redis_py_cache.py URL TENANT"""

import sys

from redis import Redis
from redis.cache import CacheConfig
from together import meet

from harness import wait_until

url, tenant = sys.argv[1:]
reader = Redis.from_url(url, protocol=3, cache_config=CacheConfig(), decode_responses=True)
writer = Redis.from_url(url, decode_responses=True)

for change in (
    lambda: writer.set("k", f"{tenant} again"),
    lambda: writer.eval("redis.call('APPEND', 'k', '!')", 0),
    lambda: writer.pexpire("k", 1),
    writer.flushdb,
):
    writer.set("k", tenant)
    wait_until(lambda: reader.get("k") == tenant)
    meet()
    assert reader.get("k") == tenant and reader.get_cache().size == 1
    meet()
    change()
    wait_until(lambda: reader.get("k") != tenant)
    assert reader.get("k") == writer.get("k")
writer.set("done", tenant)
