import type { GpuSpec, ModelSize, Precision } from "./catalog.ts";

/** Activations and the runtime's own buffers, as a share of weights and cache. */
const OVERHEAD = 0.1;
const FITS_UP_TO = 0.9;
const TIGHT_UP_TO = 0.98;

const FORMATS = {
  fp4: { peak: "fp4_tflops", weightBits: 4, cacheBytes: 1 },
  fp8: { peak: "fp8_tflops", weightBits: 8, cacheBytes: 1 },
  int8: { peak: "int8_tops", weightBits: 8, cacheBytes: 1 },
  fp16: { peak: "fp16_tflops", weightBits: 16, cacheBytes: 2 },
  bf16: { peak: "fp16_tflops", weightBits: 16, cacheBytes: 2 },
} as const;

export interface ModelOnGpu {
  gpu: GpuSpec;
  model: ModelSize;
  precision: Precision;
}

interface BatchShape {
  batch_size: number;
  input_tokens: number;
  output_tokens: number;
  gpu_count: number;
}

export function peakTflops(gpu: GpuSpec, precision: Precision): number | undefined {
  if (precision === "bf16" && gpu.architecture === "turing") return undefined;
  return gpu[FORMATS[precision].peak];
}

/** The narrowest float that the GPU computes in, which is what MLPerf's submitters run. */
export function defaultPrecision(gpu: GpuSpec): Precision {
  return gpu.fp4_tflops ? "fp4" : gpu.fp8_tflops ? "fp8" : "fp16";
}

export function weightBits(model: ModelSize, precision: Precision): number {
  return Math.min(model.max_weight_bits, FORMATS[precision].weightBits);
}

export function weightsGb(model: ModelSize, precision: Precision): number {
  return model.total_params_b * weightBits(model, precision) / 8;
}

/** Output tokens a second that no batch can pass: each costs two operations per active weight. */
export function rooflineTokensPerS({ gpu, model, precision }: ModelOnGpu): number {
  return peakTflops(gpu, precision)! * 1e3 / (2 * model.active_params_b);
}

/** How many weights the GPU can read in the time of a thousand operations. */
export function weightsPerKiloflop({ gpu, precision }: ModelOnGpu): number {
  return gpu.bandwidth_gb_per_s! / (FORMATS[precision].weightBits / 8) /
    peakTflops(gpu, precision)!;
}

/**
 * The tighter bound, per GPU, for one batch size and one pair of lengths: prompts take arithmetic
 * too, and every step reads the active weights and the batch's cache from memory.
 */
export function batchCeilingTokensPerS(deployment: ModelOnGpu, load: BatchShape): number {
  const { gpu, model, precision } = deployment;
  const { batch_size: batch, input_tokens: input, output_tokens: output } = load;
  const stepGb = model.active_params_b * weightBits(model, precision) / 8 +
    cacheGb(deployment, batch * (input + output / 2));
  const byMemory = gpu.bandwidth_gb_per_s! / stepGb * batch;
  const byArithmetic = rooflineTokensPerS(deployment) * output / (input + output);
  return Math.min(byMemory, byArithmetic);
}

export function memoryFit(deployment: ModelOnGpu, load: BatchShape) {
  const weights = weightsGb(deployment.model, deployment.precision);
  const cache = cacheGb(deployment, load.batch_size * (load.input_tokens + load.output_tokens));
  const total = (weights + cache) * (1 + OVERHEAD);
  const utilization = total / (deployment.gpu.vram_gb * load.gpu_count);
  const verdict = utilization <= FITS_UP_TO
    ? "fits" as const
    : utilization <= TIGHT_UP_TO
    ? "tight" as const
    : "does_not_fit" as const;
  return {
    model_size_gb: weights,
    kv_cache_gb: cache,
    memory_total_gb: total,
    vram_utilization: utilization,
    memory_fit_verdict: verdict,
    vram_fits: verdict !== "does_not_fit",
    min_gpus: Math.ceil(total / deployment.gpu.vram_gb / TIGHT_UP_TO),
  };
}

/** The largest batch that fits where `fit` was found for `batchSize`. Below 1 if none does. */
export function largestBatch(fit: ReturnType<typeof memoryFit>, batchSize: number): number {
  const roomGb = (fit.model_size_gb + fit.kv_cache_gb) * TIGHT_UP_TO / fit.vram_utilization;
  return Math.floor((roomGb - fit.model_size_gb) / fit.kv_cache_gb * batchSize);
}

function cacheGb({ model, precision }: ModelOnGpu, tokens: number): number {
  return model.kv_values_per_token * FORMATS[precision].cacheBytes * tokens / 1e9;
}
