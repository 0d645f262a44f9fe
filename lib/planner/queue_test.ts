import assert from "node:assert/strict";
import * as fc from "fast-check";
import { allotTokens, Scheduler } from "../generate/scheduler.ts";
import { mean } from "../math/stats.ts";
import { arrivalsMs, saturationRate, simulate } from "./queue.ts";

const near = (a, b, share) => assert.ok(Math.abs(a - b) <= share * b, `${a} is not ${b}`);

/** Runs the server's own scheduler a step at a time, on a clock that each step's work advances. */
function replay({ promptTokens, outputTokens, promptMs, stepMs }, arrivals) {
  const slots = stepMs.length;
  const scheduler = new Scheduler(slots, { sequences: slots, contextTokens: Infinity });
  const all = arrivals.map((arrivalMs, requestId) => {
    const prompt = Array(promptTokens).fill(0);
    const options = { prompt, maxTokens: outputTokens, requestId };
    return { arrivalMs, options, tokens: [...prompt], held: 0, priority: "interactive" };
  });
  let nowMs = 0;
  for (const coming = [...all]; coming.length || scheduler.queue.length;) {
    if (!scheduler.queue.length) nowMs = Math.max(nowMs, coming[0].arrivalMs);
    while (coming[0]?.arrivalMs <= nowMs) scheduler.queue.push(coming.shift());
    const shares = [...allotTokens(scheduler.next().active, ({ held }) => held, 512)];
    const { writing = [], reading = [] } = Object.groupBy(
      shares,
      ([{ held }]) => held < promptTokens ? "reading" : "writing",
    );
    nowMs += stepMs[writing.length - 1] ?? 0;
    for (const [, tokens] of reading) nowMs += tokens * promptMs / promptTokens;
    for (const [each, tokens] of shares) {
      each.held += tokens;
      if (each.held < each.tokens.length) continue;
      each.tokens.push(0);
      each.firstTokenMs ??= nowMs - each.arrivalMs;
      each.answerMs = nowMs - each.arrivalMs;
      if (each.tokens.length === promptTokens + outputTokens) scheduler.remove(each);
    }
  }
  return all;
}

Deno.test("the simulation gives each request the waits that the real scheduler gives it", () => {
  const service = fc.record({
    // The scheduler takes a prompt's last single token for a step of writing, so lengths are even.
    promptTokens: fc.integer({ min: 1, max: 300 }).map((half) => 2 * half),
    outputTokens: fc.integer({ min: 1, max: 40 }),
    promptMs: fc.integer({ min: 1, max: 400 }),
    stepMs: fc.integer({ min: 1, max: 8 }).map((slots) =>
      Array.from({ length: slots }, (_, others) => 10 + 3 * others)
    ),
  });
  fc.assert(
    fc.property(service, fc.constantFrom(0.2, 0.8, 1.5), (service, load) => {
      const arrivals = arrivalsMs(load * saturationRate(service)).slice(0, 40);
      const expected = replay(service, arrivals);
      simulate(service, arrivals).forEach((waits, at) => {
        near(waits.firstTokenMs, expected[at].firstTokenMs, 1e-6);
        near(waits.answerMs, expected[at].answerMs, 1e-6);
      });
    }),
    { seed: 1, numRuns: 60 },
  );
});

Deno.test("with one slot, the mean wait is Pollaczek and Khinchine's", () => {
  const service = { promptTokens: 300, outputTokens: 11, promptMs: 400, stepMs: [60] };
  for (const load of [0.3, 0.6]) {
    const waits = simulate(service, arrivalsMs(load));
    near(mean(waits.map(({ answerMs }) => answerMs - 1000)), 500 * load / (1 - load), 0.12);
  }
});

Deno.test("a backlog is worked off at the saturation rate", () => {
  const service = { promptTokens: 32, outputTokens: 101, promptMs: 50, stepMs: [10, 12, 14, 16] };
  assert.equal(saturationRate(service), 1000 / (50 + 100 * 16 / 4));
  const { answerMs } = simulate(service, Array(400).fill(0)).at(-1);
  near(400_000 / answerMs, saturationRate(service), 0.02);
});
