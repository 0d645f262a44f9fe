import assert from "node:assert/strict";
import * as fc from "fast-check";
import { InputError } from "./errors.ts";
import { formatBytes, parseBytes, parseShare } from "./units.ts";

Deno.test("sizes and shares read as people write them", () => {
  assert.deepEqual(["2GB", "2 GiB", "512mb", "1.5g", " 100 "].map(parseBytes), [
    2e9,
    2 ** 31,
    512e6,
    1.5e9,
    100,
  ]);
  assert.deepEqual(["5%", "5 %", "0.05", "0"].map(parseShare), [0.05, 0.05, 0.05, 0]);
  for (const text of ["", "-1GB", "0", "2 GBs", "1,5GB", "1e999"]) {
    assert.throws(() => parseBytes(text), InputError);
  }
  assert.throws(() => parseShare("5"), /ambiguous.*5% or 500%/);
});

Deno.test("a printed size reads back within its rounding", async () => {
  await fc.assert(
    fc.property(
      fc.integer({ min: 1, max: 2 ** 45 }),
      (bytes) => Math.abs(parseBytes(formatBytes(bytes)) / bytes - 1) <= 0.005,
    ),
    { seed: 1 },
  );
});
