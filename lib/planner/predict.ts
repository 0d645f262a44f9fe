// One model on one GPU: throughput, memory and caveats.
import { InputError } from "../base/errors.ts";
import {
  gpuNames,
  type GpuSpec,
  hasSpecs,
  modelNames,
  type ModelSize,
  PRECISIONS,
} from "./catalog.ts";
import { requireNamed } from "./names.ts";
import type { Planner } from "./planner.ts";
import { estimate, type GpuPredictor, nearestBenchmark } from "./predictor.ts";
import {
  batchCeilingTokensPerS,
  defaultPrecision,
  memoryFit,
  peakTflops,
  rooflineTokensPerS,
  weightBits,
} from "./roofline.ts";
import type { Caveat, GpuPrediction, GpuWorkload, Rejected } from "./schemas.ts";

const SUFFICIENT_ROWS = 100;
const SCARCE_STACK_ROWS = 30;
const SOLE_VENDORS: Record<string, string> = { tensorrt: "nvidia", rocm_other: "amd" };

export type Rejection = Pick<Rejected, "reject_category" | "reject_reason">;

export function knownModel(planner: Planner, name: string): ModelSize {
  return requireNamed(planner.models, modelNames, name, "model");
}

export function predict(
  planner: Planner,
  request: GpuWorkload & { gpu_id: string },
  model = knownModel(planner, request.model_name),
): GpuPrediction {
  const gpu = requireNamed(planner.gpus, gpuNames, request.gpu_id, "GPU");
  const obstacle = cannotRun(gpu, request);
  if (obstacle) throw new InputError(obstacle.reject_reason);
  return predictOn(planner, gpu, model, request);
}

/** Why no throughput can be predicted, if that is so. */
export function cannotRun(
  gpu: GpuSpec,
  { precision, framework }: GpuWorkload,
): Rejection | undefined {
  const vendor = SOLE_VENDORS[framework];
  if (vendor && gpu.vendor !== vendor) {
    return {
      reject_category: "framework_unsupported",
      reject_reason:
        `${framework} runs only on ${vendor} GPUs, and the vendor of ${gpu.name} is ${gpu.vendor}`,
    };
  }
  if (!hasSpecs(gpu)) {
    return {
      reject_category: "other",
      reject_reason: `The bandwidth and peak of ${gpu.name} are unknown: give them in a GPU table`,
    };
  }
  if (precision && !peakTflops(gpu, precision)) {
    const supported = PRECISIONS.filter((each) => peakTflops(gpu, each)).join(", ");
    return {
      reject_category: "precision_unsupported",
      reject_reason: `${gpu.name} does not support ${precision}, only ${supported}`,
    };
  }
}

/** Throughputs are 0 where `cannotRun` has a reason. */
export function predictOn(
  planner: Planner,
  gpu: GpuSpec,
  model: ModelSize,
  workload: GpuWorkload,
): GpuPrediction {
  const { scenario, accuracy_tier, framework } = workload;
  const precision = workload.precision ?? defaultPrecision(gpu);
  const deployment = { gpu, model, precision };
  const benchmark = nearestBenchmark(model, planner.models);
  const result = cannotRun(gpu, workload) ? undefined : {
    ...estimate(planner.predictor, {
      ...deployment,
      scenario,
      framework,
      benchmark: benchmark.name,
    }),
    roofline: rooflineTokensPerS(deployment),
    ceiling: batchCeilingTokensPerS(deployment, workload),
  };
  const rows = planner.predictor.row_counts[`gpu ${gpu.gpu_id}`] ?? 0;
  const prediction: GpuPrediction = {
    gpu_id: gpu.gpu_id,
    model_name: model.name,
    scenario,
    accuracy_tier,
    framework,
    precision,
    weight_bits: weightBits(model, precision),
    pred_throughput_tok_per_sec: result?.tokensPerS ?? 0,
    throughput_interval_tok_per_sec: result?.interval ?? [0, 0],
    roofline_tput_tok_per_sec: result?.roofline ?? 0,
    efficiency_ratio: result ? result.tokensPerS / result.roofline : 0,
    batch_ceiling_tok_per_sec: result?.ceiling ?? 0,
    measured: result?.anchor
      ? {
        throughput_tok_per_sec: result.anchor.tokens_per_s,
        round: result.anchor.round,
        framework: result.anchor.framework,
      }
      : null,
    ...memoryFit(deployment, workload),
    training_data_tier: !rows ? "none" : rows < SUFFICIENT_ROWS ? "below_floor" : "sufficient",
    has_training_data: rows > 0,
    extrapolated: benchmark.name !== model.name,
    caveats: [],
  };
  if (result) prediction.caveats = [...caveats(planner, gpu, benchmark, prediction)];
  return prediction;
}

/**
 * The estimate at the request's batch and lengths. No server reaches the ceiling, so that is taken
 * as the top of an ordinary interval, and the estimate lies as far below it as a prediction does.
 */
export function heldToCeiling({ intervals }: GpuPredictor, prediction: GpuPrediction): number {
  const { pred_throughput_tok_per_sec: predicted, batch_ceiling_tok_per_sec: ceiling } = prediction;
  return Math.min(predicted, ceiling / Math.exp(intervals.gpu.high));
}

function* caveats(
  { predictor }: Planner,
  gpu: GpuSpec,
  benchmark: ModelSize,
  prediction: GpuPrediction,
): Generator<Caveat> {
  const { model_name, framework, precision } = prediction;
  const counts = predictor.row_counts;
  if (prediction.extrapolated) {
    yield {
      code: "model_extrapolated",
      message:
        `MLPerf has no results for ${model_name}: this is an extrapolation from ${benchmark.name}`,
    };
  }
  if (!prediction.has_training_data) {
    yield {
      code: "gpu_unmeasured",
      message: "The data has no results for this GPU: it is predicted from its specifications",
    };
  }
  if (!counts[`precision ${precision}`]) {
    yield {
      code: "precision_unmeasured",
      message: `The data has no results in ${precision}: they are scaled from other precisions`,
    };
  }
  const stackRows = counts[`stack ${gpu.vendor} ${framework}`] ?? 0;
  if (stackRows < SCARCE_STACK_ROWS) {
    yield {
      code: "framework_data_scarce",
      message: `The data has ${stackRows ? `only ${stackRows}` : "no"} results for ${framework} ` +
        `on ${gpu.vendor} GPUs, so the interval reaches down to an untuned deployment`,
    };
  }
  if (heldToCeiling(predictor, prediction) < prediction.pred_throughput_tok_per_sec) {
    yield {
      code: "batch_limited",
      message: "The batch size and lengths allow less than MLPerf's workload gives, so the " +
        "estimate is a share of the batch ceiling. That share is assumed, and not measured",
    };
  }
}
