import type { GpuSpec, ModelSize } from "./catalog.ts";
import type { Planner } from "./planner.ts";
import { cannotRun, heldToCeiling, predictOn, type Rejection } from "./predict.ts";
import type { RecommendRequest } from "./schemas.ts";

/** What one server holds. More cards than that share a model only if they are asked for. */
const MOST_CARDS_TRIED = 8;

export type AssessedGpu = ReturnType<typeof assess>;

/** A prediction, held to the request's batch and lengths, with the GPU's own figures beside it. */
export function assess(
  planner: Planner,
  gpu: GpuSpec,
  model: ModelSize,
  request: RecommendRequest,
) {
  let { gpu_count } = request;
  let prediction = predictOn(planner, gpu, model, request);
  if (request.requests_per_s && !prediction.vram_fits && gpu_count < MOST_CARDS_TRIED) {
    // Tensor parallelism splits the heads evenly, so cards come in powers of two.
    gpu_count = Math.min(MOST_CARDS_TRIED, 2 ** Math.ceil(Math.log2(prediction.min_gpus)));
    prediction = predictOn(planner, gpu, model, { ...request, gpu_count });
  }
  const { pred_throughput_tok_per_sec: predicted, batch_ceiling_tok_per_sec: ceiling } = prediction;
  const [low, high] = prediction.throughput_interval_tok_per_sec;
  const throughput = heldToCeiling(planner.predictor, prediction);
  const price = planner.prices.get(gpu.gpu_id);
  return {
    ...prediction,
    throughput,
    throughput_interval: [low, high].map((end) =>
      end && Math.min(ceiling, end * throughput / predicted)
    ),
    gpu_count,
    price_per_copy_hr: price ? gpu_count * price.usdPerHour : null,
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
  const { price_per_gpu_hr: price, throughput } = candidate;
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
