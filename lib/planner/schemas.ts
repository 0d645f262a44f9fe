import { z } from "zod";
import { InputError } from "../base/errors.ts";
import { likeliestName, option, wholeNumber } from "../base/options.ts";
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
  "framework_unsupported",
  "precision_unsupported",
  "memory_does_not_fit",
  "over_budget",
  "throughput_below_minimum",
  "other",
] as const;
export const MAX_BATCH_SIZE = 256;
export const MAX_GPU_COUNT = 1024;

/** GPU Perf Prophet's server reads "32" as 32, so its clients may send that. A price may have its $. */
function numeric(schema: z.ZodNumber) {
  const unquote = (value: unknown) =>
    typeof value === "string" && /^\$?\d+(\.\d+)?$/.test(value)
      ? Number(value.replace("$", ""))
      : value;
  return z.preprocess(unquote, schema);
}

function anyCase<const Names extends readonly [string, ...string[]]>(names: Names) {
  const spelt = (value: unknown) =>
    names.find((name) => typeof value === "string" && name.toLowerCase() === value.toLowerCase());
  return z.preprocess((value) => spelt(value) ?? value, z.enum(names));
}

export const whole = (min: number, max: number, help: string) =>
  option(numeric(wholeNumber(min, max)), "<n>", help);
export const limit = (value: string, help: string) =>
  option(numeric(z.number().min(0).max(1e9)).nullable(), value, `${help}; 0 is unset`);

export const WORKLOAD_FIELDS = {
  model_name: z.string().max(100).meta({ example: "llama2-70b" }),
  scenario: option(anyCase(SCENARIOS), "<name>", "Offline, or Server, which has deadlines").default(
    "Offline",
  ),
  accuracy_tier: option(
    anyCase(ACCURACY_TIERS),
    "<tier>",
    "repeated in the answer; no effect: see precision",
  ).default("99"),
  framework: option(anyCase(FRAMEWORKS), "<name>", FRAMEWORKS.join(", ")).default("vllm"),
  batch_size: whole(1, MAX_BATCH_SIZE, "sequences whose cache must fit").default(32),
  input_tokens: whole(64, 8192, "in each prompt").default(2048),
  output_tokens: whole(1, 4096, "in each answer").default(256),
  precision: option(
    anyCase(PRECISIONS).nullable(),
    "<name>",
    `${PRECISIONS.join(", ")} (default: each GPU's narrowest float)`,
  ),
  gpu_count: whole(1, MAX_GPU_COUNT, "cards that share one copy of the model").default(1),
};
export type GpuWorkload = z.infer<z.ZodObject<typeof WORKLOAD_FIELDS>>;

export const RANKING_FIELDS = {
  budget_per_gpu_hr: limit(
    "<usd>",
    "the most to pay for one GPU for an hour, which rules out the unpriced",
  ),
  min_throughput_tok_per_sec: limit("<n>", "the least that one GPU must give"),
  requests_per_s: limit("<n>", "your traffic, which gives the CPU hosts, the GPUs and their bills"),
  ranking_objective: option(anyCase(OBJECTIVES), "<name>", OBJECTIVES.join(", ")).default(
    "tokens_per_dollar",
  ),
};

/** Prophet ignores a key that it does not know. Here one that looks like a field's is refused. */
function body<Fields extends z.ZodRawShape>(fields: Fields) {
  const known = Object.keys(fields);
  return z.preprocess((given, context) => {
    for (const key of Object.keys(given ?? {}).filter((key) => !known.includes(key))) {
      const meant = likeliestName(key, known) ?? known.find((name) => name.startsWith(`${key}_`));
      if (meant) {
        context.addIssue({ code: "custom", path: [key], message: `did you mean ${meant}?` });
      }
    }
    return given;
  }, z.object(fields));
}

export const PREDICT_REQUEST = body({
  ...WORKLOAD_FIELDS,
  gpu_id: z.string().max(100).meta({ example: "h200_sxm" }),
});

export const RECOMMEND_REQUEST = body({ ...WORKLOAD_FIELDS, ...RANKING_FIELDS });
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
    "The estimate at this batch size and these lengths; 0 if rejected",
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
  workload: z.object({
    ...WORKLOAD_FIELDS,
    ...RANKING_FIELDS,
    model_name: z.string(),
    model_size_gb: z.number(),
  }),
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
