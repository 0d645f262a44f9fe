import assert from "node:assert/strict";
import * as fc from "fast-check";
import { randomMatrix } from "../runtimes/onnx/testing.ts";
import { addProduct, copyOf, view } from "./gemm.ts";
import { select } from "./matrix.ts";

function byDefinition(a, b, plus, { transposeA, transposeB, negate }) {
  const depth = transposeA ? a.rows : a.columns;
  return plus.values.map((sum, at) => {
    const [row, column] = [Math.floor(at / plus.columns), at % plus.columns];
    for (let k = 0; k < depth; k++) {
      sum += (negate ? -1 : 1) * a.values[transposeA ? k * a.columns + row : row * depth + k] *
        b.values[transposeB ? column * depth + k : k * b.columns + column];
    }
    return sum;
  });
}

Deno.test("addProduct() agrees with the definition in every layout, and keeps within its view", async () => {
  const size = fc.oneof(fc.integer({ min: 1, max: 40 }), fc.integer({ min: 257, max: 300 }));
  const flags = fc.record({
    transposeA: fc.boolean(),
    transposeB: fc.boolean(),
    negate: fc.boolean(),
    rounded: fc.boolean(),
  });
  const large = [false, true].map((
    turn,
  ) => [150, 110, 1100, { transposeA: turn, transposeB: turn, rounded: true }]);
  await fc.assert(
    fc.asyncProperty(size, size, size, flags, async (rows, columns, depth, options) => {
      const a = options.transposeA ? randomMatrix(depth, rows, 1) : randomMatrix(rows, depth, 1);
      const b = options.transposeB
        ? randomMatrix(columns, depth, 2)
        : randomMatrix(depth, columns, 2);
      // Values that are all of the largest size are the worst case for the integer sums.
      if (depth === 1100) [a, b].forEach(({ values }) => values.fill(1, 0, 0.9 * values.length));
      const whole = randomMatrix(rows + 2, columns + 3, 3);
      const [before, part] = [select(whole), view(whole, [1, rows + 1], [2, columns + 2])];
      const expected = byDefinition(a, b, copyOf(part), options);
      await addProduct(part, a, b, options);
      const slack = (value) => options.rounded ? 0.02 + 1e-3 * Math.abs(value) : 1e-4;
      assert.ok(
        copyOf(part).values.every((value, i) => Math.abs(value - expected[i]) < slack(value)),
      );
      const edge = (of) => [select(of, [0, rows + 1]), select(of, undefined, [0, 1, columns + 2])];
      assert.deepEqual(edge(whole), edge(before));
    }),
    { seed: 1, numRuns: 20, examples: large },
  );
});
