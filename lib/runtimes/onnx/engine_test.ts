import { join } from "node:path";
import { tempHome } from "../../base/testing.ts";
import { compile } from "../../variant/compile.ts";
import { loadVariant } from "../../variant/target.ts";
import { prefill } from "../engine.ts";
import { assertClose, engineSuite } from "../suite.ts";
import { writeSyntheticCheckpoint } from "../../model/synthetic.ts";
import { TINY_CONFIGS, tinyNames } from "../../model/testing.ts";
import { loadOnnx } from "./engine.ts";
import { ONNX_FORMAT } from "./format.ts";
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
  tinyNames((shape) => !ONNX_FORMAT.whyNot(shape)),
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
