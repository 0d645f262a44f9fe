import { z } from "zod";
import { limit, RANKING_FIELDS, whole, WORKLOAD_FIELDS } from "./schemas.ts";

export const HOST_FIELDS = {
  price_per_host_hr: limit("<usd>", "what a host like this one costs you for an hour"),
  max_first_token_ms: limit("<ms>", "on CPU hosts, for 95% of requests: to the first token"),
  max_latency_ms: limit("<ms>", "on CPU hosts, for 95% of requests: for each further token"),
  max_p95_ms: limit("<ms>", "on CPU hosts, for 95% of requests: for the whole answer"),
};

/** Prophet's routes refuse short prompts, which are usual for a small model. */
export const PLAN_FIELDS = {
  ...WORKLOAD_FIELDS,
  input_tokens: whole(1, 8192, "in each prompt").default(2048),
  ...RANKING_FIELDS,
  ...HOST_FIELDS,
};
export type PlanRequest = z.infer<z.ZodObject<typeof PLAN_FIELDS>>;

const BASIS = z.enum(["measured", "scaled", "predicted"]);
export type Basis = z.infer<typeof BASIS>;

const unknowable = z.number().nullable();

export const HOST_PLAN = z.object({
  verdict: z.string().describe("The answer, in words"),
  enough: z.boolean().describe("This one host carries the traffic within the limits"),
  hosts_needed: unknowable.describe("Hosts like this one. Null if no count would do"),
  hosts_needed_interval: z.array(unknowable).length(2).nullable()
    .describe("At the two ends of the policy's intervals. Null where the times are measured"),
  obstacle: z.enum(["unsupported", "context", "memory", "latency"]).nullable()
    .describe("Why no count would do"),
  basis: BASIS.nullable().describe(
    "The step times are this host's timings, scaled from its timings of other work, or predicted",
  ),
  measure_commands: z.array(z.string()).describe("What to run here to have those times measured"),
  cpu: z.string(),
  usable_memory_bytes: z.number(),
  variant: z.object({
    model: z.string(),
    precision: z.string(),
    method: z.string(),
    path: z.string().nullable().describe("Null for a stock file that is not built"),
    engine: z.string(),
    threads: z.number(),
  }).nullable(),
  each_host: z.object({
    slots: z.number(),
    max_requests_per_s: z.number().describe("With these slots, within the limits"),
    load: z.number().describe("Its traffic, over what it finishes with every slot busy"),
    first_token_p95_ms: z.number(),
    token_p95_ms: z.number(),
    answer_p95_ms: z.number(),
    memory_bytes: z.number().describe("Predicted, for a server with every slot full"),
  }).nullable().describe("From a simulation of one host with an even share of the traffic"),
  price_per_host_hr: unknowable,
  cost_per_month: unknowable.describe("Of all the hosts, for 730 hours"),
  cost_per_million_tokens_at_load: unknowable.describe(
    "Output tokens, with the idle time paid for",
  ),
});
export type HostPlan = z.infer<typeof HOST_PLAN>;
