import { assess, type AssessedGpu, rejectionOf } from "./assess.ts";
import { type GpuSpec, type ModelSize, PRECISIONS } from "./catalog.ts";
import type { Planner } from "./planner.ts";
import { largestBatch } from "./roofline.ts";
import {
  MAX_BATCH_SIZE,
  MAX_GPU_COUNT,
  type NoGpuFits,
  type RecommendRequest,
  type Rejected,
  REJECTIONS,
} from "./schemas.ts";

const PHRASES = {
  framework_unsupported: "without the framework",
  precision_unsupported: "without the precision",
  memory_does_not_fit: "with too little memory",
  over_budget: "over the budget or unpriced",
  throughput_below_minimum: "too slow",
  other: "without specifications",
};

type Change = Partial<RecommendRequest>;

export function explainInfeasibility(
  planner: Planner,
  model: ModelSize,
  request: RecommendRequest,
  filtered: readonly Rejected[],
): NoGpuFits {
  const reasons = REJECTIONS.map((category) => ({
    category,
    gpu_ids: filtered.filter((gpu) => gpu.reject_category === category).map((gpu) => gpu.gpu_id),
  })).filter(({ gpu_ids }) => gpu_ids.length);
  const counts = reasons.map(({ category, gpu_ids }) => `${gpu_ids.length} ${PHRASES[category]}`);
  return {
    message: `No GPU meets this request for ${model.name}: ${counts.join(", ")}`,
    relaxable: relaxations(planner, model, request),
    reasons,
  };
}

/** Each is tried before it is offered. Several fields change together only if no single one will do. */
function relaxations(planner: Planner, model: ModelSize, request: RecommendRequest): string[] {
  const passes = (gpu: GpuSpec, change: Change) => {
    const changed = { ...request, ...change };
    return !rejectionOf(gpu, assess(planner, gpu, model, changed), changed);
  };
  const options = planner.gpus.flatMap((gpu) => {
    const otherPrecisions = request.precision ? PRECISIONS : [];
    return [
      ...smallestChanges(
        (change) => assess(planner, gpu, model, { ...request, ...change }),
        request,
      ),
      ...otherPrecisions.map((precision) => ({ precision })),
      { framework: "vllm" as const },
    ].filter((change) => passes(gpu, change)).map((change) => ({ gpu, change }));
  });
  const fewest = Math.min(...options.map(({ change }) => Object.keys(change).length));
  const byFields = Map.groupBy(
    options.filter(({ change }) => Object.keys(change).length === fewest),
    ({ change }) => Object.keys(change).join(),
  );
  return [...byFields.values()].map((same) => {
    const [{ gpu, change }] = same.sort((a, b) => size(a.change) - size(b.change));
    const steps = Object.entries(change).map(([field, value]) => `${field} to ${value}`);
    return `Set ${steps.join(" and ")}, which admits ${gpu.gpu_id}`;
  });

  /** How far a change moves from the request, as the sum of its log ratios. */
  function size(change: Change): number {
    return Object.entries(change).reduce((total, [field, value]) => {
      if (field === "precision") return total - PRECISIONS.findIndex((each) => each === value);
      if (field === "framework") return total;
      const ratio = Number(value) / Number(request[field as keyof Change]);
      return total + Math.min(100, Math.abs(Math.log(ratio)));
    }, 0);
  }
}

/** What would have to give for one GPU: its cards or its batch, and the limits that it then misses. */
function smallestChanges(
  figuresAfter: (change: Change) => AssessedGpu,
  request: RecommendRequest,
): Change[] {
  const figures = figuresAfter({});
  const batch = Math.min(MAX_BATCH_SIZE, largestBatch(figures, request.batch_size));
  const changes: Change[] = figures.vram_fits
    ? [{}]
    : figures.min_gpus <= MAX_GPU_COUNT
    ? [{ gpu_count: figures.min_gpus }]
    : [];
  // A smaller batch makes room, and a larger one raises the ceiling.
  if (batch >= 1 && batch !== request.batch_size) changes.push({ batch_size: batch });
  return changes.map((change) => {
    const { price_per_gpu_hr: price, throughput } = figuresAfter(change);
    if (request.budget_per_gpu_hr && (price ?? Infinity) > request.budget_per_gpu_hr) {
      change.budget_per_gpu_hr = price ?? 0;
    }
    if (throughput < (request.min_throughput_tok_per_sec ?? 0)) {
      change.min_throughput_tok_per_sec = Math.floor(throughput);
    }
    return change;
  });
}
