import { existsSync, readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { InputError } from "../../base/errors.ts";
import { sum } from "../../math/stats.ts";
import type { Runtime } from "../runtime.ts";
import { INT8_TOKENS, inTwoStages, ONNX_FORMAT, STEP_TOKENS } from "./format.ts";

export const ONNX: Runtime = {
  format: ONNX_FORMAT,
  // The 4-bit kernel beats the 8-bit one only on large blocks.
  mixedWith: "q4_b128",
  mixedHead: inTwoStages,
  rescalesTiedTable: true,
  selfDescribing: false,

  pathIn: (folder) => folder,
  async write(folder, weights, { tokenizerFolder }) {
    await (await import("./write.ts")).writeOnnx(folder, weights);
    const bytes = sum(readdirSync(folder).map((file) => statSync(join(folder, file)).size));
    for (const file of (await import("../../model/tokenizer.ts")).TOKENIZER_FILES) {
      const path = join(tokenizerFolder, file);
      if (existsSync(path)) await Deno.writeFile(join(folder, file), await Deno.readFile(path));
    }
    return bytes;
  },
  checkSettings({ gpu_layers = 0, cache_type = "f32", flash_attention, engine }) {
    if (gpu_layers !== 0 && gpu_layers !== "auto") {
      throw new InputError(
        "ONNX variants run on the CPU only: use a GGUF variant with --gpu-layers",
      );
    }
    if (cache_type !== "f32" || flash_attention || engine) {
      throw new InputError(
        "--engine, --flash-attention and --cache-type are for GGUF variants only",
      );
    }
  },
  withEngine: (_, settings) => Promise.resolve(settings),
  firstEngine: "onnxruntime",
  async load({ path, layout }, settings) {
    const { loadOnnx } = await import("./engine.ts");
    const tokenizer = await this.loadTokenizer(path);
    const { shape, types } = layout!;
    const int8_batches = settings.int8_batches && Object.values(types).some(({ grid }) => grid);
    const engine = await loadOnnx(path, shape, { ...settings, int8_batches });
    return { engine, tokenizer, [Symbol.asyncDispose]: () => engine[Symbol.asyncDispose]() };
  },
  loadTokenizer: async (path) => (await import("../../model/tokenizer.ts")).loadTokenizer(path),

  searchedPrecisions: ONNX_FORMAT.precisions,
  tunings: () => [{}],
  fasterPrompts: { int8_batches: true },
  execution: ({ int8_batches }) => ({
    stepTokens: STEP_TOKENS,
    cacheType: "f32",
    flashAttention: false,
    promptsApart: true,
    int8FromTokens: int8_batches ? INT8_TOKENS : undefined,
  }),
};
