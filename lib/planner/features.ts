import type { Framework, GpuSpec, MlperfResult } from "./catalog.ts";
import { type ModelOnGpu, weightsGb, weightsPerKiloflop } from "./roofline.ts";

/** All that efficiency may depend on. The GPU's identity is no feature, only its figures are. */
export interface BenchmarkCase extends ModelOnGpu {
  /** The MLPerf model whose prompts and answers are assumed: the model itself, if it is one. */
  benchmark: string;
  scenario: MlperfResult["scenario"];
  framework: Framework;
  round: string;
}

/** Nearly all results come from the stack that the vendor itself tunes. */
export function isVendorStack(gpu: GpuSpec, framework: Framework): boolean {
  if (gpu.vendor === "amd") return framework === "vllm" || framework === "rocm_other";
  return gpu.vendor === "nvidia" && framework === "tensorrt";
}

/** There are two rounds a year, so v5.1 is 5.5. */
export function roundYears(round: string): number {
  const [major, minor] = round.slice(1).split(".").map(Number);
  return major + minor / 2;
}

/** Weights that fill a card leave no room for a large batch, or force sharding. */
function crowding({ gpu, model, precision }: BenchmarkCase): number {
  return Math.min(1, weightsGb(model, precision) / gpu.vram_gb);
}

/** The candidates. Training chooses among them. NaN is unknown, and is taken as typical. */
export const FEATURES = {
  bandwidth_per_flop: (c) => Math.log(weightsPerKiloflop(c)),
  crowding,
  software_age: (c) => roundYears(c.round),
  other_stack: (c) => Number(!isVendorStack(c.gpu, c.framework)),
  amd: (c) => Number(c.gpu.vendor === "amd"),
  fp4: (c) => Number(c.precision === "fp4"),
  watts_per_flop: (c) => Math.log((c.gpu.watts ?? NaN) / c.gpu.fp16_tflops!),
  bandwidth: (c) => Math.log(c.gpu.bandwidth_gb_per_s!),
  crowding_under_deadline: (c) => c.scenario === "Offline" ? 0 : crowding(c),
  slow_step_under_deadline: (c) =>
    c.scenario === "Offline" ? 0 : Math.log1p(
      Math.min(weightsGb(c.model, c.precision), c.gpu.vram_gb) / c.gpu.bandwidth_gb_per_s! * 50,
    ),
} satisfies Record<string, (c: BenchmarkCase) => number>;

export type Feature = keyof typeof FEATURES;
