import assert from "node:assert/strict";
import { holdFinal } from "./final.ts";

const QUIET = { other_cpus: 0, busy: false, throttled: false };

/** Entrants are `[name, ms in a short timing, ms in a race, threads]`, on a host with two cores. */
async function final(rows, load = QUIET) {
  const all = rows.map(([name, ms, racedMs, threads = 2]) => ({ name, ms, racedMs, threads }));
  const fields = [];
  const bestFirst = () => all.toSorted((a, b) => a.ms - b.ms);
  const { finalists } = await holdFinal({
    yardsticks: [all[0]],
    bestFirst,
    sparesThreads: ({ threads }) => threads < 2,
    withAllThreads({ name }) {
      const known = all.find((each) => each.name === name && each.threads === 2);
      return Promise.resolve(known ?? all[all.push({ name, ms: 50, racedMs: 50, threads: 2 }) - 1]);
    },
    race(field) {
      fields.push(field.map(({ name }) => name).join(" "));
      for (const each of field) each.ms = each.racedMs;
      return Promise.resolve(load);
    },
    prove: () => Promise.resolve(),
  });
  const { name, threads } = bestFirst().find((each) => finalists.includes(each));
  return { winner: `${name} on ${threads}`, fields };
}

Deno.test("a variant that leads only on a short timing has to race before it can win", async () => {
  const rows = [["f32", 90, 90], ["a", 10, 14], ["b", 11, 15]];
  assert.deepEqual(await final([...rows, ["lucky", 12, 20]]), {
    winner: "a on 2",
    fields: ["f32 a b", "f32 lucky a"],
  });
  assert.equal((await final([...rows, ["fast", 12, 12]])).winner, "fast on 2");
  assert.deepEqual((await final([...rows, ["slow", 16, 16]])).fields, ["f32 a b"]);
});

Deno.test("when races keep upsetting the order, the winner still ran in the last one", async () => {
  const rows = Array.from({ length: 9 }, (_, at) => [`v${at}`, 10 + at, 30 + at]);
  const { winner, fields } = await final([["f32", 90, 90], ...rows]);
  assert.deepEqual([winner, fields.length, fields.at(-1)], ["v4 on 2", 3, "f32 v4 v5"]);
});

Deno.test("fewer threads win only beside all of them, and never on a busy host", async () => {
  const rows = [["f32", 90, 90], ["a", 10, 10, 1]];
  assert.deepEqual(await final(rows), { winner: "a on 1", fields: ["f32 a a"] });
  assert.equal((await final(rows, { ...QUIET, busy: true })).winner, "a on 2");
});
