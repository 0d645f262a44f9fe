import assert from "node:assert/strict";
import * as fc from "fast-check";
import { CapacityPlanner, contextRange, fitContext, keptOutByMemory } from "./capacity.ts";

const WORKLOAD = { prompt_tokens: 32, output_tokens: 64, concurrency: 1 };

Deno.test("a context holds a chat, the workload and the longest request, or is what was asked", () => {
  assert.deepEqual(contextRange(WORKLOAD), { least: 1024, most: 4096 });
  assert.deepEqual(contextRange(WORKLOAD, undefined, 3000), { least: 3000, most: 4096 });
  assert.deepEqual(contextRange({ ...WORKLOAD, prompt_tokens: 8000 }), { least: 8064, most: 8064 });
  assert.deepEqual(contextRange(WORKLOAD, 256), { least: 256, most: 256 });
});

Deno.test("however wrong the predictions, the context was measured to fit unless the least does not", async () => {
  const between = (min, max) => fc.integer({ min, max });
  await fc.assert(
    fc.asyncProperty(
      between(1000, 9000),
      between(-3000, 3000),
      fc.constantFrom(0, 0.5, 1, 2),
      async (limit, offset, slope) => {
        const measured = [];
        const truth = (tokens) => 1000 + tokens;
        const { tokens, bytes } = await fitContext(
          { least: 1000, most: 4096 },
          limit,
          (tokens) => 1000 + offset + slope * tokens,
          (tokens) => Promise.resolve(truth(measured[measured.push(tokens) - 1])),
        );
        assert.ok(measured.includes(tokens) && new Set(measured).size === measured.length);
        assert.equal(bytes, truth(tokens));
        assert.equal(bytes <= limit, truth(1000) <= limit);
        if (slope !== 1) return;
        const steps = [1000, 1024, 1536, 2048, 2560, 3072, 3584, 4096];
        assert.equal(tokens, steps.findLast((each) => truth(each) <= limit) ?? 1000);
        assert.ok(measured.length <= 2);
      },
    ),
    { seed: 1, numRuns: 300 },
  );
});

Deno.test("a smaller cache is tried only for a variant that it would make the winner", () => {
  const budget = { objective: "speed", limits: { max_memory_bytes: 100, max_quality_loss: 0.05 } };
  const figures = ([latencyMs, max_memory_bytes, max_quality_loss = 0]) => (
    { latencyMs, bounds: { max_memory_bytes, max_quality_loss } }
  );
  const kept = (...entries) => keptOutByMemory(entries, figures, budget, () => 10);
  assert.deepEqual(kept([20, 90], [10, 105], [5, 120], [4, 105, 0.1]), [10, 105]);
  assert.deepEqual(kept([10, 105]), [10, 105]);
  assert.equal(kept([8, 90], [10, 105]), undefined);
  assert.equal(kept([10, 120]), undefined);
});

Deno.test("a server on Lathe's engine is predicted to hold a 4-bit copy of its head too", () => {
  const planner = new CapacityPlanner(WORKLOAD, {}, contextRange(WORKLOAD));
  const predictor = { predict: () => ({ peak_memory_bytes: 1e9 }) };
  const layout = { shape: { vocabSize: 49152, width: 2048, contextTokens: 8192 } };
  const [own, other] = ["lathe", "llama.cpp"].map((engine) =>
    planner.predict({ layout, runtime: "gguf", settings: { engine }, peakBytes: 1e9 }, predictor)
  );
  assert.equal(own.memory_bytes - other.memory_bytes, 54 * 2 ** 20);
});
