// Usage: node bull.js URL TENANT
import assert from "node:assert/strict";
import Queue from "bull";
import { meet, until } from "./together.js";

const [url, tenant] = process.argv.slice(2);
const [producer, worker] = [new Queue("work", url), new Queue("work", url)];
const completed = [];
// Bull's scripts publish these events, on channels that they get as keys.
producer.on("global:completed", (_, result) => completed.push(JSON.parse(result)));
producer.setMaxListeners(0);

// Each job fails once, so that delays and retries run too.
worker.process(4, async (job) => {
  if (job.attemptsMade === 0) throw new Error("first attempt");
  return `${tenant} did ${job.data.owner}'s ${job.data.number}`;
});
await until(async () => (await producer.client.pubsub("NUMSUB", "bull:work:completed"))[1] > 0);
await meet();

const numbers = [...Array(20).keys()];
const jobs = await producer.addBulk(
  numbers.map((number) => ({ data: { owner: tenant, number }, opts: { attempts: 2, backoff: 20 } })),
);
const expected = numbers.map((number) => `${tenant} did ${tenant}'s ${number}`);
assert.deepEqual(await Promise.all(jobs.map((job) => job.finished())), expected);
await until(() => completed.length >= expected.length);
await meet();

assert.deepEqual(completed.toSorted(), expected.toSorted());
assert.equal((await producer.getWorkers()).length, 1);
await producer.client.set("done", tenant);
process.exit(0);
