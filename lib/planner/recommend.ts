import { paretoFront } from "../math/pareto.ts";
import { assess, type AssessedGpu, rejectionOf } from "./assess.ts";
import type { ModelSize } from "./catalog.ts";
import { explainInfeasibility } from "./infeasibility.ts";
import type { Planner } from "./planner.ts";
import { knownModel } from "./predict.ts";
import { weightsGb } from "./roofline.ts";
import type { GpuResult, Recommendation, RecommendRequest, Rejected } from "./schemas.ts";

/** Lower is better, and what is unknown comes last. */
const RANKS = {
  tokens_per_dollar: (gpu) => -(gpu.cost_efficiency ?? 0),
  tokens_per_second: (gpu) => -gpu.throughput,
  tokens_per_watt: (gpu) => -(gpu.tokens_per_watt ?? 0),
  lowest_cost_per_million_tokens: (gpu) => gpu.cost_per_million_tokens ?? Number.MAX_VALUE,
} satisfies Record<RecommendRequest["ranking_objective"], (gpu: GpuResult) => number>;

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
    if (rejection) filtered.push({ ...withCosts(candidate, 0), ...rejection });
    else feasible.push(withCosts(candidate, candidate.pred_throughput_tok_per_sec));
  }
  const rank = RANKS[request.ranking_objective];
  feasible.sort((a, b) => rank(a) - rank(b) || b.throughput - a.throughput);
  const frontier = paretoFront(
    feasible,
    (gpu) => [-gpu.throughput, gpu.price_per_gpu_hr ?? Infinity, gpu.watts ?? Infinity],
  );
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
      // Each GPU has its own precision unless one is set, and fp8 is the one that most results use.
      model_size_gb: weightsGb(model, request.precision ?? "fp8"),
    },
    top_recommendation: top,
    infeasibility: top ? null : explainInfeasibility(planner, model, request, filtered),
  };
}

function withCosts(candidate: AssessedGpu, throughput: number): GpuResult {
  const { price_per_gpu_hr: price, watts, throughput_interval_tok_per_sec: [low, high] } =
    candidate;
  const cost = (tokensPerS: number) => price! / (tokensPerS * 3600) * 1e6;
  const priced = throughput && price;
  return {
    ...candidate,
    throughput,
    cost_efficiency: priced ? throughput / price : null,
    tokens_per_watt: throughput && watts ? throughput / watts : null,
    cost_per_million_tokens: priced ? cost(throughput) : null,
    cost_per_million_tokens_interval: priced ? [cost(high), cost(low)] : null,
  };
}
