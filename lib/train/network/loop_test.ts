import assert from "node:assert/strict";
import { copyFileSync, truncateSync } from "node:fs";
import { join } from "node:path";
import * as fc from "fast-check";
import { tempFolder } from "../../base/testing.ts";
import { indices } from "../../math/matrix.ts";
import { shuffledBatches, train } from "./loop.ts";
import { openNetwork } from "./network.ts";
import { openTiny, probeLoss, SEQUENCES, writeTiny } from "./testing.ts";

Deno.test("each epoch's batches hold every row once, in an order of their own", () => {
  fc.assert(
    fc.property(
      fc.integer({ min: 20, max: 99 }),
      fc.integer({ min: 1, max: 120 }),
      (count, size) => {
        const [batchAt, steps] = [shuffledBatches(count, size, 1), Math.ceil(count / size)];
        const [second, first] = [steps, 0].map((from) => indices(from, from + steps).map(batchAt));
        assert.ok(first.every(({ length }) => length > 0 && length <= size));
        assert.deepEqual(second.flat().sort((a, b) => a - b), indices(0, count));
        assert.notDeepEqual(first, second);
      },
    ),
    { seed: 1, numRuns: 30 },
  );
});

Deno.test("a run that is killed or aborted goes on to the weights of an unbroken one", async () => {
  await using folder = await tempFolder();
  const model = await openTiny(await writeTiny(folder.path, "bert"), "bert");
  async function run(options, before = (_) => {}) {
    using network = await openNetwork(model, {
      seed: 1,
      maxTokens: 99,
      dropout: 0.1,
      trainsTables: true,
      threads: 1,
    });
    const ran = [];
    function batch(step) {
      before(step);
      ran.push(step);
      return probeLoss(network, [SEQUENCES[step % 3]], { importance: true });
    }
    const { losses } = await train(network, {
      label: "",
      steps: 6,
      learningRate: 0.01,
      batch,
      ...options,
    });
    const weights = ["token_embd.weight", "blk.1.ffn_up.weight"].map(network.model().read);
    return { ran, losses, weights, importance: network.importance() };
  }
  const [checkpoint, cut] = ["whole", "cut"].map((name) => join(folder.path, name));
  const unbroken = await run({});
  const kill = (step) => assert.notEqual(step, 2, "killed");
  await assert.rejects(run({ checkpoint, checkpointSeconds: 0 }, kill), /killed/);
  const stop = new AbortController();
  await assert.rejects(
    run({ checkpoint, signal: stop.signal }, (step) => step === 3 && stop.abort()),
    /abort/,
  );
  copyFileSync(checkpoint, cut);
  truncateSync(cut, 5000);
  assert.deepEqual(await run({ checkpoint }), { ...unbroken, ran: [4, 5] });
  assert.deepEqual(await run({ checkpoint }), { ...unbroken, ran: [] });
  assert.deepEqual(await run({ checkpoint: cut }), unbroken);
});

/** The rates of a run in which each step takes a second. */
async function ratesOf(options) {
  const [rates, realNow] = [[], Date.now];
  Date.now = () => 1000 * rates.length;
  try {
    const network = { step: (rate) => rates.push(+rate.toFixed(3)) };
    await train(network, { label: "", learningRate: 1, batch: () => 0, ...options });
  } finally {
    Date.now = realNow;
  }
  return rates;
}

Deno.test("the rate rises and falls, and a deadline shortens that instead of cutting it off", async () => {
  const whole = [0.5, 1, 1, 0.75, 0.5, 0.25];
  assert.deepEqual(await ratesOf({ steps: 6, warmupShare: 1 / 3 }), whole);
  assert.deepEqual(await ratesOf({ steps: 6, warmupShare: 1 / 3, deadlineMs: 9000 }), whole);
  const short = await ratesOf({ steps: 1000, deadlineMs: 50_500 });
  assert.deepEqual([short.length, Math.max(...short)], [50, 1]);
  assert.ok(short.at(-1) < 0.03);
  assert.deepEqual(await ratesOf({ steps: 6, deadlineMs: 0 }), []);
});
