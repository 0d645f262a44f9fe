import { InputError } from "../../base/errors.ts";
import { formatBytes } from "../../base/units.ts";
import { DEFAULT_CONTEXT_TOKENS, type EngineSettings, type LoadedModel } from "../engine.ts";
import { usableMemoryBytes } from "../../host/limits.ts";
import { CONTEXT_PARAMS, FLASH_ATTENTION, MAX_SEQUENCES, MAX_THREADS } from "./abi.ts";
import { LlamaEngine } from "./context.ts";
import type { GgufFile } from "../gguf/file.ts";
import { CACHE_PAD_TOKENS, llamaCppExecution, STEP_TOKENS } from "./execution.ts";
import { gpuDevices } from "./gpus.ts";
import { alignUp } from "../gguf/header.ts";
import { loadModel, native, threadPool } from "./native.ts";
import { footprint, layersToOffload } from "./placement.ts";
import { tokenizerOf, vocabularyOptions } from "./tokenizer.ts";
import { openTriedGguf, tryInChild } from "./trial.ts";
import { requireLlamaCppHeeds } from "../gguf/foreign_keys.ts";
import { ROPE_TENSORS } from "../gguf/shape.ts";
import { type GgmlType, ggmlType } from "../gguf/types.ts";

/** Loads a GGUF file, or a model's splits from the path of any of them. */
export async function loadGguf(path: string, settings: EngineSettings): Promise<LoadedModel> {
  const { threads, sequences = 1, context_tokens: askedTokens = DEFAULT_CONTEXT_TOKENS } = settings;
  checkRange("threads", threads, 1, MAX_THREADS);
  checkRange("sequences", sequences, 1, MAX_SEQUENCES);
  checkRange("context tokens", askedTokens, 1, 2 ** 31);
  const file = await openTriedGguf(path);
  requireLlamaCppHeeds(file);
  const contextTokens = Math.min(askedTokens, file.number("context_length") || Infinity);
  const cacheTokens = alignUp(sequences * contextTokens, CACHE_PAD_TOKENS);
  const { cacheType, flashAttention } = attention(file, settings);
  const { devices, gpuLayers, gpuShare } = await place(file, settings, cacheTokens, cacheType);

  const lib = native();
  const cannot = (what: string) =>
    new Error(
      `llama.cpp cannot ${what} of ${path}, most likely for lack of ` +
        `${gpuLayers ? "GPU memory: lower --gpu-layers" : "memory: shorten the context"} ` +
        `(LATHE_DEBUG=1 shows its log)`,
    );
  using stack = new DisposableStack();
  const model = await loadModel(lib, file.paths, {
    ...vocabularyOptions(file),
    metadata: longRopeOverride(file, contextTokens, cacheTokens),
    devices,
    gpuLayers,
  });
  if (!model) {
    await tryInChild(file, "weights");
    throw cannot("load the weights");
  }
  stack.defer(() => lib.llama_model_free(model));
  const tokenizer = stack.use(tokenizerOf(file, model));
  const { pool } = stack.use(threadPool(lib, threads));
  const params = CONTEXT_PARAMS.fill({
    n_ctx: cacheTokens,
    n_batch: STEP_TOKENS,
    n_ubatch: STEP_TOKENS,
    n_seq_max: sequences,
    n_threads: threads,
    n_threads_batch: threads,
    flash_attn_type: flashAttention,
    type_k: cacheType.id,
    type_v: cacheType.id,
    // Any mix of sequences and lengths then takes one pass over the weights.
    kv_unified: true,
  }, lib.llama_context_default_params());
  const context = await lib.llama_init_from_model(model, params);
  if (!context) throw cannot("make the context");
  stack.defer(() => lib.llama_free(context));
  lib.llama_attach_threadpool(context, pool, pool);

  const vocabSize = lib.llama_vocab_n_tokens(lib.llama_model_get_vocab(model));
  const sizes = { vocabSize, contextTokens, sequences, gpuShare };
  const engine = new LlamaEngine({ model, context }, sizes, stack.move());
  return { engine, tokenizer, [Symbol.asyncDispose]: () => engine[Symbol.asyncDispose]() };
}

/**
 * llama.cpp takes LongRoPE's long factors once the cache outgrows the original context. Ours holds
 * many sequences, and it is the length of one that counts.
 */
function longRopeOverride(file: GgufFile, contextTokens: number, cacheTokens: number) {
  const key = "rope.scaling.original_context_length";
  const isShort = contextTokens <= (file.number(key) ?? Infinity) &&
    file.tensors.some(({ name }) => name === ROPE_TENSORS.long);
  return isShort ? { [`${file.architecture}.${key}`]: cacheTokens } : undefined;
}

function checkRange(name: string, value: number, min: number, max: number): void {
  if (!Number.isInteger(value) || value < min || value > max) {
    throw new InputError(`llama.cpp takes ${min} to ${max} ${name}, not ${value}`);
  }
}

function attention(
  file: GgufFile,
  settings: EngineSettings,
): { cacheType: GgmlType; flashAttention: number } {
  const types = file.tensors.map(({ type }) => type.name);
  const { cacheType: name, flashAttention } = llamaCppExecution(settings, types);
  const cacheType = ggmlType(name.toUpperCase());
  const headWidth = file.number("attention.key_length") ??
    file.number("embedding_length")! / file.number("attention.head_count")!;
  if (headWidth % cacheType.blockSize) {
    throw new InputError(
      `A ${name} cache needs a head width that is a multiple of ${cacheType.blockSize}, and ` +
        `${file.paths[0]} has ${headWidth}: use an f16 cache`,
    );
  }
  const mode = settings.flash_attention ? "on" : flashAttention ? "auto" : "off";
  return { cacheType, flashAttention: FLASH_ATTENTION[mode] };
}

async function place(
  file: GgufFile,
  { gpu_layers: asked = 0 }: EngineSettings,
  cacheTokens: number,
  cacheType: GgmlType,
): Promise<{ devices: Deno.PointerValue[]; gpuLayers: number; gpuShare: number }> {
  if (asked !== "auto" && asked !== "all") checkRange("GPU layers", asked, 0, 2 ** 31);
  const found = asked === 0 ? [] : await gpuDevices();
  const discrete = found.filter(({ gpu }) => !gpu.integrated);
  const gpus = discrete.length ? discrete : found.slice(0, 1);
  const needs = footprint(file, { tokens: cacheTokens, type: cacheType }, STEP_TOKENS);
  const gpuLayers = layersToOffload(asked, needs, gpus.map(({ gpu }) => gpu.free_memory_bytes));

  const hostBytes = needs.movableBytes.slice(0, gpuLayers)
    .reduce((left, bytes) => left - bytes, needs.totalBytes);
  if (hostBytes > usableMemoryBytes()) {
    throw new InputError(
      `${file.paths[0]} needs ${formatBytes(hostBytes)} with a cache of ${cacheTokens} tokens, ` +
        `and this machine allows ${formatBytes(usableMemoryBytes())}: use a lower precision, a ` +
        `shorter context or fewer slots`,
    );
  }
  return {
    devices: gpuLayers ? gpus.map(({ device }) => device) : [],
    gpuLayers,
    gpuShare: gpuLayers / needs.movableBytes.length,
  };
}
