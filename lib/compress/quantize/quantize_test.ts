import assert from "node:assert/strict";
import * as fc from "fast-check";
import { randomMatrix } from "../../runtimes/onnx/testing.ts";
import { divergence, tinyCalibration } from "../testing.ts";
import { BalancedModel } from "./balance.ts";
import { codeRange, nearestScales, roundToGrid, searchScales } from "./grid.ts";
import { withLoudChannelsTogether } from "./reorder.ts";

const errorOf = (weight, { codes, scales, blockSize }) => ({
  ...weight,
  values: weight.values.map((value, i) => value - codes[i] * scales[Math.floor(i / blockSize)]),
});
const squares = ({ values }) => values.reduce((sum, value) => sum + value * value, 0);
const grids = fc.record({ bits: fc.constantFrom(4, 5, 8), blockSize: fc.constantFrom(16, 32, 64) });

Deno.test("codes stay on the grid, scales fit in f16, and searching is never worse", async () => {
  await fc.assert(
    fc.property(grids, fc.nat(), fc.constantFrom(1e-2, 1, 1e3), (grid, seed, size) => {
      const weight = randomMatrix(8, 128, seed);
      weight.values = weight.values.map((value, i) => i < 64 ? 0 : size * value ** 3);
      const [nearest, searched] = [nearestScales, searchScales].map((scales) =>
        roundToGrid(weight, grid, scales(weight, grid))
      );
      const [least, greatest] = codeRange(grid.bits);
      assert.ok(searched.codes.every((code) => code >= least && code <= greatest));
      assert.ok(searched.scales.every((scale) => Math.f16round(scale) === scale));
      assert.ok(squares(errorOf(weight, searched)) <= 1.02 * squares(errorOf(weight, nearest)));
    }),
    { seed: 1 },
  );
});

Deno.test("on weights with tails, searching the scales cuts the error of 4 bits by a tenth", () => {
  const [weight, grid] = [randomMatrix(32, 256, 1), { bits: 4, blockSize: 32 }];
  weight.values = weight.values.map((value) => Math.atanh(0.99 * value));
  const [nearest, searched] = [nearestScales, searchScales].map((scales) =>
    squares(errorOf(weight, roundToGrid(weight, grid, scales(weight, grid))))
  );
  assert.ok(searched < 0.92 * nearest, `${searched / nearest}`);
});

for (const name of ["gpt2", "llama", "qwen2", "qwen3_moe", "gemma3"]) {
  Deno.test(`balancing and reordering change ${name}'s weights but not its predictions`, async () => {
    await using tiny = await tinyCalibration(name);
    const { model, calibration } = tiny;
    const balanced = new BalancedModel(model, await calibration.activations(), 1, false);
    for (
      const tensor of ["blk.0.attn_v.weight", "blk.1.attn_output.weight", "blk.1.ffn_norm.weight"]
    ) {
      assert.notDeepEqual(balanced.read(tensor), model.read(tensor));
    }
    for (const changed of [balanced, withLoudChannelsTogether(balanced)]) {
      assert.ok(Math.abs(await divergence(model, changed, calibration.windows[0])) < 1e-6);
    }
  });
}
