import type { GpuResult, Recommendation } from "../planner/schemas.ts";
import type { Chart } from "./chart.ts";
import { scatter } from "./plots.ts";
import { percent, ranged, Table } from "./table.ts";

export const GPU_CREDIT =
  "GPU rental price data is by gpurentalprices.com (CC BY 4.0). Throughput " +
  "is learned from MLPerf Inference results. MLPerf is a trademark of MLCommons; figures for one " +
  "GPU are derived, and are not official MLPerf metrics.";

export function gpuTable({ frontier, dominated, workload }: Recommendation): Table {
  return new Table(
    `GPUs for ${workload.model_name}, predicted`,
    [...frontier, ...dominated].map((gpu) => gpuCells(gpu, frontier.includes(gpu))),
  );
}

export function gpuCells(gpu: GpuResult, onFrontier: boolean) {
  return {
    "GPU": gpu.gpu_name,
    "On the frontier": onFrontier,
    "Runs as": `${gpu.precision}, ${gpu.framework}`,
    "Tokens/s": ranged(gpu.throughput, gpu.throughput_interval),
    "Cards for one copy": gpu.gpu_count > 1 ? gpu.gpu_count : null,
    "$ an hour": gpu.price_per_copy_hr,
    "$ a million tokens": ranged(gpu.cost_per_million_tokens, gpu.cost_per_million_tokens_interval),
    "Cards for the traffic": ranged(gpu.gpus_needed, gpu.gpus_needed_interval),
    "Load (%)": percent(gpu.gpu_load),
    "$ a month": gpu.cost_per_month,
    "Watts": gpu.watts,
    "Memory used (%)": percent(gpu.vram_utilization),
    "Caveats": gpu.caveats.map(({ code }) => code.replaceAll("_", " ")).join(", "),
  };
}

/** GPUs without a price are left out. */
export function costChart(model: string, gpus: readonly GpuResult[]): Chart {
  return scatter(
    `Cost against throughput for ${model}, predicted`,
    { x: "Tokens a second for each GPU", y: "$ a million tokens", log: "xy", labels: true },
    gpus.map((gpu) => ({
      x: gpu.throughput,
      xInterval: gpu.throughput_interval,
      y: gpu.cost_per_million_tokens ?? NaN,
      series: gpu.vendor,
      label: gpu.gpu_id,
    })),
  );
}
