// Usage: node node_redis.js URL TENANT [cluster]
import assert from "node:assert/strict";
import { createClient, createCluster } from "redis";
import { until } from "./together.js";

const [url, tenant, cluster] = process.argv.slice(2);
const { username, password } = new URL(url);
const connect = () =>
  (cluster
    ? createCluster({ rootNodes: [{ url }], defaults: { username, password } })
    : createClient({ url })
  ).connect();
const [client, waiter, listener] = await Promise.all([connect(), connect(), connect()]);

const popped = waiter.blPop(["{job}:none", "{job}:queue"], 10);
await Promise.all(Array.from({ length: 100 }, (_, number) => client.set(`item:${number}`, tenant)));
await client.rPush("{job}:queue", tenant);
assert.deepEqual({ ...(await popped) }, { key: "{job}:queue", element: tenant });
assert.deepEqual(await client.multi().incr("{job}:n").get("{job}:n").exec(), [1, "1"]);
assert.equal(
  await client.eval("for i = 1, 2 do redis.call('INCR', KEYS[1]) end return KEYS[1]", { keys: ["n"] }),
  "n",
);

const nodes = cluster ? await Promise.all(client.masters.map((node) => client.nodeClient(node))) : [client];
const keys = new Set();
for (const node of nodes) {
  for await (const page of node.scanIterator({ MATCH: "item:*" })) for (const key of page) keys.add(key);
}
assert.equal(keys.size, 100);
assert.equal(await client.get([...keys][0]), tenant);

const heard = [];
await listener.sSubscribe("news", (message) => heard.push(message));
await client.sPublish("news", tenant);
await until(() => heard.length);
assert.deepEqual(heard, [tenant]);

await client.set("done", tenant);
process.exit(0);
