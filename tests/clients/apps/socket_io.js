// Usage: node socket_io.js URL TENANT. Two socket.io servers that share their rooms through the Redis adapter.
import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { createAdapter } from "@socket.io/redis-adapter";
import { Redis } from "ioredis";
import { Server } from "socket.io";
import { io } from "socket.io-client";
import { meet, until } from "./together.js";

const [url, tenant] = process.argv.slice(2);

async function serve() {
  const http = createServer().listen(0, "127.0.0.1");
  await once(http, "listening");
  const subscriber = new Redis(url);
  const server = new Server(http, { adapter: createAdapter(new Redis(url), subscriber) });
  server.on("connection", (socket) => socket.join("lobby"));
  await subscriber.ping();
  return [server, `http://127.0.0.1:${http.address().port}`];
}

const [[near, address], [far]] = await Promise.all([serve(), serve()]);
const browser = io(address, { transports: ["websocket"] });
const heard = [];
browser.on("chat", (text) => heard.push(text));
browser.on("who", (answer) => answer(tenant));
await until(() => near.of("/").adapter.rooms.has("lobby"));
await meet();

far.to("lobby").emit("chat", tenant);
// These count the servers with PUBSUB NUMSUB, and wait for an answer from each.
assert.equal((await far.in("lobby").fetchSockets()).length, 1);
assert.deepEqual(await far.timeout(30000).emitWithAck("who"), [tenant]);
await meet();

far.to("lobby").emit("chat", "end");
await until(() => heard.includes("end"));
assert.deepEqual(heard, [tenant, "end"]);
await new Redis(url).set("done", tenant);
process.exit(0);
