import assert from "node:assert/strict";
import * as fc from "fast-check";
import { Matrix, solve } from "ml-matrix";
import { seededRandom } from "../../base/random.ts";
import { shapeFromConfig } from "../../model/config.ts";
import { parameterCount } from "../../model/transformer.ts";
import { indices } from "../../math/matrix.ts";
import { plainProduct, randomMatrix } from "../../runtimes/onnx/testing.ts";
import { pruneRules } from "../../variant/recipe.ts";
import { divergence, tinyCalibration } from "../testing.ts";
import { cut } from "./cut.ts";
import { planPruning, prunedShape, uniformRankings } from "./plan.ts";
import { eliminate, rankByEffect, rankByMagnitude } from "./rank.ts";
import { repair } from "./repair.ts";

const SHAPES = [
  { model_type: "gpt2" },
  {
    model_type: "llama",
    vocab_size: 49152,
    hidden_size: 576,
    intermediate_size: 1536,
    num_hidden_layers: 30,
    num_attention_heads: 9,
    num_key_value_heads: 3,
  },
].map((config) => shapeFromConfig(config, ""));

for (const unitWidth of [1, 6]) {
  Deno.test(`the costs of removing inputs ${unitWidth} at a time add up to least squares' own error`, async () => {
    const x = plainProduct(randomMatrix(200, 60, 1), randomMatrix(60, 48, 2));
    const weight = randomMatrix(5, 48, 3);
    const { order, costs } = await eliminate(weight, plainProduct(x, x, true), unitWidth);
    const inputs = Matrix.from1DArray(200, 48, [...x.values]);
    const outputs = inputs.mmul(Matrix.from1DArray(5, 48, [...weight.values]).transpose());
    const errorWithout = (units) => {
      const kept = inputs.subMatrixColumn(
        indices(0, 48).filter((i) => !units.includes(Math.floor(i / unitWidth))),
      );
      return kept.mmul(solve(kept, outputs)).sub(outputs).norm() ** 2;
    };
    assert.deepEqual(order.toSorted((a, b) => a - b), indices(0, 48 / unitWidth));
    const alone = indices(0, order.length).map((unit) => errorWithout([unit]));
    assert.equal(order[0], alone.indexOf(Math.min(...alone)));
    for (const count of [1, 3, order.length >> 1, order.length - 1]) {
      const ratio = costs.slice(0, count).reduce((a, b) => a + b) /
        errorWithout(order.slice(0, count));
      assert.ok(Math.abs(ratio - 1) < 0.01, `${count}: ${ratio}`);
    }
  });
}

Deno.test("a plan removes the share that was asked for, in shapes that the format holds", async () => {
  const cases = [
    fc.constantFrom(...SHAPES),
    fc.constantFrom("onnx", "gguf"),
    fc.integer({ min: 3, max: 90 }),
    fc.nat(),
  ];
  await fc.assert(
    fc.property(...cases, (shape, runtime, percent, seed) => {
      const random = seededRandom(seed);
      const rankings = uniformRankings(shape).map(({ order, costs }) => {
        const factor = Math.exp(4 * random());
        return { order, costs: costs.map((cost) => cost * factor) };
      });
      const rules = pruneRules(shape, { runtime, precision: "q4" });
      const pruned = prunedShape(shape, planPruning(shape, rankings, percent / 100, rules));
      const removed = 1 - parameterCount(pruned, "matrix") / parameterCount(shape, "matrix");
      assert.ok(
        Math.abs(removed - percent / 100) < (runtime === "onnx" ? 0.005 : 0.02),
        `${removed}`,
      );
      assert.ok(
        pruned.layers.every(({ heads, mlpWidth }) =>
          heads > 0 && mlpWidth % rules.channelStep === 0
        ),
      );
      if (!rules.unevenLayers) assert.equal(new Set(pruned.layers.map(JSON.stringify)).size, 1);
      if (!rules.heads) assert.equal(pruned.layers[0].heads, shape.layers[0].heads);
    }),
    { seed: 1, numRuns: 40 },
  );
});

Deno.test("a layer that does nothing goes whole", () => {
  const [shape] = SHAPES;
  const rankings = uniformRankings(shape).map((each, i) =>
    i >> 1 === 7 ? { ...each, costs: each.costs.map(() => 0) } : each
  );
  for (const runtime of ["onnx", "gguf"]) {
    const { layers } = planPruning(
      shape,
      rankings,
      0.1,
      pruneRules(shape, { runtime, precision: "q4" }),
    );
    assert.deepEqual(
      layers.map(({ source }) => source),
      indices(0, 12).filter((layer) => layer !== 7),
    );
  }
});

for (const name of ["gpt2", "qwen2"]) {
  Deno.test(`ranking by effect and repair each bring pruned ${name} nearer to the whole one`, async () => {
    await using tiny = await tinyCalibration(name);
    const { model, calibration } = tiny;
    const plan = (rankings) =>
      planPruning(
        model.shape,
        rankings,
        0.35,
        pruneRules(model.shape, { runtime: "onnx", precision: "f32" }),
      );
    const [unseen, ...seen] = calibration.windows;
    const rest = new calibration.constructor(model, seen, true);
    const [byEffect, bySize] = [plan(await rankByEffect(rest)), plan(rankByMagnitude(model))];
    // Random SwiGLU channels do not predict each other, so there a refit holds only on its own text.
    const kl = (pruned) => divergence(model, pruned, name === "gpt2" ? unseen : seen[0]);
    const repaired = await kl((await repair(rest, byEffect)).model);
    assert.ok(repaired < 0.6 * await kl(cut(model, byEffect)));
    assert.ok(repaired < await kl((await repair(rest, bySize)).model));
  });
}
