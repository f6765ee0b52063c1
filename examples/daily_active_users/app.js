// Daily active users for a SaaS: one connection, and the tenant of each request added by hook.js.
// Usage: node app.js PORT
import { Tenants } from "./hook.js";

const TODAY = "dau:2027-01-02";
const tenants = new Tenants({
  host: "127.0.0.1",
  port: Number(process.argv[2]),
  username: "web",
  password: "password",
});

for (const [tenant, userIds] of Object.entries({ acme: [1, 7, 7], globex: [1] })) {
  for (const userId of userIds)
    await tenants.client(tenant).multi().setbit(TODAY, userId, 1).expire(TODAY, 86400).exec();
}
for (const tenant of ["acme", "globex"]) {
  const client = tenants.client(tenant);
  console.log(`${tenant}: ${await client.bitcount(TODAY)} active, user 7: ${await client.getbit(TODAY, 7)}`);
}

try {
  await tenants.client(undefined).setbit(TODAY, 9, 1);
} catch {
  console.log("without a tenant: refused");
}
tenants.disconnect();
