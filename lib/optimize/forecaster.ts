// The policy's view of a candidate: its speed, and the settings that are worth timing.
import { usableThreads } from "../host/limits.ts";
import type { Measured } from "../measure/rows.ts";
import { productsMs, type TypeTimes } from "../measure/type_times.ts";
import type { Workload } from "../measure/workload.ts";
import type { Prediction, Predictor } from "../policy/predictor.ts";
import type { EngineSettings } from "../runtimes/engine.ts";
import { engineOf, ENGINES } from "../runtimes/registry.ts";
import type { Candidate } from "./candidates.ts";
import type { OptimizeRequest } from "./options.ts";
import type { SpeedForecast } from "./search.ts";
import type { Replayed } from "./traffic.ts";

export interface Tuning {
  settings: EngineSettings;
  /** Absent for an architecture that the policy does not know. */
  prediction?: Prediction;
}

export class Forecaster {
  /**
   * `timed` stands in for the policy where that does not know an architecture. With `typeTimes`, it
   * also tells one mix of types from the next, which the policy is too coarse for.
   */
  constructor(
    readonly predictor: Predictor,
    readonly request: OptimizeRequest,
    private timed: readonly { candidate: Candidate; timing: Measured; replay?: Replayed }[] = [],
    private typeTimes?: TypeTimes,
  ) {}

  /** The ways to run a candidate, the fastest first. The first leaves the cache's type alone. */
  tunings(
    { layout, recipe: { runtime }, engine }: Candidate,
    workload = this.request.workload,
  ): Tuning[] {
    const predicted = (settings: EngineSettings): Tuning => ({
      settings,
      prediction: layout && this.predictor.predict({ layout, runtime, settings, workload }),
    });
    const shares = [1, 2, 4].map((parts) => Math.ceil(usableThreads() / parts));
    const counts = this.request.threads ? [this.request.threads] : [...new Set(shares)];
    const others = ENGINES[engineOf(runtime, { engine })].tunings(
      workload.prompt_tokens + workload.output_tokens,
    );
    const all = counts.flatMap((threads) =>
      others.map((rest) => predicted({ threads, ...rest, engine }))
    )
      .sort((a, b) => decodeMs(a) - decodeMs(b));
    const first = all.find(({ settings }) => !settings.cache_type)!;
    return [first, ...all.filter((tuning) => tuning !== first)];
  }

  speeds(candidate: Candidate, workload: Workload = this.request.workload): SpeedForecast {
    const { prediction } = this.tunings(candidate, workload)[0];
    if (prediction) {
      const ms = workload === this.request.workload && this.#scaledDecodeMs(candidate);
      return ms ? { ...prediction, decode_ms_per_token: ms } : prediction;
    }
    // Speed and memory are taken to follow the size, from a timing if there is one.
    const { bytes, model } = candidate;
    const kin = this.timed.find(({ candidate }) => candidate.model === model);
    const stepMs = kin
      ? kin.timing.decode_ms_per_token * bytes / kin.candidate.bytes
      : 2 * bytes / this.predictor.host.bandwidth_gb_per_s / 1e6;
    const tokenMs = kin ? 1000 / kin.timing.prefill_tokens_per_s : stepMs / 4;
    return {
      decode_ms_per_token: stepMs,
      first_token_ms: tokenMs * workload.prompt_tokens,
      peak_memory_bytes: bytes + (kin ? kin.timing.peak_memory_bytes - kin.candidate.bytes : 0),
    };
  }

  /** From the variant that was timed last, by what the two spend on products. */
  #scaledDecodeMs(candidate: Candidate): number | undefined {
    const { typeTimes } = this;
    const ms = ({ layout, engine }: Candidate) =>
      typeTimes && layout && engine === "lathe" ? productsMs(typeTimes, layout) : undefined;
    const kin = this.timed.findLast(({ candidate: other }) =>
      other.model === candidate.model && ms(other)
    );
    const own = kin && ms(candidate);
    return own && kin.timing.decode_ms_per_token * own / ms(kin.candidate)!;
  }

  /** With a p95, scaled from the replay of the variant that is most like the candidate. */
  speedsUnderTraffic(candidate: Candidate): SpeedForecast & { p95_bound_ms?: number } {
    const distance = ({ candidate: { engine, bytes } }: { candidate: Candidate }) =>
      Math.abs(Math.log(bytes / candidate.bytes)) + (engine === candidate.engine ? 0 : 10);
    const [kin] = this.timed.filter(({ replay }) => replay?.p95_bound_ms)
      .sort((a, b) => distance(a) - distance(b));
    const own = this.speeds(candidate);
    if (!kin) return own;
    const ms = ({ first_token_ms, decode_ms_per_token }: SpeedForecast) =>
      first_token_ms + this.request.workload.output_tokens * decode_ms_per_token;
    return {
      ...own,
      p95_bound_ms: kin.replay!.p95_bound_ms! * ms(own) / ms(this.speeds(kin.candidate)),
    };
  }

  /** The first of these forms that fits in memory, with room to spare if any does. */
  firstThatFits(forms: readonly Candidate[]): Candidate | undefined {
    const first = (verdict: Prediction["verdict"]) =>
      forms.find((each) => (this.tunings(each)[0].prediction?.verdict ?? "fits") === verdict);
    return first("fits") ?? first("tight");
  }
}

export function decodeMs({ prediction }: Tuning): number {
  return prediction?.decode_ms_per_token ?? 0;
}
