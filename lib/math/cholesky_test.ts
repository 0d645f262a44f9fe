import assert from "node:assert/strict";
import * as fc from "fast-check";
import { assertClose } from "../runtimes/suite.ts";
import { matrix, mirror, rowRange, select } from "./matrix.ts";
import { addProduct } from "./gemm.ts";
import { cholesky, invert } from "./cholesky.ts";
import { plainProduct, randomMatrix } from "../runtimes/onnx/testing.ts";

Deno.test("Gram sums, factors and inverses agree with plain loops, on and off the block size", async () => {
  await fc.assert(
    fc.asyncProperty(fc.integer({ min: 1, max: 300 }), fc.nat(), async (size, seed) => {
      const x = randomMatrix(2 * size + 2, size, seed);
      const h = matrix(size, size);
      for (const part of [rowRange(x, 0, size), rowRange(x, size, x.rows)]) {
        await addProduct(h, part, part, { transposeA: true, upper: true });
      }
      mirror(h);
      assertClose(h.values, plainProduct(x, x, true).values, 1e-3);
      const r = await cholesky(select(h));
      assert.ok(r.values.every((value, at) => !value || at % size >= Math.floor(at / size)));
      assertClose(plainProduct(r, r, true).values, h.values, 1e-3);
      assertClose(
        plainProduct(h, await invert(h)).values,
        h.values.map((_, at) => at % (size + 1) ? 0 : 1),
        1e-3,
      );
    }),
    { seed: 1, numRuns: 8, examples: [[128, 0], [257, 0], [1, 0]] },
  );
});

Deno.test("a matrix that is not positive definite is refused", async () => {
  await assert.rejects(
    cholesky({ rows: 2, columns: 2, values: Float32Array.of(1, 2, 2, 1) }),
    /not positive/,
  );
});
