import assert from "node:assert/strict";
import { join } from "node:path";
import { tempHome } from "../../base/testing.ts";
import { compile } from "../../variant/compile.ts";
import { quantizedWeights } from "../../compress/quantize/weights.ts";
import { layoutOf } from "../../variant/recipe.ts";
import { loadVariant } from "../../variant/target.ts";
import { prefill } from "../engine.ts";
import { assertClose, engineSuite } from "../suite.ts";
import { openCheckpoint } from "../../model/checkpoint.ts";
import { writeSyntheticCheckpoint } from "../../model/synthetic.ts";
import { TINY_CONFIGS, TINY_NAMES } from "../../model/testing.ts";
import { tensorSpecs } from "../../model/transformer.ts";
import { loadOnnx } from "./engine.ts";
import { inTwoStages, ONNX_FORMAT } from "./format.ts";
import { writeOnnx } from "./write.ts";

engineSuite(
  "ONNX Runtime",
  async (checkpoint, folder, settings) => {
    await writeOnnx(folder, {
      ...checkpoint,
      typeOf: (spec) => ONNX_FORMAT.typeOf(checkpoint.shape, "f32", spec),
      blocks: () => Promise.resolve(undefined),
      importance: () => undefined,
    });
    return loadOnnx(folder, checkpoint.shape, settings);
  },
  1e-4,
  TINY_NAMES.filter((name) => name !== "qwen3_moe"),
);

Deno.test("heads that must be padded give the logits of llama.cpp", async () => {
  await using home = await tempHome();
  const configs = [
    { ...TINY_CONFIGS.gpt2, n_embd: 48 },
    { ...TINY_CONFIGS.llama, head_dim: 4 },
    { ...TINY_CONFIGS.qwen3, head_dim: 24 },
  ];
  for (const config of configs) {
    const folder = join(home.path, config.model_type);
    await writeSyntheticCheckpoint(folder, config);
    const logits = [];
    for (const runtime of ["onnx", "gguf"]) {
      await using model = await loadVariant(await compile(folder, { runtime }), { threads: 1 });
      await prefill(model.engine, 0, [5, 9, 200, 31]);
      logits.push((await prefill(model.engine, 0, [17])).slice());
    }
    assertClose(logits[0], logits[1], 5e-3);
  }
});

Deno.test("a two-stage head on padded blocks is exact for the likeliest tokens only", async () => {
  await using home = await tempHome();
  const folder = join(home.path, "wide");
  await writeSyntheticCheckpoint(folder, { ...TINY_CONFIGS.llama, hidden_size: 120, head_dim: 16 });
  const checkpoint = await openCheckpoint(folder);
  const logitsWith = async (head) => {
    const { shape, types } = layoutOf(checkpoint.shape, { runtime: "onnx", precision: "f32" });
    const [table] = tensorSpecs(shape);
    types[table.name] = head(ONNX_FORMAT.typeOf(shape, "q4_b128", table), types[table.name]);
    await writeOnnx(home.path, quantizedWeights(checkpoint, types));
    await using engine = await loadOnnx(home.path, shape, { threads: 1 });
    await engine.step([{ sequence: 0, tokens: [5, 9], logits: "none" }]);
    return [...await prefill(engine, 0, [200, 31])];
  };
  const exact = await logitsWith((_, f32) => f32);
  const order = [...exact.keys()].sort((a, b) => exact[b] - exact[a]);
  const error = (logits, tokens) => Math.hypot(...tokens.map((id) => logits[id] - exact[id]));
  const [plain, staged] = [await logitsWith((q4) => q4), await logitsWith(inTwoStages)];
  const [likely, unlikely] = [order.slice(0, 64), order.slice(-64)];
  assert.ok(error(staged, likely) < error(plain, likely) / 5);
  assert.ok(error(staged, unlikely) > 3 * error(staged, likely));
});
