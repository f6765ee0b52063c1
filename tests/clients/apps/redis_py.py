"""Usage: redis_py.py URL TENANT [cluster]. Exits with an error if anything is not its own."""

import sys

import redis

url, tenant, *cluster = sys.argv[1:]
client = (redis.RedisCluster if cluster else redis.Redis).from_url(url, decode_responses=True)

for number in range(100):
    with client.lock("{job}:lock", timeout=10, blocking_timeout=10):
        client.rpush("{job}:queue", f"{tenant}:{number}")
    client.set(f"item:{number}", tenant)
assert [tuple(client.blpop(["{job}:none", "{job}:queue"], 1)) for _ in range(100)] == [
    ("{job}:queue", f"{tenant}:{number}") for number in range(100)
]

with client.pipeline(transaction=True) as pipe:
    pipe.watch("{job}:count")
    pipe.multi()
    assert pipe.incr("{job}:count").get("{job}:count").execute() == [1, "1"]
assert client.register_script("for i = 1, 2 do redis.call('INCR', KEYS[1]) end return KEYS[1]")(["n"]) == "n"
assert {client.get(key) for key in client.scan_iter("item:*")} == {tenant}
assert len(set(client.scan_iter("item:*"))) == 100

listener = client.pubsub()
listener.ssubscribe("news")
receive = listener.get_sharded_message if cluster else listener.get_message
while not receive(timeout=1):
    pass
assert client.spublish("news", tenant) == 1
while not (message := receive(timeout=1)):
    pass
assert (message["channel"], message["data"]) == ("news", tenant)

if cluster:
    assert client.dbsize(target_nodes="primaries") == 102
    assert len(client.keys("item:*", target_nodes="primaries")) == 100
client.flushall()
assert not list(client.scan_iter())
client.set("done", tenant)
