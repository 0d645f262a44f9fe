import assert from "node:assert/strict";
import * as fc from "fast-check";
import { addTo, indices, select } from "../../math/matrix.ts";
import { sum } from "../../math/stats.ts";
import { randomMatrix } from "../../runtimes/onnx/testing.ts";
import { attend } from "./operations.ts";

function byDefinition({ heads, kvHeads, headWidth, scale, windowTokens }, [q, k, v]) {
  return indices(0, q.rows * heads).flatMap((at) => {
    const [token, kvHead] = [Math.floor(at / heads), Math.floor(at % heads * kvHeads / heads)];
    const seen = indices(Math.max(0, token + 1 - (windowTokens ?? Infinity)), token + 1)
      .map((other) => (other * kvHeads + kvHead) * headWidth);
    const channels = indices(0, headWidth);
    const odds = seen.map((key) =>
      Math.exp(scale * sum(channels.map((i) => q.values[at * headWidth + i] * k.values[key + i])))
    );
    return channels.map((i) => sum(seen.map((key, j) => odds[j] * v.values[key + i])) / sum(odds));
  });
}

Deno.test("attention and its gradients agree with the definition, at any length and window", async () => {
  const attentions = fc.record({
    heads: fc.constant(4),
    kvHeads: fc.constantFrom(1, 2, 4),
    headWidth: fc.constantFrom(3, 10),
    scale: fc.constant(0.7),
    windowTokens: fc.constantFrom(undefined, 1, 7, 130),
  });
  await fc.assert(
    fc.asyncProperty(attentions, fc.constantFrom(1, 21, 150), async (attention, tokens) => {
      const { heads, kvHeads, headWidth } = attention;
      const draw = (seed) =>
        [heads, kvHeads, kvHeads].map((n, i) => randomMatrix(tokens, n * headWidth, seed + i));
      const [inputs, directions, [probe]] = [draw(1), draw(4), draw(7)];
      const { output, back } = await attend(attention, inputs);
      const expected = byDefinition(attention, inputs);
      assert.ok(output.values.every((value, i) => Math.abs(value - expected[i]) < 1e-5));
      const dot = ({ values }, others) => sum(Array.from(values, (value, i) => value * others[i]));
      for (const [index, gradient] of (await back(probe)).entries()) {
        const at = (step) => {
          const moved = addTo(select(inputs[index]), directions[index], step);
          return dot(probe, byDefinition(attention, inputs.with(index, moved)));
        };
        const slope = (at(0.004) - at(-0.004)) / 0.008;
        assert.ok(Math.abs(dot(gradient, directions[index].values) - slope) < 2e-3);
      }
    }),
    {
      seed: 1,
      numRuns: 4,
      examples: [[{ heads: 4, kvHeads: 2, headWidth: 3, scale: 0.7, windowTokens: 130 }, 270]],
    },
  );
});
