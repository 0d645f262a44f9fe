import assert from "node:assert/strict";
import { parseOptions } from "./options.ts";
import { paysOff } from "./forecaster.ts";

Deno.test("int8 batches are taken only where they pay, and never past a limit on memory", () => {
  const pays = (firstMs, options = {}, verdict = "fits") => {
    const plain = { first_token_ms: firstMs, decode_ms_per_token: 5, peak_memory_bytes: 2e8 };
    const int8 = { ...plain, first_token_ms: firstMs / 2, peak_memory_bytes: 3e8, verdict };
    return paysOff(int8, plain, parseOptions(options));
  };
  assert.deepEqual([pays(30), pays(400), pays(400, {}, "tight")], [false, true, false]);
  assert.equal(pays(400, { objective: "speed", max_memory: 2.5e8 }), false);
  assert.equal(pays(400, { objective: "quality" }), false);
  assert.equal(pays(30, { max_first_token_ms: 20 }), true);
});
