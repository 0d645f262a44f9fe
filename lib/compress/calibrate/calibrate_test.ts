import assert from "node:assert/strict";
import { seededRandom } from "../../base/random.ts";
import { assertClose } from "../../runtimes/suite.ts";
import { openCheckpoint } from "../../model/checkpoint.ts";
import { TINY_NAMES, tinyCheckpoint, tinyReference } from "../../model/testing.ts";
import { addTo, matrix, rowRange, select } from "../../math/matrix.ts";
import { randomMatrix } from "../../runtimes/onnx/testing.ts";
import { divergence, logProbabilities, normalized, tinyCalibration } from "../testing.ts";
import { addToColumns } from "./columns.ts";
import { embed, LoadedSublayer } from "./forward.ts";
import { modelSpec } from "../../model/transformer.ts";
import { tempFolder } from "../../base/testing.ts";

for (const name of TINY_NAMES) {
  Deno.test(`calibration runs ${name} as Transformers does`, async () => {
    await using folder = await tempFolder();
    const model = await openCheckpoint(await tinyCheckpoint(folder.path, name));
    const { tokens, logits } = await tinyReference(name);
    const rows = await logProbabilities(model, tokens);
    for (const [position, expected] of Object.entries(logits)) {
      assertClose(rowRange(rows, +position, +position + 1).values, normalized(expected), 1e-4);
    }
  });
}

for (const name of ["gpt2", "qwen3", "mistral", "gemma3", "phi3", "qwen3_moe"]) {
  Deno.test(`the way back through ${name}'s sublayers agrees with finite differences`, async () => {
    await using folder = await tempFolder();
    const model = await openCheckpoint(await tinyCheckpoint(folder.path, name));
    const dot = (a, b) => a.values.reduce((sum, value, i) => sum + value * b.values[i], 0);
    for (const sublayer of modelSpec(model.shape).sublayers.slice(0, 2)) {
      const loaded = new LoadedSublayer(model, sublayer);
      const [x, direction] = [1, 2].map((seed) => randomMatrix(24, model.shape.width, seed));
      const probe = randomMatrix(24, model.shape.width, 3);
      const at = async (step) => {
        const residual = addTo(select(x), direction, step);
        await loaded.advance(residual);
        return dot(probe, residual);
      };
      const gradient = select(probe);
      await loaded.goBack(x, gradient, () => {});
      assertClose([dot(gradient, direction)], [(await at(0.002) - await at(-0.002)) / 0.004], 0.02);
    }
  });
}

Deno.test("a measured sensitivity foretells the KL of noise in that matrix", async () => {
  await using tiny = await tinyCalibration("llama");
  const { model, calibration } = tiny;
  const [gradients, activations] = [await calibration.gradients(), await calibration.activations()];
  const total = (values) => values.reduce((sum, value) => sum + value);
  for (const name of ["blk.0.ffn_up.weight", "blk.1.ffn_gate.weight"]) {
    const random = seededRandom(5);
    const read = (each) =>
      model.read(each).map((value) => each === name ? value + 0.02 * (random() - 0.5) : value);
    const measured = await divergence(model, { ...model, read }, calibration.windows[0]);
    const inputs = total(activations.load(name.replace(/ffn_.*/, "ffn_norm.square")));
    const ratio = measured /
      (total(gradients.squares(modelSpec(model.shape).tensors.get(name))) * inputs * 0.02 ** 2 /
        24);
    assert.ok(ratio > 0.6 && ratio < 1.7, `${name}: ${ratio}`);
  }
});

for (const name of ["qwen3_5", "lfm2", "gemma4", "olmo3", "ministral3"]) {
  Deno.test(`the way back through all of ${name} agrees with finite differences`, async () => {
    await using folder = await tempFolder();
    const model = await openCheckpoint(await tinyCheckpoint(folder.path, name));
    const loaded = modelSpec(model.shape).sublayers.map((each) => new LoadedSublayer(model, each));
    const [start] = embed(model, [(await tinyReference(name)).tokens]);
    // Only the residual stream moves, and not what else a stream carries.
    const [direction, probe] = [1, 2].map((seed) =>
      addToColumns(matrix(start.rows, start.columns), 0, randomMatrix(start.rows, 64, seed))
    );
    const dot = (a, b) => a.values.reduce((sum, value, i) => sum + value * b.values[i], 0);
    const before = [];
    const at = async (step) => {
      const stream = addTo(select(start), direction, step);
      for (const [index, sublayer] of loaded.entries()) {
        before[index] = select(stream);
        await sublayer.advance(stream);
      }
      return dot(probe, stream);
    };
    const expected = (await at(3e-4) - await at(-3e-4)) / 6e-4;
    await at(0);
    const gradient = select(probe);
    for (const sublayer of loaded.toReversed()) {
      await sublayer.goBack(before.pop(), gradient, () => {});
    }
    assertClose([dot(gradient, direction) / expected], [1], 0.01);
  });
}
