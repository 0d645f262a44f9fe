// How many layers fit on the GPUs.
import { DEFAULT_CONTEXT_TOKENS, type EngineSettings } from "../engine.ts";
import type { GgufFile } from "../gguf/file.ts";
import { byteCount, type GgmlType } from "../gguf/types.ts";

/** For each GPU's driver, its kernels and the activations of one step. */
const RESERVE_BYTES = 768 * 2 ** 20;
const LONGER_CONTEXTS = [32_768, 16_384, 8192];

/** The memory that a model takes, in the pieces that llama.cpp places. */
export interface MemoryNeeds {
  /** Weights and cache, in the order that they move to a GPU: the head, then layers from the last. */
  movableBytes: number[];
  /** The token table stays on the host. */
  totalBytes: number;
}

export function footprint(
  file: GgufFile,
  cache: { tokens: number; type: GgmlType },
  stepTokens: number,
): MemoryNeeds {
  const heads = file.number("attention.head_count") ?? 0;
  const usualWidth = heads && (file.number("embedding_length") ?? 0) / heads;
  const pairWidth = (file.number("attention.key_length") ?? usualWidth) +
    (file.number("attention.value_length") ?? usualWidth);
  const cacheValues = cache.tokens * (file.number("attention.head_count_kv") ?? heads) * pairWidth;
  const layers = new Array<number>(file.number("block_count") ?? 0)
    .fill(byteCount(cache.type, cacheValues));
  let otherBytes = 0;
  for (const { name, bytes } of file.tensors) {
    const layer = Number(/^blk\.(\d+)\./.exec(name)?.[1]);
    if (layer < layers.length) layers[layer] += bytes;
    else otherBytes += bytes;
  }
  const named = (name: string) => file.tensors.find((tensor) => tensor.name === name);
  const head = named("output.weight") ?? named("token_embd.weight");
  const headBytes = head ? head.bytes + 4 * stepTokens * head.dims[0] : 0;
  return {
    movableBytes: [headBytes, ...layers.toReversed()],
    totalBytes: layers.reduce((sum, bytes) => sum + bytes, otherBytes),
  };
}

/** How many layers to offload. The head counts as one, as it does for llama.cpp's `-ngl`. */
export function layersToOffload(
  asked: NonNullable<EngineSettings["gpu_layers"]>,
  { movableBytes }: MemoryNeeds,
  freeBytesByGpu: readonly number[],
): number {
  if (asked === "all") return movableBytes.length;
  if (asked !== "auto") return Math.min(asked, movableBytes.length);
  let layers = movableBytes.length;
  while (layers && !fits(movableBytes.slice(0, layers).reverse(), freeBytesByGpu)) layers--;
  return layers;
}

/**
 * The context where none is asked for. It is longer if the whole model then takes at most half of
 * what is free on the GPUs, and of the host's memory, which must hold it should they fail.
 */
export function usualContext(
  needsAt: (contextTokens: number) => MemoryNeeds,
  freeBytesByGpu: readonly number[],
  hostBytes: number,
): number {
  const halves = freeBytesByGpu.map((bytes) => bytes / 2);
  return LONGER_CONTEXTS.find((tokens) => {
    const { movableBytes, totalBytes } = needsAt(tokens);
    return totalBytes <= hostBytes / 2 && fits(movableBytes.toReversed(), halves);
  }) ?? DEFAULT_CONTEXT_TOKENS;
}

/** llama.cpp deals out runs of layers by count, in proportion to each GPU's free memory. */
function fits(layerBytes: number[], freeBytesByGpu: readonly number[]): boolean {
  const totalFree = freeBytesByGpu.reduce((sum, bytes) => sum + bytes, 0);
  let [dealtFree, first] = [0, 0];
  return totalFree > 0 && freeBytesByGpu.every((freeBytes) => {
    dealtFree += freeBytes;
    const share = layerBytes.slice(first, Math.ceil(layerBytes.length * dealtFree / totalFree));
    first += share.length;
    return !share.length || share.reduce((sum, bytes) => sum + bytes, RESERVE_BYTES) <= freeBytes;
  });
}
