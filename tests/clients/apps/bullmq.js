// Usage: node bullmq.js URL TENANT
import assert from "node:assert/strict";
import { Queue, QueueEvents, Worker } from "bullmq";
import { Redis } from "ioredis";

const [url, tenant] = process.argv.slice(2);
const options = () => ({ connection: new Redis(url, { maxRetriesPerRequest: null }) });
const [queue, events] = [new Queue("work", options()), new QueueEvents("work", options())];
await events.waitUntilReady();

// Each job fails once, so that delays and retries run too.
const work = async (job) => {
  if (job.attemptsMade === 0) throw new Error("first attempt");
  return `${tenant} did ${job.data.owner}'s ${job.data.number}`;
};
new Worker("work", work, { ...options(), concurrency: 4 });

const opts = { attempts: 2, backoff: 20 };
const jobs = await queue.addBulk(
  Array.from({ length: 50 }, (_, number) => ({ name: "job", data: { owner: tenant, number }, opts })),
);
events.setMaxListeners(0);
queue.setMaxListeners(0);
const results = await Promise.all(jobs.map((job) => job.waitUntilFinished(events, 30000)));
assert.deepEqual(
  results,
  jobs.map((_, number) => `${tenant} did ${tenant}'s ${number}`),
);
assert.equal(await queue.getCompletedCount(), 50);

await options().connection.set("done", tenant);
process.exit(0);
