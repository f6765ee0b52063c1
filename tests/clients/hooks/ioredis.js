// Usage: node ioredis.js URL PORT [RUN]. PORT is the server's own, for an operator.
import assert from "node:assert/strict";
import { once } from "node:events";
import { Redis } from "ioredis";
import { Tenants } from "../../../examples/daily_active_users/hook.js";

const [url, operatorPort, run] = process.argv.slice(2);
const { hostname: host, port, username, password } = new URL(url);
const operator = new Redis({ host, port: operatorPort });
const tenants = new Tenants({ host, port, username, password, enableAutoPipelining: true });
const forBoth = (work) =>
  Promise.all(["a", "b"].map((tenant) => work(tenants.client(tenant, run), `of-${tenant}`)));
const replies = async (batch) => (await batch.exec()).map(([error, reply]) => error?.message ?? reply);

await forBoth(async (client, mine) => {
  assert.equal(await client.set("k", mine), "OK");
  assert.deepEqual(await replies(client.pipeline().set("l", Buffer.from(mine)).mget("k", "l")), [
    "OK",
    [mine, mine],
  ]);
  assert.deepEqual(await replies(client.multi().hset("h", { é: mine }).hgetall("h")), [1, { é: mine }]);

  client.defineCommand("read", { numberOfKeys: 1, lua: "return {KEYS[1], redis.call('GET', 'k')}" });
  assert.deepEqual(await client.read("k"), ["k", mine]);
  await operator.script("FLUSH");
  assert.deepEqual(await client.read("k"), ["k", mine]);
  assert.deepEqual(await replies(client.pipeline().read("l")), [["l", mine]]);

  const own = client.duplicate().duplicate();
  await own.watch("k");
  await own.multi({ pipeline: false });
  await own.rpush("q", mine);
  assert.deepEqual(await own.exec(), [[null, 1]]);
  assert.deepEqual(await own.blpop("q", 1), ["q", mine]);

  await assert.rejects(client.subscribe("news"), /connection of its own/);
  await assert.rejects(client.multi({ pipeline: false }), /connection of its own/);
  const [before, refused, after] = await replies(client.pipeline().get("k").watch("k").get("l"));
  assert.deepEqual([before, after], [mine, mine]);
  assert.match(refused, /connection of its own/);

  assert.deepEqual(new Set((await client.scanStream().toArray()).flat()), new Set(["k", "l", "h"]));
  await client.flushdb();
  await client.set("done", mine);
});

// A command that was under way when its connection broke is sent again, in one wrapper.
const popped = forBoth((client) => client.blpop("late", 30));
while (!(await operator.info("clients")).includes("blocked_clients:1"));
await operator.client("KILL", "USER", username);
await forBoth((client, mine) => client.duplicate().rpush("late", mine));
assert.deepEqual(await popped, [
  ["late", "of-a"],
  ["late", "of-b"],
]);

const listeners = await forBoth(async (client) => {
  const listener = client.duplicate();
  assert.deepEqual([await listener.subscribe("news"), await listener.psubscribe("n*")], [1, 2]);
  return listener;
});
for (const reconnected of [false, true]) {
  if (reconnected) {
    const ready = listeners.map((listener) => once(listener, "ready"));
    await operator.client("KILL", "USER", username);
    await Promise.all(ready);
    await Promise.all(listeners.map((listener) => listener.ping()));
  }
  const heard = listeners.flatMap((listener) => [once(listener, "message"), once(listener, "pmessage")]);
  assert.deepEqual(await forBoth((client, mine) => client.publish("news", mine)), [2, 2]);
  assert.deepEqual((await Promise.all(heard)).map(String), [
    "news,of-a",
    "n*,news,of-a",
    "news,of-b",
    "n*,news,of-b",
  ]);
}
for (const listener of listeners) assert.equal(await listener.unsubscribe("news"), 1);

for (const nobody of [undefined, null, "", ["a", "b"]])
  assert.throws(() => tenants.client(nobody), /no tenant/);
// An emitter's `this` is the way to the connection behind the hook.
const bare = await new Promise((resolve) => {
  tenants.client("a").on("ready", function () {
    resolve(this);
  });
  operator.client("KILL", "USER", username);
});
await assert.rejects(bare.get("of-nobody"), /no tenant/);
assert.match((await replies(bare.pipeline().get("of-nobody")))[0], /no tenant/);
process.exit(0);
