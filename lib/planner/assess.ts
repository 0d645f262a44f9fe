import type { GpuSpec, ModelSize } from "./catalog.ts";
import type { Planner } from "./planner.ts";
import { cannotRun, predictOn, type Rejection } from "./predict.ts";
import type { GpuWorkload, RecommendRequest } from "./schemas.ts";

export type AssessedGpu = ReturnType<typeof assess>;

/** A prediction with the GPU's own figures beside it. */
export function assess(planner: Planner, gpu: GpuSpec, model: ModelSize, workload: GpuWorkload) {
  const prediction = predictOn(planner, gpu, model, workload);
  const price = planner.prices.get(gpu.gpu_id);
  return {
    ...prediction,
    gpu_name: gpu.name,
    vendor: gpu.vendor,
    vram_gb: gpu.vram_gb,
    vram_headroom: Math.max(0, 1 - prediction.vram_utilization),
    price_per_gpu_hr: price?.usdPerHour ?? null,
    price_quotes: price?.quotes ?? 0,
    watts: gpu.watts ?? null,
  };
}

/** The first limit that a GPU misses. */
export function rejectionOf(
  gpu: GpuSpec,
  candidate: AssessedGpu,
  request: RecommendRequest,
): Rejection | undefined {
  const { budget_per_gpu_hr: budget, min_throughput_tok_per_sec: minimum } = request;
  const { price_per_gpu_hr: price, pred_throughput_tok_per_sec: throughput } = candidate;
  const obstacle = cannotRun(gpu, request);
  if (obstacle) return obstacle;
  if (!candidate.vram_fits) {
    return {
      reject_category: "memory_does_not_fit",
      reject_reason:
        `Needs ${candidate.memory_total_gb.toFixed(1)} GB in ${candidate.precision}, ` +
        `which takes ${candidate.min_gpus} cards of ${gpu.vram_gb} GB`,
    };
  }
  if (budget && (price === null || price > budget)) {
    return {
      reject_category: "over_budget",
      reject_reason: price === null
        ? `Has no known price to hold against the budget of $${budget} an hour`
        : `Costs $${price.toFixed(2)} an hour, over the budget of $${budget}`,
    };
  }
  if (minimum && throughput < minimum) {
    return {
      reject_category: "throughput_below_minimum",
      reject_reason: `Gives ${Math.floor(throughput)} tokens/s, below the minimum of ${minimum}`,
    };
  }
}
