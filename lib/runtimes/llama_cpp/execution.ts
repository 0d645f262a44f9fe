// What llama.cpp makes of some settings, told without loading it.
import type { EngineSettings } from "../engine.ts";
import type { Execution } from "../runtime.ts";

export const STEP_TOKENS = 512;
/** llama.cpp sizes its cache, and attends, in multiples of this. */
export const CACHE_PAD_TOKENS = 256;

export function llamaCppExecution(
  { cache_type, flash_attention }: EngineSettings,
  types: readonly string[],
): Execution {
  const exact = types.every((type) => type === "F32");
  // An f32 file is a baseline, so nothing is rounded unless a setting asks for it.
  const cacheType = cache_type ?? (exact && !flash_attention ? "f32" : "f16");
  return {
    stepTokens: STEP_TOKENS,
    cacheType,
    // Flash attention would round an f32 cache to f16 at every step.
    flashAttention: flash_attention ?? cacheType !== "f32",
    promptsApart: false,
    sharedCacheRun: CACHE_PAD_TOKENS,
  };
}

export function llamaCppTunings(totalTokens: number): Partial<EngineSettings>[] {
  const tunings = [{ flash_attention: false }, { flash_attention: true }];
  // A short cache is too small a part of a step for its type to matter.
  if (totalTokens < CACHE_PAD_TOKENS) return tunings;
  return [...tunings, { flash_attention: true, cache_type: "q8_0" }];
}
