// Usage: node ioredis.js URL TENANT [cluster]
import assert from "node:assert/strict";
import { Cluster, Redis } from "ioredis";

const [url, tenant, cluster] = process.argv.slice(2);
const { hostname: host, port, username, password } = new URL(url);
const connect = () =>
  cluster
    ? new Cluster([{ host, port }], { redisOptions: { username, password }, shardedSubscribers: true })
    : new Redis(url);
const [client, waiter, listener] = [connect(), connect(), connect()];

const popped = waiter.blpop("{job}:none", "{job}:queue", 10);
await Promise.all(Array.from({ length: 100 }, (_, number) => client.set(`item:${number}`, tenant)));
await client.rpush("{job}:queue", tenant);
assert.deepEqual(await popped, ["{job}:queue", tenant]);
assert.deepEqual(await client.multi().incr("{job}:n").get("{job}:n").exec(), [
  [null, 1],
  [null, "1"],
]);

client.defineCommand("twice", {
  numberOfKeys: 1,
  lua: "for i = 1, 2 do redis.call('INCR', KEYS[1]) end return KEYS[1]",
});
assert.deepEqual([await client.twice("n"), await client.twice("n"), await client.get("n")], ["n", "n", "4"]);

const nodes = cluster ? client.nodes("master") : [client];
const keys = (await Promise.all(nodes.map((node) => node.scanStream({ match: "item:*" }).toArray()))).flat(2);
assert.equal(new Set(keys).size, 100);
assert.equal(await client.get(keys[0]), tenant);

const heard = new Promise((resolve) => listener.on("smessage", (_, message) => resolve(message)));
await listener.ssubscribe("news");
await client.spublish("news", tenant);
assert.equal(await heard, tenant);

await client.set("done", tenant);
process.exit(0);
