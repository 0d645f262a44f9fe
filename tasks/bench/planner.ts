import { Option } from "commander";
import { progress } from "../../lib/base/progress.ts";
import { formatPercent } from "../../lib/base/units.ts";
import { thisHost } from "../../lib/host/identity.ts";
import { crossValidate } from "../../lib/math/cross_validation.ts";
import { mean, median, quantile, relativeError } from "../../lib/math/stats.ts";
import { shippedCatalog, shippedResults } from "../../lib/planner/catalog.ts";
import type { MeasuredCase } from "../../lib/planner/efficiency.ts";
import { roundYears } from "../../lib/planner/features.ts";
import { estimate, type GpuPredictor } from "../../lib/planner/predictor.ts";
import { rooflineTokensPerS } from "../../lib/planner/roofline.ts";
import { observe, trainPredictor } from "../../lib/planner/training.ts";
import { plannerRoutes } from "../../lib/server/policy/planner_routes.ts";
import type { PlannerResult } from "../../lib/site/benchmarks.ts";
import { benchCommand, keptParts, publish, table } from "../cli.ts";

/** The GPUs for which GPU Perf Prophet publishes its error. */
const PROPHET_GPUS = ["h100_sxm", "h200_sxm", "mi300x", "mi325x", "mi355x"];

/** One case, with every submission for it. All figures are output tokens a second for each GPU. */
type HeldOutCase = ReturnType<typeof predictCase>;

export default benchCommand(
  "planner",
  "Score the GPU planner on GPUs that it has not seen, and time /recommend",
  "bench planner --out planner.json",
)
  .addOption(
    new Option("--only <part>", "run one part, and keep the other in --out").choices([
      "accuracy",
      "latency",
    ]),
  )
  .action(async (flags: { json?: boolean; out?: string; only?: string }) => {
    // Latency goes first, while the process is still cold.
    const latency = flags.only === "accuracy" ? undefined : await benchPlannerLatency();
    const accuracy = flags.only === "latency" ? undefined : benchPlannerAccuracy();
    const result = {
      // Accuracy does not depend on the host.
      hardware: undefined,
      ...await keptParts(flags),
      ...latency && { hardware: thisHost(), recommend_latency: latency },
      ...accuracy,
    };
    await publish(flags, result, () => {
      const sections = [];
      if (accuracy) {
        const { by_gpu, held_out_gpu: all } = accuracy satisfies PlannerResult;
        const rows = [...by_gpu, { gpu_id: "all", ...all }].map((gpu) => [
          gpu.gpu_id,
          `${gpu.rows}`,
          ...[gpu.median_error, gpu.mean_error, gpu.interval_coverage!].map((v) =>
            formatPercent(v)
          ),
        ]);
        sections.push(
          table([["held out", "rows", "median error", "mean error", "in interval"], ...rows]),
          `Mean over GPU Perf Prophet's five GPUs: ${
            formatPercent(all.prophet_gpus_mean_of_mapes)
          }`,
        );
      }
      if (latency) {
        sections.push(
          `/recommend: median ${latency.median_ms} ms, 99th percentile ${latency.p99_ms} ms`,
        );
      }
      return sections.join("\n\n");
    });
  });

/**
 * Nested leave-one-GPU-out: each fold runs all of training, the choice of features, settings and
 * intervals included, without the GPU that it is scored on.
 */
function benchPlannerAccuracy() {
  const rows = observe(shippedResults(), shippedCatalog());
  const gpus = [...new Set(rows.map((row) => row.gpu.gpu_id))].sort();
  using bar = progress("Holding out each GPU", gpus.length + 1);
  const folds = crossValidate(rows, (row) => row.gpu.gpu_id, (training) => {
    const predictor = trainPredictor(training);
    bar.advance();
    return (row) => ({
      predictor,
      known: predictCase(predictor, row, row.round),
      served: predictCase(predictor, row),
      baseline: baselineCase(training, row),
    });
  }).map(({ predicted }) => predicted);
  const cases = folds.map(({ known }) => known);

  const newest = rows.map(({ round }) => round).sort((a, b) => roundYears(b) - roundYears(a))[0];
  const earlier = trainPredictor(rows.filter(({ round }) => round !== newest));
  const nextRound = rows
    .filter(({ round, benchmark }) => round === newest && earlier.benchmark_rounds[benchmark])
    .map((row) => predictCase(earlier, row));
  return {
    held_out_gpu: summarize(cases),
    held_out_gpu_round_unknown: summarize(folds.map(({ served }) => served)),
    baseline: summarize(folds.map(({ baseline }) => baseline)),
    held_out_round: { round: newest, ...errors(nextRound) },
    by_gpu: gpus.map((gpu_id) => {
      const { efficiency } = folds.find(({ known }) => known.gpu_id === gpu_id)!.predictor;
      return {
        gpu_id,
        ...errors(cases.filter((each) => each.gpu_id === gpu_id)),
        features: Object.keys(efficiency.ranges),
        forest_weight: efficiency.forest_weight,
      };
    }),
    predictions: cases,
  };
}

/** Times `POST /recommend` over loopback HTTP, from sending to the parsed answer. */
async function benchPlannerLatency(requests = 700) {
  const app = plannerRoutes();
  await using server = Deno.serve({ hostname: "127.0.0.1", port: 0, onListen() {} }, app.fetch);
  const url = `http://127.0.0.1:${server.addr.port}`;
  const { models } = await (await fetch(`${url}/models`)).json();
  const timesMs = [];
  for (let index = 0; index < requests; index++) {
    // Every other request is infeasible, which is the slower path.
    const body = {
      model_name: models[index % models.length],
      budget_per_gpu_hr: index % 2 && 0.01,
    };
    const startMs = performance.now();
    const response = await fetch(`${url}/recommend`, {
      method: "POST",
      headers: { "content-type": "application/json" },
      body: JSON.stringify(body),
    });
    const answer = await response.json();
    timesMs.push(performance.now() - startMs);
    if (!response.ok) throw new Error(`/recommend answered ${response.status}: ${answer.detail}`);
  }
  return {
    requests,
    first_ms: rounded(timesMs[0]),
    median_ms: rounded(median(timesMs)),
    p99_ms: rounded(quantile(timesMs, 0.99)),
    max_ms: rounded(Math.max(...timesMs)),
  };
}

/** Without `round`, the predictor picks one as it does for users. */
function predictCase(predictor: GpuPredictor, row: MeasuredCase, round?: string) {
  const { tokensPerS, interval } = estimate(predictor, { ...row, round });
  return {
    ...describe(row),
    predicted_tokens_per_s: rounded(tokensPerS),
    interval: interval.map(rounded),
  };
}

/** The roofline times the median efficiency of the model and scenario. It has no interval. */
function baselineCase(training: readonly MeasuredCase[], row: MeasuredCase): HeldOutCase {
  const sameModel = training.filter(({ benchmark }) => benchmark === row.benchmark);
  const alike = sameModel.filter(({ scenario }) => scenario === row.scenario);
  const logs = (alike.length ? alike : sameModel).flatMap((each) => each.logEfficiencies);
  const predicted = rooflineTokensPerS(row) * Math.exp(median(logs));
  return { ...describe(row), predicted_tokens_per_s: predicted, interval: [] };
}

function describe(row: MeasuredCase) {
  const { gpu, benchmark, scenario, framework, precision, round } = row;
  const roofline = rooflineTokensPerS(row);
  return {
    gpu_id: gpu.gpu_id,
    model: benchmark,
    scenario,
    framework,
    precision,
    round,
    roofline_tokens_per_s: rounded(roofline),
    measured_tokens_per_s: row.logEfficiencies.map((log) => rounded(roofline * Math.exp(log))),
  };
}

function summarize(cases: HeldOutCase[]) {
  const of = (ids: string[]) => errors(cases.filter(({ gpu_id }) => ids.includes(gpu_id)));
  return {
    ...errors(cases),
    prophet_gpus_mean_of_mapes: rounded(mean(PROPHET_GPUS.map((id) => of([id]).mean_error))),
    prophet_gpus_pooled_mape: of(PROPHET_GPUS).mean_error,
    above_roofline: cases.filter((c) => c.predicted_tokens_per_s > c.roofline_tokens_per_s).length,
  };
}

/** Errors are shares of the measured value, over submissions. */
function errors(cases: HeldOutCase[]) {
  const rows = cases.flatMap(({ measured_tokens_per_s, predicted_tokens_per_s, interval }) =>
    measured_tokens_per_s.map((measured) => ({
      error: relativeError(predicted_tokens_per_s, measured),
      covered: Number(interval[0] <= measured && measured <= interval[1]),
    }))
  );
  return {
    rows: rows.length,
    median_error: rounded(median(rows.map(({ error }) => error))),
    mean_error: rounded(mean(rows.map(({ error }) => error))),
    interval_coverage: cases[0].interval.length
      ? rounded(mean(rows.map(({ covered }) => covered)))
      : null,
  };
}

function rounded(value: number): number {
  return Number(value.toPrecision(5));
}
