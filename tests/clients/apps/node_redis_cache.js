// Usage: node node_redis_cache.js URL TENANT
import assert from "node:assert/strict";
import { createClient } from "redis";
import { meet, until } from "./together.js";

const [url, tenant] = process.argv.slice(2);
const reader = await createClient({ url, RESP: 3, clientSideCache: {} }).connect();
const writer = await createClient({ url }).connect();

for (const change of [
  () => writer.set("k", `${tenant} again`),
  () => writer.eval("redis.call('APPEND', 'k', '!')"),
  () => writer.pExpire("k", 1),
  () => writer.flushDb(),
]) {
  await writer.set("k", tenant);
  await until(async () => (await reader.get("k")) === tenant);
  await meet();
  const hits = reader.clientSideCache.stats().hitCount;
  assert.equal(await reader.get("k"), tenant);
  assert.equal(reader.clientSideCache.stats().hitCount, hits + 1);
  await meet();
  await change();
  await until(async () => (await reader.get("k")) !== tenant);
  assert.equal(await reader.get("k"), await writer.get("k"));
}
await writer.set("done", tenant);
process.exit(0);
