// What Lathe's engine makes of some settings, told without loading it.
import type { EngineSettings } from "../engine.ts";
import type { Execution } from "../runtime.ts";
import { PAGE_TOKENS } from "./abi.ts";

export const STEP_TOKENS = 512;

export function nativeExecution(
  { cache_type }: EngineSettings,
  types: readonly string[],
): Execution {
  // These are a checkpoint's own types, and f16 does not have their range.
  const exact = types.every((type) => type === "F32" || type === "BF16");
  return {
    stepTokens: STEP_TOKENS,
    cacheType: cache_type ?? (exact ? "f32" : "f16"),
    flashAttention: true,
    promptsApart: false,
    overlapsReads: true,
    pageTokens: PAGE_TOKENS,
  };
}

export function nativeTunings(totalTokens: number): Partial<EngineSettings>[] {
  // A short cache is too small a part of a step for its type to matter.
  return totalTokens < 512 ? [{}] : [{}, { cache_type: "q8_0" }];
}
