import assert from "node:assert/strict";
import { type Counters, describeLoad, loadBetween } from "./load.ts";

const START = { wallMs: 0, cpuCount: 2, busyMs: 0, ownMs: 0, throttledMs: 0, heatEvents: 0 };

function tenSeconds(counters: Partial<Counters>, threads: number) {
  return loadBetween(START, { ...START, wallMs: 10_000, ...counters }, threads);
}

Deno.test("our own work does not make the host busy", () => {
  assert.equal(describeLoad(tenSeconds({ busyMs: 19_900, ownMs: 19_800 }, 2)), undefined);
});

Deno.test("a process that takes one of two cores makes the host busy", () => {
  const load = tenSeconds({ busyMs: 20_000, ownMs: 10_000 }, 2);
  assert.match(describeLoad(load)!, /busy: other work took 1 CPUs/);
});

Deno.test("the same process does not disturb 4 threads on 32 cores", () => {
  assert.equal(tenSeconds({ cpuCount: 32, busyMs: 50_000, ownMs: 40_000 }, 4).busy, false);
});

Deno.test("a quota and heat both count as throttling", () => {
  assert.equal(tenSeconds({ throttledMs: 2000 }, 2).throttled, true);
  assert.equal(tenSeconds({ heatEvents: 1 }, 2).throttled, true);
  assert.equal(tenSeconds({ throttledMs: 20 }, 2).throttled, false);
});
