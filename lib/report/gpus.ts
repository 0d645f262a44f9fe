import { counted } from "../base/units.ts";
import type { GpuResult, Recommendation } from "../planner/schemas.ts";
import type { Chart } from "./chart.ts";
import { scatter } from "./plots.ts";
import { figure, percent, ranged, Table } from "./table.ts";

export const GPU_CREDIT =
  "GPU rental price data is by gpurentalprices.com (CC BY 4.0). Throughput " +
  "is learned from MLPerf Inference results. MLPerf is a trademark of MLCommons; figures for one " +
  "GPU are derived, and are not official MLPerf metrics.";

/** What a notebook shows of the GPUs in a plan. */
export function gpuViews(plan: Recommendation): (string | Table | Chart)[] {
  if (plan.infeasibility) return [plan.infeasibility.message, ...plan.infeasibility.relaxable];
  const gpus = [...plan.frontier, ...plan.dominated];
  return [cheapestOf(gpus), costChart(plan.workload.model_name, gpus), gpuTable(plan), GPU_CREDIT];
}

function gpuTable({ frontier, dominated, workload }: Recommendation): Table {
  return new Table(
    `GPUs for ${workload.model_name}, predicted`,
    [...frontier, ...dominated].map((gpu) => gpuCells(gpu, frontier.includes(gpu))),
  );
}

/** The cards that share one copy of the model. */
function cardsOf({ gpu_name, gpu_count }: GpuResult): string {
  return gpu_count > 1 ? `${gpu_count} × ${gpu_name}` : gpu_name;
}

/** For the traffic, if one was given, and else for a token at full load. */
export function cheapestOf(gpus: readonly GpuResult[]): string {
  const costOf = (gpu: GpuResult) => gpu.cost_per_month ?? gpu.cost_per_million_tokens;
  const [gpu] = gpus.filter(costOf).sort((a, b) => costOf(a)! - costOf(b)!);
  if (!gpu) return "No GPU that can run it has a known price.";
  const offer = `${cardsOf(gpu)}: ${figure(gpu.throughput * gpu.gpu_count)} tokens a second for ` +
    `$${gpu.price_per_copy_hr!.toFixed(2)} an hour`;
  return gpu.cost_per_month
    ? `The cheapest GPU for this traffic is ${offer}, or $${figure(gpu.cost_per_month)} a month ` +
      `for the ${counted(gpu.gpus_needed!, "card")} that it takes.`
    : `The cheapest is ${offer}, or $${figure(gpu.cost_per_million_tokens!)} a million tokens.`;
}

/** Speed, price and power are all of the same cards. */
export function gpuCells(gpu: GpuResult, onFrontier: boolean) {
  return {
    "GPU": cardsOf(gpu),
    "On the frontier": onFrontier,
    "Runs as": `${gpu.precision}, ${gpu.framework}`,
    "Tokens/s": ranged(gpu.throughput, gpu.throughput_interval, gpu.gpu_count),
    "$ an hour": gpu.price_per_copy_hr,
    "$ a million tokens": ranged(gpu.cost_per_million_tokens, gpu.cost_per_million_tokens_interval),
    "Cards for the traffic": ranged(gpu.gpus_needed, gpu.gpus_needed_interval),
    "Load (%)": percent(gpu.gpu_load),
    "$ a month": gpu.cost_per_month,
    "Watts": gpu.watts && gpu.watts * gpu.gpu_count,
    "Memory used (%)": percent(gpu.vram_utilization),
    "Caveats": gpu.caveats.map(({ code }) => code.replaceAll("_", " ")).join(", "),
  };
}

/** GPUs without a price are left out. */
export function costChart(model: string, gpus: readonly GpuResult[]): Chart {
  return scatter(
    `Cost against throughput for ${model}, predicted`,
    { x: "Tokens a second", y: "$ a million tokens", log: "xy", labels: true },
    gpus.map((gpu) => ({
      x: gpu.throughput * gpu.gpu_count,
      xInterval: gpu.throughput_interval.map((end) => end * gpu.gpu_count),
      y: gpu.cost_per_million_tokens ?? NaN,
      series: gpu.vendor,
      label: cardsOf({ ...gpu, gpu_name: gpu.gpu_id }),
    })),
  );
}
