import type { EngineSettings, Runtime } from "../engine/engine.ts";
import { usableThreads } from "../host/limits.ts";
import type { Prediction, Predictor } from "../policy/predictor.ts";
import type { Rung } from "./ladder.ts";
import type { Request } from "./options.ts";

/** Below this much context the cache is too small a part of a step for its type to matter. */
const LONG_CONTEXT_TOKENS = 256;

export interface Tuning {
  settings: EngineSettings;
  /** Absent for an architecture that the policy does not know. */
  prediction?: Prediction;
}

/** The ways to run a rung, those predicted fastest first. The first leaves the cache's type alone. */
export function tunings(rung: Rung, predictor: Predictor, request: Request): Tuning[] {
  const { layout, recipe: { runtime } } = rung;
  const all = settingOptions(runtime, request).map((settings) => ({
    settings,
    prediction: layout &&
      predictor.predict({ layout, runtime, settings, workload: request.workload }),
  })).sort((a, b) =>
    (a.prediction?.decode_ms_per_token ?? 0) - (b.prediction?.decode_ms_per_token ?? 0)
  );
  const first = all.find(({ settings }) => !settings.cacheType)!;
  return [first, ...all.filter((tuning) => tuning !== first)];
}

function settingOptions(runtime: Runtime, { threads, workload }: Request): EngineSettings[] {
  const most = usableThreads();
  const counts = threads
    ? [threads]
    : [...new Set([most, Math.ceil(most / 2), Math.ceil(most / 4)])];
  const long = workload.prompt_tokens + workload.output_tokens >= LONG_CONTEXT_TOKENS;
  const attention: Partial<EngineSettings>[] = runtime === "onnx" ? [{}] : [
    { flashAttention: false },
    { flashAttention: true },
    ...long ? [{ flashAttention: true, cacheType: "q8_0" as const }] : [],
  ];
  return counts.flatMap((threads) => attention.map((rest) => ({ threads, ...rest })));
}
