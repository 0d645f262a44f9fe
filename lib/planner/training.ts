import { digest } from "../base/files.ts";
import { crossValidate } from "../math/cross_validation.ts";
import { calibrateInterval } from "../math/intervals.ts";
import { median } from "../math/stats.ts";
import { type Catalog, hasSpecs, type MlperfResult } from "./catalog.ts";
import { type Efficiency, fitEfficiency, logEfficiency, type MeasuredCase } from "./efficiency.ts";
import { isVendorStack, roundYears } from "./features.ts";
import { type Anchor, type GpuPredictor, nearestBenchmark, PREDICTOR_FORMAT } from "./predictor.ts";
import { rooflineTokensPerS } from "./roofline.ts";
import { chooseSettings, logResiduals } from "./selection.ts";

const COVERAGE = 0.9;

/** Joins results to their GPUs and models, and merges the submissions of one case and round. */
export function observe(results: readonly MlperfResult[], catalog: Catalog): MeasuredCase[] {
  const cases = Map.groupBy(
    results,
    (r) => [r.gpu_id, r.model, r.scenario, r.framework, r.precision, r.round].join(),
  );
  return [...cases.values()].flatMap((same) => {
    const { gpu_id, model: benchmark, scenario, framework, precision, round } = same[0];
    const gpu = catalog.gpus.find((gpu) => gpu.gpu_id === gpu_id);
    const model = catalog.models.find(({ name }) => name === benchmark);
    if (!gpu || !model || !hasSpecs(gpu)) return [];
    const roofline = rooflineTokensPerS({ gpu, model, precision });
    if (!roofline) return [];
    const logEfficiencies = same.map((result) => Math.log(result.tokens_per_s_per_gpu / roofline));
    return { gpu, model, precision, benchmark, scenario, framework, round, logEfficiencies };
  });
}

/** Everything, the choice of features included, is decided from `rows` alone. Takes seconds. */
export function trainPredictor(rows: readonly MeasuredCase[]): GpuPredictor {
  const { settings, heldOut } = chooseSettings(rows);
  const efficiency = fitEfficiency(rows, settings);
  const modelsHeldOut = crossValidate(rows, (row) => row.benchmark, (training) => {
    // An unseen workload errs far more than the forest corrects, so its time is saved.
    const fit = fitEfficiency(training, { ...settings, forest_weight: 0 });
    const known = [...new Set(training.map((row) => row.model))];
    return (row) =>
      logEfficiency(fit, { ...row, benchmark: nearestBenchmark(row.model, known).name });
  });
  const otherStacks = heldOut.filter(({ row }) => !isVendorStack(row.gpu, row.framework));
  const oldestFirst = rows.toSorted((a, b) => roundYears(a.round) - roundYears(b.round));
  return {
    format: PREDICTOR_FORMAT,
    data_digest: digest(rows),
    newest_round: oldestFirst.at(-1)!.round,
    efficiency,
    anchors: anchorsOf(oldestFirst, efficiency),
    benchmark_rounds: Object.fromEntries(oldestFirst.map((row) => [row.benchmark, row.round])),
    row_counts: countRows(rows),
    intervals: {
      gpu: calibrateInterval(logResiduals(heldOut), COVERAGE),
      other_stack: calibrateInterval(
        logResiduals(otherStacks.length ? otherStacks : heldOut),
        COVERAGE,
      ),
      model: calibrateInterval(logResiduals(modelsHeldOut), COVERAGE),
    },
  };
}

function anchorsOf(oldestFirst: readonly MeasuredCase[], efficiency: Efficiency): Anchor[] {
  const tuned = oldestFirst.filter((row) => isVendorStack(row.gpu, row.framework));
  // Other stacks range from as fast to many times slower, so they count only if there is no better.
  const usable = (row: MeasuredCase) =>
    tuned.includes(row) || !tuned.some(({ gpu, model }) => gpu === row.gpu && model === row.model);
  const cases = Map.groupBy(
    oldestFirst.filter((row) => row.scenario !== "Interactive" && usable(row)),
    (row) => [row.gpu.gpu_id, row.benchmark, row.scenario, row.precision].join(),
  );
  return [...cases.values()].map((same) => {
    const newest = same.at(-1)!;
    const measured = median(
      same.filter(({ round }) => round === newest.round).flatMap((row) => row.logEfficiencies),
    );
    return {
      gpu_id: newest.gpu.gpu_id,
      model: newest.benchmark,
      scenario: newest.scenario,
      precision: newest.precision,
      framework: newest.framework,
      round: newest.round,
      tokens_per_s: Number((rooflineTokensPerS(newest) * Math.exp(measured)).toPrecision(6)),
      log_shift: measured - logEfficiency(efficiency, newest),
    };
  });
}

function countRows(rows: readonly MeasuredCase[]): Record<string, number> {
  const counts: Record<string, number> = {};
  for (const { gpu, precision, framework, logEfficiencies } of rows) {
    const keys = [
      `gpu ${gpu.gpu_id}`,
      `precision ${precision}`,
      `stack ${gpu.vendor} ${framework}`,
      ...gpu.architecture ? [`architecture ${gpu.architecture}`] : [],
    ];
    for (const key of keys) counts[key] = (counts[key] ?? 0) + logEfficiencies.length;
  }
  return counts;
}
