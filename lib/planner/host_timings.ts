// A variant's times on this host at any batch: the policy's, scaled to its own timings if it has any.
import type { TimingRow } from "../measure/rows.ts";
import type { Workload } from "../measure/workload.ts";
import type { Prediction } from "../policy/predictor.ts";
import type { Basis } from "./host_schemas.ts";
import type { Service } from "./queue.ts";

/** A timing counts as one of the asked lengths if both of its own are within this factor. */
const NEAR = 1.1;

type Lengths = Omit<Workload, "concurrency">;
type Timing = Pick<TimingRow, "workload" | "measured">;
type Time = "decode_ms_per_token" | "first_token_ms";
type Predict = (
  workload: Workload,
) => Pick<Prediction, Time | "decode_ms_interval" | "first_token_ms_interval">;
/** The fast end of the policy's interval, or the slow one. */
type End = 0 | 1;

const INTERVALS = {
  decode_ms_per_token: "decode_ms_interval",
  first_token_ms: "first_token_ms_interval",
} as const;

export class HostTimings {
  /** For each batch that was timed, the timing at the nearest lengths. The smallest batch is first. */
  #timings: Timing[];
  #predictions = new Map<string, ReturnType<Predict>>();

  /** @param timings Of this variant with these settings, oldest first. */
  constructor(private lengths: Lengths, private predict: Predict, timings: readonly Timing[]) {
    this.#timings = [...Map.groupBy(timings, ({ workload }) => workload.concurrency)]
      .sort(([a], [b]) => a - b)
      .map(([, same]) =>
        same.reduce((best, each) => this.#factorOff(each) <= this.#factorOff(best) ? each : best)
      );
    // Timings of the asked lengths must not be bent by others that lie between them.
    const batches = this.#timedBatches();
    this.#timings = this.#timings.filter(({ workload: { concurrency } }) =>
      batches.includes(concurrency) || concurrency < batches[0] || !(concurrency < batches.at(-1)!)
    );
  }

  service(slots: number, end?: End): Service {
    const stepMs: number[] = [];
    for (let batch = 1; batch <= slots; batch++) {
      // Noise must not make a larger batch the quicker one.
      stepMs.push(Math.max(stepMs.at(-1) ?? 0, this.#ms("decode_ms_per_token", batch, end)));
    }
    const { prompt_tokens: promptTokens, output_tokens: outputTokens } = this.lengths;
    return { promptTokens, outputTokens, promptMs: this.#ms("first_token_ms", 1, end), stepMs };
  }

  basis(slots: number): Basis {
    return !this.#timings.length ? "predicted" : this.untimed(slots).length ? "scaled" : "measured";
  }

  /** The batches to time, so that all from 1 to `slots` lie between timings of the asked lengths. */
  untimed(slots: number): number[] {
    const timed = this.#timedBatches();
    return [...new Set([1, slots])]
      .filter((batch) => !timed.some((other) => batch === 1 ? other === 1 : other >= batch));
  }

  #timedBatches(): number[] {
    return this.#timings.filter((each) => this.#factorOff(each) <= NEAR)
      .map(({ workload }) => workload.concurrency);
  }

  #factorOff({ workload }: Timing): number {
    const ratios = (["prompt_tokens", "output_tokens"] as const)
      .map((name) => workload[name] / this.lengths[name]);
    return Math.max(...ratios.flatMap((ratio) => [ratio, 1 / ratio]));
  }

  #ms(time: Time, concurrency: number, end?: End): number {
    const predicted = this.#predicted({ ...this.lengths, concurrency });
    const ms = end === undefined ? predicted[time] : predicted[INTERVALS[time]][end];
    return ms / this.#ratio(time, concurrency);
  }

  /** Of predicted to measured, between the two timed batches around this one, or at the nearest. */
  #ratio(time: Time, batch: number): number {
    const timings = this.#timings;
    if (!timings.length) return 1;
    const below = timings.findLast(({ workload }) => workload.concurrency <= batch) ?? timings[0];
    const above = timings.find(({ workload }) => workload.concurrency >= batch) ?? below;
    const [low, high] = [below, above].map(({ workload, measured }) =>
      this.#predicted(workload)[time] / measured[time]
    );
    const [from, to] = [below, above].map(({ workload }) => workload.concurrency);
    return from === to ? low : low + (high - low) * (batch - from) / (to - from);
  }

  #predicted(workload: Workload) {
    return this.#predictions.getOrInsertComputed(
      JSON.stringify(workload),
      () => this.predict(workload),
    );
  }
}
