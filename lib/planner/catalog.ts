// The shipped tables of GPUs, prices, models and MLPerf results.
import { z } from "zod";
import { shippedPath } from "../base/paths.ts";
import { type Column, parseTable } from "../base/table.ts";

export const FRAMEWORKS = ["vllm", "tensorrt", "rocm_other", "other"] as const;
export const PRECISIONS = ["fp4", "fp8", "int8", "fp16", "bf16"] as const;
export type Framework = typeof FRAMEWORKS[number];
export type Precision = typeof PRECISIONS[number];

const figure = z.number().positive().optional();

/** Peaks are dense. A peak that is absent is a precision that the GPU lacks. */
export const GPU = z.object({
  gpu_id: z.string(),
  name: z.string(),
  vendor: z.string(),
  architecture: z.string().optional(),
  vram_gb: z.number().positive(),
  bandwidth_gb_per_s: figure,
  fp16_tflops: figure,
  fp8_tflops: figure,
  int8_tops: figure,
  fp4_tflops: figure,
  watts: figure,
  /** Separated by `|`. */
  aliases: z.string().optional(),
});
export type GpuSpec = z.infer<typeof GPU>;

/** One provider's quote, in US dollars. */
export const PRICE = z.object({
  gpu_id: z.string(),
  price_per_gpu_hr: z.number().positive(),
  date: z.string(),
});
export type Price = z.infer<typeof PRICE>;

/** One MLPerf submission for one model and scenario. Throughput counts output tokens only. */
export const RESULT = z.object({
  round: z.string().regex(/^v\d+\.\d$/),
  submitter: z.string(),
  platform: z.string(),
  gpu_id: z.string(),
  gpu_count: z.number().int().positive(),
  model: z.string(),
  scenario: z.enum(["Offline", "Server", "Interactive"]),
  framework: z.enum(FRAMEWORKS),
  precision: z.enum(PRECISIONS),
  tokens_per_s_per_gpu: z.number().positive(),
});
export type MlperfResult = z.infer<typeof RESULT>;

export const MODEL = z.object({
  name: z.string(),
  total_params_b: z.number().positive(),
  /** The weights that one token passes through: fewer than all in a mixture of experts. */
  active_params_b: z.number().positive(),
  kv_values_per_token: z.number().positive(),
  /** Below 16 for a model that is published quantized, and stays so at any precision. */
  max_weight_bits: z.number().positive(),
  aliases: z.string().optional(),
});
export type ModelSize = z.infer<typeof MODEL>;

export interface Catalog {
  gpus: GpuSpec[];
  prices: Price[];
  models: ModelSize[];
}

export function shippedCatalog(): Catalog {
  return {
    gpus: shippedTable("gpus.csv", GPU),
    prices: shippedTable("prices.csv", PRICE),
    models: shippedTable("models.csv", MODEL),
  };
}

export function shippedResults(): MlperfResult[] {
  return shippedTable("results.csv", RESULT);
}

export function gpuNames(gpu: GpuSpec): string[] {
  const names = [gpu.gpu_id, gpu.name, ...gpu.aliases?.split("|") ?? []];
  return [...names, ...names.map((name) => `${name} ${gpu.vram_gb}GB`)];
}

export function modelNames(model: ModelSize): string[] {
  const hubIds = model.aliases?.split("|") ?? [];
  return [model.name, ...hubIds, ...hubIds.map((id) => id.split("/")[1])];
}

/** Whether enough is known of a GPU to give it a roofline. */
export function hasSpecs(gpu: GpuSpec): boolean {
  return Boolean(gpu.bandwidth_gb_per_s && gpu.fp16_tflops);
}

function shippedTable<Schema extends z.ZodObject>(file: string, schema: Schema): z.infer<Schema>[] {
  const path = shippedPath("data", "gpu", file);
  const columns = Object.fromEntries(
    Object.entries(schema.shape).map(([key, field]): [string, Column] => [
      key,
      { type: field.safeParse(1).success ? "number" : "text" },
    ]),
  );
  // Their other columns credit the sources.
  return parseTable(Deno.readTextFileSync(path), columns, path, () => {}).map((row) =>
    schema.parse(row)
  );
}
