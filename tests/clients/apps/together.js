import { once } from "node:events";
import { setTimeout } from "node:timers/promises";

// Waits until the other tenant's program has come as far.
export async function meet() {
  console.log("meet");
  await once(process.stdin, "data");
}

export async function until(condition) {
  const deadline = Date.now() + 30000;
  while (!(await condition())) {
    if (Date.now() > deadline) throw new Error(`still not true: ${condition}`);
    await setTimeout(10);
  }
}
