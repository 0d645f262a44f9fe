// Which engine settings are worth timing for a variant.
import type { EngineSettings } from "../runtimes/engine.ts";
import { usableThreads } from "../host/limits.ts";
import type { Prediction, Predictor } from "../policy/predictor.ts";
import { type RuntimeName, RUNTIMES } from "../runtimes/registry.ts";
import type { Rung } from "./ladder.ts";
import type { OptimizeRequest } from "./options.ts";

const LEAST_INT8_GAIN = 0.1;

export interface Tuning {
  settings: EngineSettings;
  /** Absent for an architecture that the policy does not know. */
  prediction?: Prediction;
}

/**
 * The ways to run a rung, those predicted fastest first. The first leaves the cache's type alone.
 * They agree on int8 batches, which no race of decoding speeds could decide.
 */
export function tunings(rung: Rung, predictor: Predictor, request: OptimizeRequest): Tuning[] {
  const { layout, recipe: { runtime } } = rung;
  const predicted = (settings: EngineSettings): Tuning => ({
    settings,
    prediction: layout &&
      predictor.predict({ layout, runtime, settings, workload: request.workload }),
  });
  const all = settingOptions(runtime, request).map(predicted).sort((a, b) =>
    (a.prediction?.decode_ms_per_token ?? 0) - (b.prediction?.decode_ms_per_token ?? 0)
  );
  const first = all.find(({ settings }) => !settings.cache_type)!;
  const plain = [first, ...all.filter((tuning) => tuning !== first)];
  const { fasterPrompts } = RUNTIMES[runtime];
  if (!fasterPrompts) return plain;
  const int8 = plain.map(({ settings }) => predicted({ ...settings, ...fasterPrompts }));
  return paysOff(int8[0].prediction!, first.prediction!, request) ? int8 : plain;
}

/** Int8 batches cost memory and a little quality, so the first token or the request must gain. */
export function paysOff(
  int8: Prediction,
  plain: Prediction,
  { budget: { objective, limits }, workload }: Pick<OptimizeRequest, "budget" | "workload">,
): boolean {
  const requestMs = (each: Prediction) =>
    each.first_token_ms + workload.output_tokens * each.decode_ms_per_token;
  if (int8.verdict !== "fits" || int8.peak_memory_bytes > (limits.max_memory_bytes ?? Infinity)) {
    return false;
  }
  if (plain.first_token_ms > (limits.max_first_token_ms ?? Infinity)) {
    return int8.first_token_ms < plain.first_token_ms;
  }
  return (objective === "speed" || objective === "oes") &&
    requestMs(int8) <= (1 - LEAST_INT8_GAIN) * requestMs(plain);
}

function settingOptions(
  runtime: RuntimeName,
  { threads, workload }: OptimizeRequest,
): EngineSettings[] {
  const most = usableThreads();
  const counts = threads
    ? [threads]
    : [...new Set([most, Math.ceil(most / 2), Math.ceil(most / 4)])];
  const others = RUNTIMES[runtime].tunings(workload.prompt_tokens + workload.output_tokens);
  return counts.flatMap((threads) => others.map((rest) => ({ threads, ...rest })));
}
