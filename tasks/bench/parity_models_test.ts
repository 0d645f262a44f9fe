import assert from "node:assert/strict";
import { tempHome } from "../../lib/base/testing.ts";
import { usableThreads } from "../../lib/host/limits.ts";
import { benchParity } from "./parity.ts";

Deno.test("real weights in f32 give Transformers' perplexity and greedy tokens on both runtimes", async () => {
  await using _home = await tempHome();
  const { rows } = await benchParity({ threads: usableThreads() });
  assert.equal(rows.length, 6);
  for (const row of rows) {
    assert.ok(
      Math.abs(row.difference) < (row.runtime === "onnx" ? 0.001 : 0.003),
      JSON.stringify(row),
    );
    assert.ok(row.greedy_tokens_equal, JSON.stringify(row));
  }
});
