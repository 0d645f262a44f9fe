import assert from "node:assert/strict";
import { parseOptions } from "./options.ts";

Deno.test("the default limit on loss holds under any other limit, until the user lifts it", () => {
  const budget = (options) => parseOptions(options).budget;
  const loss = { max_quality_loss: 0.05 };
  assert.deepEqual(budget({}), { objective: "speed", limits: loss });
  assert.deepEqual(budget({ max_memory: "2 GiB" }), {
    objective: "quality",
    limits: { max_memory_bytes: 2 ** 31, ...loss },
  });
  assert.deepEqual(budget({ max_latency_ms: 1 }).limits, { max_latency_ms: 1, ...loss });
  assert.deepEqual(budget({ objective: "quality" }).limits, loss);
  assert.deepEqual(budget({ max_quality_loss: "300%" }).limits, { max_quality_loss: 3 });
  assert.deepEqual(budget({ max_kl: 0.1 }).limits, { max_kl: 0.1 });
  assert.deepEqual(budget({ objective: "oes" }).limits, {});
});

Deno.test("an option that is unknown, ambiguous or would be ignored is refused by name", () => {
  for (
    const [options, message] of [
      [{ maxLatencyMs: 5 }, /no option maxLatencyMs: did you mean max_latency_ms/],
      [{ max_quality_loss: 5 }, /max_quality_loss: "5" is ambiguous/],
      [{ system: "Be brief" }, /--system needs --prompts or --requests or --text/],
      [{ users: 2 }, /--users needs --requests/],
      [{ users: 2, concurrency: 2, requests: "r" }, /give no --concurrency/],
      [{ context_tokens: 64 }, /--context-tokens 64 cannot hold 32 prompt and 64 output/],
    ]
  ) assert.throws(() => parseOptions(options), { name: "InputError", message });
});
