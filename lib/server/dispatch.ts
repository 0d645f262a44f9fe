// The statistics of `GET /metrics/dispatch`.
import { z } from "zod";

/** Each bin is this much wider than the last, so that its middle is within 1% of all of it. */
const GROWTH = 1.02;
const LEAST_MS = 1e-6;
const HISTOGRAM_BOUNDS_MS = [0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 50, 100, 250, 500, 1000, 5000];

const figure = z.number().nullable();
const SERIES = z.object({
  count: z.number(),
  sum_ms: figure,
  mean_ms: figure,
  min_ms: figure,
  max_ms: figure,
  variance_ms2: figure.describe("Of the population"),
  stddev_ms: figure,
  coefficient_of_variation: figure,
  p50_ms: figure,
  p95_ms: figure,
  p99_ms: figure,
  histogram: z.array(
    z.object({ label: z.string(), above_ms: z.number(), up_to_ms: figure, count: z.number() }),
  ),
});

export const DISPATCH = z.object({
  cpu: SERIES,
  gpu: SERIES.describe("Steps with any layer on a GPU"),
  overall: z.object({
    count: z.number(),
    partly_offloaded_count: z.number().describe("GPU steps that left some layers on the CPU"),
    gpu_share: figure,
    gpu_speedup: figure.describe("The mean CPU step over the mean GPU step"),
    dispatches_per_s: z.number(),
    time_since_reset_s: z.number(),
  }),
});

/** Durations in constant memory. */
class Series {
  count = 0;
  mean = 0;
  #squares = 0;
  #min = Infinity;
  #max = 0;
  readonly #bins = new Map<number, number>();
  readonly #histogram = Array<number>(HISTOGRAM_BOUNDS_MS.length + 1).fill(0);

  add(ms: number): void {
    const offset = ms - this.mean;
    this.mean += offset / ++this.count;
    this.#squares += offset * (ms - this.mean);
    this.#min = Math.min(this.#min, ms);
    this.#max = Math.max(this.#max, ms);
    const bin = Math.round(Math.log(Math.max(ms, LEAST_MS)) / Math.log(GROWTH));
    this.#bins.set(bin, (this.#bins.get(bin) ?? 0) + 1);
    this.#histogram[HISTOGRAM_BOUNDS_MS.findLastIndex((bound) => bound < ms) + 1]++;
  }

  summary(): z.infer<typeof SERIES> {
    const { count, mean } = this;
    const known = (value: number) => count && Number.isFinite(value) ? value : null;
    const variance = this.#squares / count;
    return {
      count,
      sum_ms: known(mean * count),
      mean_ms: known(mean),
      min_ms: known(this.#min),
      max_ms: known(this.#max),
      variance_ms2: known(variance),
      stddev_ms: known(Math.sqrt(variance)),
      coefficient_of_variation: known(Math.sqrt(variance) / mean),
      p50_ms: known(this.#percentile(50)),
      p95_ms: known(this.#percentile(95)),
      p99_ms: known(this.#percentile(99)),
      histogram: this.#histogram.map((count, index) => {
        const above_ms = HISTOGRAM_BOUNDS_MS[index - 1] ?? 0;
        const up_to_ms = HISTOGRAM_BOUNDS_MS.at(index) ?? null;
        const label = up_to_ms === null ? `over ${above_ms} ms` : `${above_ms} to ${up_to_ms} ms`;
        return { label, above_ms, up_to_ms, count };
      }),
    };
  }

  /** By nearest rank. */
  #percentile(percent: number): number {
    let left = Math.ceil(percent * this.count / 100);
    const bins = [...this.#bins].sort(([a], [b]) => a - b);
    const [bin] = bins.find(([, count]) => (left -= count) <= 0) ?? [NaN];
    return Math.min(this.#max, Math.max(this.#min, GROWTH ** bin));
  }
}

/** How long forward passes take, by device. */
export class DispatchStats {
  readonly #cpu = new Series();
  readonly #gpu = new Series();
  readonly #sinceMs = performance.now();
  #partlyOffloaded = 0;

  add(ms: number, gpuShare: number): void {
    (gpuShare > 0 ? this.#gpu : this.#cpu).add(ms);
    if (gpuShare > 0 && gpuShare < 1) this.#partlyOffloaded++;
  }

  summary(): z.infer<typeof DISPATCH> {
    const [cpu, gpu] = [this.#cpu, this.#gpu];
    const count = cpu.count + gpu.count;
    const seconds = (performance.now() - this.#sinceMs) / 1000;
    return {
      cpu: cpu.summary(),
      gpu: gpu.summary(),
      overall: {
        count,
        partly_offloaded_count: this.#partlyOffloaded,
        gpu_share: count ? gpu.count / count : null,
        gpu_speedup: cpu.count && gpu.count ? cpu.mean / gpu.mean : null,
        dispatches_per_s: count && count / seconds,
        time_since_reset_s: seconds,
      },
    };
  }
}
