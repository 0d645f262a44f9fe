import { z } from "zod";
import { InputError } from "../base/errors.ts";
import { FRAMEWORKS, PRECISIONS } from "./catalog.ts";

export const SCENARIOS = ["Offline", "Server"] as const;
export const ACCURACY_TIERS = ["base", "99", "99.9"] as const;
export const OBJECTIVES = [
  "tokens_per_dollar",
  "tokens_per_second",
  "tokens_per_watt",
  "lowest_cost_per_million_tokens",
] as const;
export const REJECTIONS = [
  "precision_unsupported",
  "memory_does_not_fit",
  "over_budget",
  "throughput_below_minimum",
  "other",
] as const;
export const MAX_BATCH_SIZE = 256;
export const MAX_GPU_COUNT = 1024;

/** GPU Perf Prophet's server reads "32" as 32, so its clients may send that. */
function numeric(schema: z.ZodNumber) {
  const unquote = (value: unknown) =>
    typeof value === "string" && /^\d+(\.\d+)?$/.test(value) ? Number(value) : value;
  return z.preprocess(unquote, schema);
}

const whole = (min: number, max: number) => numeric(z.number().int().min(min).max(max));
const limit = numeric(z.number().min(0)).nullish();

const WORKLOAD = z.object({
  model_name: z.string().max(100).meta({ example: "llama2-70b" }),
  scenario: z.enum(SCENARIOS).default("Offline"),
  accuracy_tier: z.enum(ACCURACY_TIERS).default("99").describe("Repeated in the answer; no effect"),
  framework: z.enum(FRAMEWORKS).default("vllm"),
  batch_size: whole(1, MAX_BATCH_SIZE).default(32),
  input_tokens: whole(64, 8192).default(2048),
  output_tokens: whole(1, 4096).default(256),
  precision: z.enum(PRECISIONS).nullish().describe("Default: each GPU's narrowest float"),
  gpu_count: whole(1, MAX_GPU_COUNT).default(1).describe("Cards that share one copy of the model"),
});
export type GpuWorkload = z.infer<typeof WORKLOAD>;

export const PREDICT_REQUEST = WORKLOAD.extend({
  gpu_id: z.string().max(100).meta({ example: "h200_sxm" }),
});

export const RECOMMEND_REQUEST = WORKLOAD.extend({
  budget_per_gpu_hr: limit.describe("US dollars; 0 is unset. A budget excludes unpriced GPUs"),
  min_throughput_tok_per_sec: limit.describe("For each GPU; 0 is unset"),
  requests_per_s: numeric(z.number().min(0).max(1e9)).nullish()
    .describe("The traffic to size a deployment for; 0 is unset"),
  ranking_objective: z.enum(OBJECTIVES).default("tokens_per_dollar"),
});
export type RecommendRequest = z.infer<typeof RECOMMEND_REQUEST>;

export const VERSION = z.object({
  model_artifact_version: z.string(),
  model_artifact_sha256: z.string(),
  pricing_snapshot_date: z.string(),
  gpu_spec_db_version: z.string(),
});
export type Version = z.infer<typeof VERSION>;

export const META = VERSION.extend({ request_id: z.string() });

const CAVEAT = z.object({
  code: z.enum([
    "model_extrapolated",
    "gpu_unmeasured",
    "precision_unmeasured",
    "framework_data_scarce",
    "batch_limited",
  ]),
  message: z.string(),
});
export type Caveat = z.infer<typeof CAVEAT>;

const interval = z.array(z.number()).length(2);
const unknowable = z.number().nullable();

export const PREDICTION = z.object({
  gpu_id: z.string(),
  model_name: z.string(),
  scenario: z.enum(SCENARIOS),
  accuracy_tier: z.enum(ACCURACY_TIERS),
  framework: z.enum(FRAMEWORKS),
  precision: z.enum(PRECISIONS),
  weight_bits: z.number(),
  pred_throughput_tok_per_sec: z.number().describe("Output tokens for each GPU, at full load"),
  throughput_interval_tok_per_sec: interval.describe("Low and high, for 90% of cases"),
  roofline_tput_tok_per_sec: z.number(),
  efficiency_ratio: z.number(),
  batch_ceiling_tok_per_sec: z.number().describe("The bound at this batch size and these lengths"),
  measured: z.object({
    throughput_tok_per_sec: z.number(),
    round: z.string(),
    framework: z.enum(FRAMEWORKS),
  }).nullable()
    .describe("MLPerf's newest median for this GPU, model, scenario and precision"),
  model_size_gb: z.number(),
  kv_cache_gb: z.number(),
  memory_total_gb: z.number(),
  vram_utilization: z.number(),
  memory_fit_verdict: z.enum(["fits", "tight", "does_not_fit"]),
  vram_fits: z.boolean(),
  min_gpus: z.number().describe("The fewest cards that hold the model and its cache"),
  training_data_tier: z.enum(["none", "below_floor", "sufficient"]),
  has_training_data: z.boolean(),
  extrapolated: z.boolean().describe("MLPerf has no results for this model"),
  caveats: z.array(CAVEAT),
});
export type GpuPrediction = z.infer<typeof PREDICTION>;

const GPU_RESULT = PREDICTION.extend({
  gpu_name: z.string(),
  vendor: z.string(),
  vram_gb: z.number(),
  vram_headroom: z.number(),
  price_per_gpu_hr: unknowable,
  price_quotes: z.number().describe("How many quotes the price is the median of"),
  gpu_count: z.number().describe("Cards that share one copy of the model"),
  price_per_copy_hr: unknowable.describe("The rent of those cards together"),
  throughput: z.number().describe(
    "The lower of the prediction and the batch ceiling; 0 if rejected",
  ),
  throughput_interval: interval.describe("Low and high. Untested where the batch ceiling counts"),
  cost_efficiency: unknowable,
  watts: unknowable,
  tokens_per_watt: unknowable,
  cost_per_million_tokens: unknowable,
  cost_per_million_tokens_interval: interval.nullable(),
  gpus_needed: unknowable.describe("Cards that carry requests_per_s, in whole copies of the model"),
  gpus_needed_interval: interval.nullable(),
  gpu_load: unknowable.describe("The share of their throughput that the traffic takes"),
  cost_per_month: unknowable.describe("Their rent for 730 hours"),
  cost_per_million_tokens_at_load: unknowable.describe("With the idle time paid for"),
});
export type GpuResult = z.infer<typeof GPU_RESULT>;

const REJECTED = GPU_RESULT.extend({
  reject_reason: z.string(),
  reject_category: z.enum(REJECTIONS),
});
export type Rejected = z.infer<typeof REJECTED>;

const INFEASIBILITY = z.object({
  message: z.string(),
  relaxable: z.array(z.string()),
  reasons: z.array(z.object({ category: z.enum(REJECTIONS), gpu_ids: z.array(z.string()) })),
});
export type NoGpuFits = z.infer<typeof INFEASIBILITY>;

export const RECOMMENDATION = z.object({
  frontier: z.array(GPU_RESULT),
  dominated: z.array(GPU_RESULT),
  filtered: z.array(REJECTED),
  workload: RECOMMEND_REQUEST.extend({ model_name: z.string(), model_size_gb: z.number() }),
  top_recommendation: GPU_RESULT.nullable(),
  infeasibility: INFEASIBILITY.nullable(),
});
export type Recommendation = z.infer<typeof RECOMMENDATION>;

export const GPU_LISTING = z.object({
  id: z.string(),
  name: z.string(),
  vendor: z.string(),
  architecture: z.string().nullable(),
  vram_gb: z.number(),
  in_model_scope: z.boolean().describe("False where too few specifications are known to predict"),
  price_per_gpu_hr: unknowable,
});

/** One line that names each field at fault. */
export function invalidRequest(error: z.core.$ZodError): InputError {
  const faults = error.issues.slice(0, 5);
  return new InputError(
    faults.map(({ path, message }) => `${path.join(".") || "body"}: ${message}`).join("; "),
  );
}

export function parseRequest<T>(schema: z.ZodType<T>, request: unknown): T {
  const { data, error } = schema.safeParse(request);
  if (error) throw invalidRequest(error);
  return data;
}
