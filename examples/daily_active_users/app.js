// Daily active users for a SaaS: one connection, and the tenant of each request added by a hook.
// Usage: node app.js PORT
import { Redis } from "ioredis";

// Sends every method call as `NS.AS <tenant> <command>`. Replies come as the server gives them.
const forTenant = (redis, tenant) =>
  new Proxy({}, { get: (_, command) => (...args) => redis.call("NS.AS", tenant, command, ...args) });

const server = { host: "127.0.0.1", port: Number(process.argv[2]) };
const admin = new Redis(server);
for (const tenant of ["acme", "globex"]) await admin.call("NS.TENANT", "CREATE", tenant, "LOGIN", "no");
// The server has `ns.prefix-format t:%s:`, and this user may touch nothing outside `t:`.
await admin.acl("SETUSER", "web", "on", ">web-password", "+@all", "-@admin", "~t:*");
const shared = new Redis({ ...server, username: "web", password: "web-password" });

for (const [tenant, userId] of [["acme", 1], ["acme", 7], ["acme", 7], ["globex", 1]]) {
  await forTenant(shared, tenant).setbit("dau:2027-01-02", userId, 1);
}
for (const tenant of ["acme", "globex"]) {
  const client = forTenant(shared, tenant);
  console.log(`${tenant}: ${await client.bitcount("dau:2027-01-02")} active, user 7: ${await client.getbit("dau:2027-01-02", 7)}`);
}

await shared.setbit("dau:2027-01-02", 9, 1).catch((error) => console.log(`without the wrapper: ${error.message.split(" ")[0]}`));
admin.disconnect();
shared.disconnect();
