import assert from "node:assert/strict";
import { tempHome } from "../../base/testing.ts";
import { logProbabilities } from "../../compress/testing.ts";
import { indices } from "../../math/matrix.ts";
import { openCheckpoint } from "../../model/checkpoint.ts";
import { shapeFromConfig } from "../../model/config.ts";
import { TINY_CONFIGS, tinyCheckpoint } from "../../model/testing.ts";
import { cutAndRepair, planCut } from "./prune.ts";

Deno.test("a cut takes the layer and the channels that matter least, and leaves layers alike", () => {
  const shape = shapeFromConfig({ ...TINY_CONFIGS.llama, num_hidden_layers: 10 }, "tiny");
  const importance = indices(0, 10).map((layer) => ({
    layer: layer === 6 ? 1 : 100,
    heads: new Float64Array(4).fill(50),
    channels: Float64Array.from(indices(0, 192), (channel) => channel / 100),
  }));
  const rules = { unevenLayers: false, heads: true, channelStep: 32, layers: true };
  assert.deepEqual(
    planCut(shape, importance, 0.3, rules).layers,
    [0, 1, 2, 3, 4, 5, 7, 8, 9].map((source) => (
      { source, kvHeads: [0, 1], channels: indices(64, 192) }
    )),
  );
  assert.equal(planCut(shape, importance, 0.3, { ...rules, layers: false }).layers.length, 10);
});

Deno.test("rows that are repaired together do not see each other, so their order does not count", async () => {
  await using home = await tempHome();
  const model = await openCheckpoint(await tinyCheckpoint(home.path, "qwen3"));
  const plan = { layers: [{ source: 1, kvHeads: [0], channels: indices(0, 96) }], cost: 0 };
  const rows = indices(1, 9).map((row) => (
    { prompt: indices(0, 20 + row).map((at) => at * row * 7 % 300), answer: [row, 0] }
  ));
  const outputs = [];
  for (const order of [rows, rows.toReversed()]) {
    const repaired = await cutAndRepair(model, plan, order);
    outputs.push((await logProbabilities(repaired, rows[0].prompt)).values);
  }
  const worst = Math.max(...outputs[0].map((value, at) => Math.abs(value - outputs[1][at])));
  assert.ok(worst < 0.01, `${worst}`);
});
