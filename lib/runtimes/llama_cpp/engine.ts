import { InputError } from "../../base/errors.ts";
import { formatBytes } from "../../base/units.ts";
import {
  DEFAULT_CONTEXT_TOKENS,
  type EngineSettings,
  type GpuUse,
  type LoadedModel,
} from "../engine.ts";
import { usableMemoryBytes } from "../../host/limits.ts";
import { sum } from "../../math/stats.ts";
import { CONTEXT_PARAMS, FLASH_ATTENTION, MAX_SEQUENCES, MAX_THREADS } from "./abi.ts";
import { LlamaEngine } from "./context.ts";
import type { GgufFile } from "../gguf/file.ts";
import { CACHE_PAD_TOKENS, llamaCppExecution, STEP_TOKENS } from "./execution.ts";
import { type Device, preferredDevices } from "./gpus.ts";
import { alignUp } from "../gguf/header.ts";
import { loadModel, native, threadPool } from "./native.ts";
import { footprint, layersToOffload, type MemoryNeeds, usualContext } from "./placement.ts";
import { tokenizerOf, vocabularyOptions } from "./tokenizer.ts";
import { openTriedGguf, tryInChild } from "./trial.ts";
import { requireLlamaCppHeeds } from "../gguf/foreign_keys.ts";
import { ROPE_TENSORS } from "../gguf/shape.ts";
import { type GgmlType, ggmlType } from "../gguf/types.ts";

const SOFTWARE_RENDERER = /llvmpipe|swiftshader/i;

/** Loads a GGUF file, or a model's splits from the path of any of them, into this process. */
export async function loadGguf(path: string, settings: EngineSettings): Promise<LoadedModel> {
  const { threads, sequences = 1, context_tokens: askedTokens = DEFAULT_CONTEXT_TOKENS } = settings;
  checkRange("threads", threads, 1, MAX_THREADS);
  checkRange("sequences", sequences, 1, MAX_SEQUENCES);
  checkRange("context tokens", askedTokens, 1, 2 ** 31);
  const file = await openTriedGguf(path);
  requireLlamaCppHeeds(file);
  const { cacheType, flashAttention } = attention(file, settings);
  const gpus = settings.gpu_layers ? await preferredDevices() : [];
  const cacheFor = (tokens: number) => alignUp(sequences * tokens, CACHE_PAD_TOKENS);
  const needsAt = (tokens: number) =>
    footprint(file, { tokens: cacheFor(tokens), type: cacheType }, STEP_TOKENS);
  const contextTokens = Math.min(
    settings.context_tokens ?? usualContext(needsAt, freeBytesOf(gpus), usableMemoryBytes()),
    file.number("context_length") || Infinity,
  );
  const cacheTokens = cacheFor(contextTokens);
  const gpu = place(file, settings, needsAt(contextTokens), cacheTokens, gpus);

  const lib = native();
  const cannot = (what: string) =>
    new Error(
      `llama.cpp cannot ${what} of ${path}, most likely for lack of ` +
        `${gpu ? "GPU memory: lower --gpu-layers" : "memory: shorten the context"} ` +
        `(LATHE_DEBUG=1 shows its log)`,
    );
  using stack = new DisposableStack();
  const model = await loadModel(lib, file.paths, {
    ...vocabularyOptions(file),
    metadata: longRopeOverride(file, contextTokens, cacheTokens),
    devices: gpus.map(({ device }) => device),
    gpuLayers: gpu?.layers,
  });
  if (!model) {
    await tryInChild(file, "weights");
    throw cannot("load the weights");
  }
  stack.defer(() => lib.llama_model_free(model));
  const tokenizer = stack.use(tokenizerOf(file, model));
  const { pool } = stack.use(threadPool(lib, threads));
  // It would take minutes to compile the kernels for batches and for flash attention.
  const isSoftware = SOFTWARE_RENDERER.test(gpu?.name ?? "");
  const params = CONTEXT_PARAMS.fill({
    n_ctx: cacheTokens,
    n_batch: STEP_TOKENS,
    n_ubatch: isSoftware ? 1 : STEP_TOKENS,
    n_seq_max: sequences,
    n_threads: threads,
    n_threads_batch: threads,
    flash_attn_type: isSoftware && cacheType.blockSize === 1 ? FLASH_ATTENTION.off : flashAttention,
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
  const sizes = { vocabSize, contextTokens, sequences, gpu };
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

function freeBytesOf(gpus: readonly Device[]): number[] {
  return gpus.map(({ gpu }) => gpu.free_memory_bytes);
}

/** Nothing for the CPU alone. Throws if the GPUs or the host lack the memory. */
function place(
  file: GgufFile,
  { gpu_layers: asked = 0 }: EngineSettings,
  needs: MemoryNeeds,
  cacheTokens: number,
  gpus: readonly Device[],
): GpuUse | undefined {
  const freeBytes = freeBytesOf(gpus);
  const gpuLayers = layersToOffload(asked, needs, freeBytes);
  const name = gpus.map(({ gpu }) => gpu.name).join(" and ");
  if (asked !== 0 && !name) throw new Error("llama.cpp finds no device");
  if (asked !== 0 && !gpuLayers) {
    throw new Error(`no layer fits in the ${formatBytes(sum(freeBytes))} that are free on ${name}`);
  }

  const hostBytes = needs.movableBytes.slice(0, gpuLayers)
    .reduce((left, bytes) => left - bytes, needs.totalBytes);
  if (hostBytes > usableMemoryBytes()) {
    throw new InputError(
      `${file.paths[0]} needs ${formatBytes(hostBytes)} with a cache of ${cacheTokens} tokens, ` +
        `and this machine allows ${formatBytes(usableMemoryBytes())}: use a lower precision, a ` +
        `shorter context or fewer slots`,
    );
  }
  return gpuLayers
    ? { name, layers: gpuLayers, totalLayers: needs.movableBytes.length }
    : undefined;
}
