import { ROW, type Row } from "../measure/rows.ts";
import { figuresOf, misses } from "../optimize/budget.ts";
import type { Limits, Outcome, Result } from "../optimize/result.ts";

/** What a name or a generated text must survive being. */
export const AWKWARD = `=1+1 "é", <b id=x>&amp;<!--<script>'`;

function madeUpOutcome(model: string, precision: string, prune: number, ms: number, loss: number) {
  const around = (value: number, by: number): [number, number] => [value - by, value + by];
  const speeds = {
    decode_ms_per_token: ms,
    first_token_ms: 8 * ms,
    prefill_tokens_per_s: 4000 / ms,
    decode_tokens_per_s: 1000 / ms,
    peak_memory_bytes: 4e7 * ms,
  };
  const outcome: Outcome = {
    model,
    runtime: precision.includes("_") ? "gguf" : "onnx",
    precision,
    prune,
    path: `variants/${precision}`,
    threads: 2,
    settings: { threads: 2, sequences: 1, context_tokens: 1024, gpu_layers: 0 },
    bytes: 3e7 * ms,
    predicted: {
      ...speeds,
      decode_ms_per_token: 1.1 * ms,
      decode_ms_interval: around(1.1 * ms, 0.2 * ms),
      first_token_ms_interval: around(8 * ms, ms),
      peak_memory_interval: around(4e7 * ms, 1e7),
      quality_loss: loss,
      verdict: "fits",
      outside_training: [],
      policy: "made-up",
    },
    measured: {
      ...speeds,
      decode_ms_quartiles: around(ms, 0.03 * ms),
      first_token_ms_quartiles: around(8 * ms, 0.2 * ms),
      rounds: 5,
      load_ms: 100,
      host_load: { other_cpus: 0, busy: false, throttled: false },
      perplexity: 30 * (1 + loss),
      perplexity_interval: around(30 * (1 + loss), 2),
      tokens: 4092,
      window_tokens: 1024,
      bits_per_byte: 1,
      quality_loss: loss,
      quality_loss_interval: around(loss, loss / 4),
      oes: 1000 / (ms * 30 * (1 + loss)),
    },
    check: {
      fault: null,
      repetition: 0,
      samples: [{ prompt: "Once", output: `</script></blockquote>${AWKWARD} by ${precision}` }],
    },
    misses: [],
  };
  return outcome;
}

/** A result with made-up figures, for tests. */
export function madeUpResult(model = AWKWARD, limits: Limits = { max_quality_loss: 0.05 }): Result {
  const variants = ([
    ["q4", 0.3, 4, 0.6],
    ["q4", 0, 5, 0.03],
    ["q4_k", 0, 6, 0.045],
    ["q8", 0, 8, 0.002],
    ["f32", 0, 17, 0],
  ] as const).map(([precision, prune, ms, loss]) =>
    madeUpOutcome(model, precision, prune, ms, loss)
  )
    .map((each) => ({ ...each, misses: misses(figuresOf(each), limits) }));
  const speeds = { bandwidth_gb_per_s: 25, gflops: 100, int8_gops: 300 };
  return {
    format: 1,
    objective: "speed",
    limits,
    choice: variants[1],
    infeasibility: null,
    baseline: variants[4],
    frontier: variants.filter(({ runtime }) => runtime === "onnx"),
    variants,
    candidates: 40,
    reasons: ["It is the fastest within the budget.", "Pruning did not pay."],
    warnings: ["The host was busy."],
    report: null,
    workload: { prompt_tokens: 32, output_tokens: 64, concurrency: 1 },
    host: {
      ...speeds,
      one_thread: speeds,
      key: "0123456789abcdef",
      cpu: "Made-up processor",
      os: "linux",
      arch: "x86_64",
      features: ["avx2"],
      threads: 2,
      cpu_quota: null,
      memory_bytes: 2 ** 33,
      versions: { deno: "2" },
      logical_cpus: 2,
      physical_cores: 2,
      cache_bytes: { l1d: null, l2: null, l3: null },
      gpus: [],
      load: { other_cpus: 0, busy: false, throttled: false },
      time: "2026-01-01T00:00:00.000Z",
    },
    provenance: {
      hash: "made-up",
      format: 1,
      source: "shipped",
      trained_rows: 100,
      trained_on_this_host: false,
      local_rows: 0,
      host_key: "0123456789abcdef",
    },
    time: "2026-01-01T00:00:00.000Z",
  };
}

/** What a sweep of these results' variants would have stored. */
export function madeUpRows(...results: Result[]): Row[] {
  return results.flatMap(({ variants, host, workload, time, baseline }) =>
    variants.flatMap(({ model, runtime, precision, prune, bytes, settings, measured }) => {
      const variant = { model, runtime, precision, prune, bytes, method: "calibrated" };
      const sizes = { id: `${model} ${precision} ${prune}`, parameters: 1e8, bits_per_weight: 8 };
      const common = { format: 1, time, host, variant: { ...variant, ...sizes } };
      const quality = {
        ...measured,
        baseline_perplexity: baseline.measured!.perplexity,
        bits_per_byte: Math.log2(measured!.perplexity) / 4,
      };
      return [
        ROW.parse({ ...common, kind: "timing", settings, workload, measured }),
        ROW.parse({ ...common, kind: "quality", evaluation: model, quality }),
      ];
    })
  );
}
