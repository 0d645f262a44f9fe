import assert from "node:assert/strict";
import * as fc from "fast-check";
import { Matrix } from "ml-matrix";
import { addLowRank } from "./low_rank.ts";
import { matrix } from "./matrix.ts";

Deno.test("a low-rank update of any shape agrees with ml-matrix", () => {
  const size = fc.integer({ min: 1, max: 11 });
  const ours = (x) => matrix(x.rows, x.columns, Float32Array.from(x.to1DArray()));
  fc.assert(
    fc.property(size, size, size, fc.gen(), (rows, columns, rank, draw) => {
      const [x, left, right] = [[rows, columns], [rows, rank], [rank, columns]].map((dims) =>
        Matrix.rand(...dims, { random: () => draw(fc.integer, { min: 1, max: 99 }) })
      );
      const actual = addLowRank(ours(x), ours(left), ours(right), 0.5);
      assert.deepEqual(actual, ours(left.mmul(right).mul(0.5).add(x)));
    }),
    { seed: 1 },
  );
});
