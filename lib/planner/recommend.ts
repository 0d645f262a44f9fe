import { paretoFront } from "../math/pareto.ts";
import { assess, type AssessedGpu, rejectionOf } from "./assess.ts";
import type { ModelSize } from "./catalog.ts";
import { explainInfeasibility } from "./infeasibility.ts";
import type { Planner } from "./planner.ts";
import { knownModel } from "./predict.ts";
import { weightsGb } from "./roofline.ts";
import type { GpuResult, Recommendation, RecommendRequest, Rejected } from "./schemas.ts";

export const HOURS_A_MONTH = 730;

/** Lower is better, and what is unknown comes last. Under traffic, idle time costs money too. */
const RANKS = {
  tokens_per_dollar: cheapestFirst,
  tokens_per_second: (gpu) => -gpu.throughput,
  tokens_per_watt: (gpu) => -(gpu.tokens_per_watt ?? 0),
  lowest_cost_per_million_tokens: cheapestFirst,
} satisfies Record<RecommendRequest["ranking_objective"], (gpu: GpuResult) => number>;

function cheapestFirst(gpu: GpuResult): number {
  return gpu.cost_per_month ?? gpu.cost_per_million_tokens ?? Number.MAX_VALUE;
}

/** The GPUs that no other beats on throughput, rent and power: of one card, or of all it takes. */
export function gpuFrontier(gpus: readonly GpuResult[]): GpuResult[] {
  return paretoFront(gpus, ({ throughput, gpus_needed, price_per_gpu_hr, watts }) => [
    -throughput,
    (gpus_needed ?? 1) * (price_per_gpu_hr ?? Infinity),
    (gpus_needed ?? 1) * (watts ?? Infinity),
  ]);
}

export function recommend(
  planner: Planner,
  request: RecommendRequest,
  model: ModelSize = knownModel(planner, request.model_name),
): Recommendation {
  const feasible: GpuResult[] = [];
  const filtered: Rejected[] = [];
  for (const gpu of planner.gpus) {
    const candidate = assess(planner, gpu, model, request);
    const rejection = rejectionOf(gpu, candidate, request);
    if (rejection) {
      filtered.push({ ...withCosts({ ...candidate, throughput: 0 }, request), ...rejection });
    } else feasible.push(withCosts(candidate, request));
  }
  const rank = RANKS[request.ranking_objective];
  feasible.sort((a, b) => rank(a) - rank(b) || b.throughput - a.throughput);
  const frontier = gpuFrontier(feasible);
  const top = frontier.at(0) ?? null;
  return {
    frontier,
    dominated: feasible.filter((gpu) => !frontier.includes(gpu)),
    filtered,
    workload: {
      ...request,
      model_name: model.name,
      precision: request.precision ?? null,
      budget_per_gpu_hr: request.budget_per_gpu_hr || null,
      min_throughput_tok_per_sec: request.min_throughput_tok_per_sec || null,
      requests_per_s: request.requests_per_s || null,
      // Each GPU has its own precision unless one is set, and fp8 is the one that most results use.
      model_size_gb: weightsGb(model, request.precision ?? "fp8"),
    },
    top_recommendation: top,
    infeasibility: top ? null : explainInfeasibility(planner, model, request, filtered),
  };
}

function withCosts(candidate: AssessedGpu, request: RecommendRequest): GpuResult {
  const { price_per_gpu_hr: price, watts, throughput, throughput_interval: [low, high] } =
    candidate;
  const cost = (tokensPerS: number) => price! / (tokensPerS * 3600) * 1e6;
  const priced = throughput && price;
  const { gpu_count: cards } = candidate;
  const demand = throughput && (request.requests_per_s ?? 0) * request.output_tokens;
  const needed = (tokensPerS: number) => cards * Math.ceil(demand / (cards * tokensPerS));
  const gpus = needed(throughput);
  return {
    ...candidate,
    gpus_needed: demand ? gpus : null,
    gpus_needed_interval: demand ? [needed(high), needed(low)] : null,
    gpu_load: demand ? demand / (gpus * throughput) : null,
    cost_per_month: demand && price ? gpus * price * HOURS_A_MONTH : null,
    cost_per_million_tokens_at_load: demand && price ? cost(demand / gpus) : null,
    cost_efficiency: priced ? throughput / price : null,
    tokens_per_watt: throughput && watts ? throughput / watts : null,
    cost_per_million_tokens: priced ? cost(throughput) : null,
    cost_per_million_tokens_interval: priced ? [cost(high), cost(low)] : null,
  };
}
