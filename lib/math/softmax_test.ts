import assert from "node:assert/strict";
import * as fc from "fast-check";
import { matrix } from "./matrix.ts";
import { klDivergences, logSumExp } from "./softmax.ts";

const logTotalOf = (logits) => Math.log(logits.reduce((sum, x) => sum + Math.exp(x), 0));

Deno.test("log-sum-exp and KL agree with their definitions in f64", () => {
  const logit = fc.integer({ min: -60_000, max: 30_000 }).map((x) => Math.fround(x / 1000));
  fc.assert(
    fc.property(fc.array(fc.tuple(logit, logit), { minLength: 1, maxLength: 50 }), (pairs) => {
      const [p, q] = [0, 1].map((side) => pairs.map((pair) => pair[side]));
      const { best, logTotal } = logSumExp(Float32Array.from(p));
      assert.equal(p[best], Math.max(...p));
      assert.ok(Math.abs(logTotal - logTotalOf(p)) < 1e-7);
      const logRatio = (i) => p[i] - logTotalOf(p) - q[i] + logTotalOf(q);
      const expected = p.reduce((sum, x, i) => sum + Math.exp(x - logTotalOf(p)) * logRatio(i), 0);
      const [kl] = klDivergences(Float32Array.from(p), matrix(1, q.length, Float32Array.from(q)));
      assert.ok(Math.abs(kl - expected) < 1e-6, `${kl} against ${expected}`);
    }),
    { seed: 1 },
  );
});

Deno.test("a logit that is not a number spoils the total, wherever it is", () => {
  for (const row of [[NaN, 1], [1, NaN], [1, Infinity]]) {
    assert.ok(Number.isNaN(logSumExp(Float32Array.from(row)).logTotal));
  }
});
