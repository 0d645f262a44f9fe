// Every format and every engine, under the names that flags, manifests and stored rows give them.
import { existsSync, readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { z } from "zod";
import { InputError } from "../base/errors.ts";
import { sum } from "../math/stats.ts";
import type { EngineSettings } from "./engine.ts";
import { GGUF_FORMAT } from "./gguf/format.ts";
import { statedContext } from "./gguf/shape_metadata.ts";
import { llamaCppExecution, llamaCppTunings } from "./llama_cpp/execution.ts";
import { nativeExecution, nativeTunings } from "./native/execution.ts";
import { ONNX_EXECUTION, ONNX_FORMAT } from "./onnx/format.ts";
import type { EngineKind, Format } from "./runtime.ts";

export type RuntimeName = keyof typeof FORMATS;
export type EngineName = keyof typeof ENGINES;

const GGUF: Format = {
  ...GGUF_FORMAT,
  searchedPrecisions: ["f16", "q8", "q6", "q5", "q4_k_m", "q4", "q3_k_m", "q2_k"],
  rescalesTiedTable: false,
  selfDescribing: true,
  firstEngine: "llama.cpp",
  contextTokens: statedContext,
  pathIn: (folder) => join(folder, "model.gguf"),
  async write(folder, weights, about) {
    await (await import("./gguf/write.ts")).writeGguf(this.pathIn(folder), weights, about);
    return statSync(this.pathIn(folder)).size;
  },
  checkTokenizer: async (folder, vocabSize) =>
    (await import("./gguf/vocabulary.ts")).vocabularyMetadata(folder, vocabSize),
  loadTokenizer: async (path) => (await import("./llama_cpp/tokenizer.ts")).loadGgufTokenizer(path),
};

const ONNX: Format = {
  ...ONNX_FORMAT,
  searchedPrecisions: ONNX_FORMAT.precisions,
  rescalesTiedTable: true,
  selfDescribing: false,
  firstEngine: "onnxruntime",
  contextTokens: (shape) => shape.contextTokens,
  pathIn: (folder) => folder,
  async write(folder, weights, { tokenizerFolder }) {
    await (await import("./onnx/write.ts")).writeOnnx(folder, weights);
    const bytes = sum(readdirSync(folder).map((file) => statSync(join(folder, file)).size));
    for (const file of (await import("../model/tokenizer.ts")).TOKENIZER_FILES) {
      const path = join(tokenizerFolder, file);
      if (existsSync(path)) await Deno.writeFile(join(folder, file), await Deno.readFile(path));
    }
    return bytes;
  },
  loadTokenizer: async (path) => (await import("../model/tokenizer.ts")).loadTokenizer(path),
};

const LATHE: EngineKind<RuntimeName> = {
  format: "gguf",
  spinMs: 2,
  async whyNot({ path, layout }, settings) {
    if (settings.flash_attention === false) return "only llama.cpp can switch flash attention off";
    const { whyNotNative, whyNotNativeLayout } = await import("./native/load.ts");
    return path
      ? await whyNotNative((await import("./gguf/file.ts")).openGguf(path), settings)
      : await whyNotNativeLayout(layout!, settings);
  },
  load: async ({ path }, settings) => (await import("./native/load.ts")).loadNative(path, settings),
  tunings: nativeTunings,
  execution: nativeExecution,
};

const LLAMA_CPP: EngineKind<RuntimeName> = {
  format: "gguf",
  roundsActivations: true,
  spinMs: 80,
  whyNot: (_, { cache_type, flash_attention }) =>
    Promise.resolve(
      cache_type === "q8_0" && flash_attention === false &&
        "a q8_0 cache needs flash attention, so switch it on or use an f16 cache",
    ),
  load: async ({ path }, settings) =>
    settings.gpu_layers
      ? (await import("./gpu/engine.ts")).loadOnGpu(path, settings)
      : (await import("./llama_cpp/engine.ts")).loadGguf(path, settings),
  tunings: llamaCppTunings,
  execution: llamaCppExecution,
};

const ONNX_RUNTIME: EngineKind<RuntimeName> = {
  format: "onnx",
  spinMs: 4,
  whyNot: (_, { gpu_layers = 0, cache_type = "f32", flash_attention }) =>
    Promise.resolve(
      (![0, "auto"].includes(gpu_layers) || cache_type !== "f32" || !!flash_attention) &&
        "--gpu-layers, --flash-attention and --cache-type are for GGUF variants only",
    ),
  async load({ path, layout }, settings) {
    const tokenizer = await ONNX.loadTokenizer(path);
    const engine = (await import("./onnx/engine.ts")).loadOnnx(path, layout!.shape, settings);
    return { engine, tokenizer, [Symbol.asyncDispose]: () => engine[Symbol.asyncDispose]() };
  },
  tunings: () => [{}],
  execution: () => ONNX_EXECUTION,
};

/** In both tables, the default is the first row that can do the job. */
export const FORMATS = { gguf: GGUF, onnx: ONNX };
export const ENGINES = { lathe: LATHE, "llama.cpp": LLAMA_CPP, onnxruntime: ONNX_RUNTIME };

export const RUNTIME_NAMES = Object.keys(FORMATS) as RuntimeName[];
export const RUNTIME_NAME = z.enum(RUNTIME_NAMES);
export const ENGINE_NAMES = Object.keys(ENGINES) as EngineName[];

/** The engine of a stored timing or choice. */
export function engineOf(runtime: RuntimeName, { engine }: Partial<EngineSettings>): EngineName {
  return engine ?? FORMATS[runtime].firstEngine as EngineName;
}

export function enginesFor(runtime: RuntimeName): EngineName[] {
  return ENGINE_NAMES.filter((name) => ENGINES[name].format === runtime);
}

/** The format that `--runtime` or `--engine` asks for, if either does. */
export function runtimeAskedBy(
  { runtime, engine }: { runtime?: RuntimeName; engine?: EngineName },
): RuntimeName | undefined {
  if (!engine) return runtime;
  if (!ENGINE_NAMES.includes(engine)) {
    throw new InputError(`There is no engine "${engine}": use ${ENGINE_NAMES.join(", ")}`);
  }
  const { format } = ENGINES[engine];
  if (!runtime || runtime === format) return format;
  throw new InputError(
    `--engine ${engine} runs ${format.toUpperCase()} variants only, not ${runtime.toUpperCase()}`,
  );
}
