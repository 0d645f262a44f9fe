// The GPU planner as the command line and the notebooks call it.
import { z } from "zod";
import { parseOptions } from "../base/options.ts";
import type { ModelSize } from "./catalog.ts";
import { PLAN_FIELDS } from "./host_schemas.ts";
import { resolveModel } from "./hub_model.ts";
import { type Planner, plannerWith } from "./planner.ts";
import { predict } from "./predict.ts";
import { recommend } from "./recommend.ts";
import {
  type GpuPrediction,
  type GpuWorkload,
  type META,
  RANKING_FIELDS,
  type Recommendation,
  type RecommendRequest,
  WORKLOAD_FIELDS,
} from "./schemas.ts";

export type WithMeta<T> = T & { meta: z.infer<typeof META> };

interface PlanOptions {
  /** CSV files of prices or GPUs, for this call only. Later ones win. */
  tables?: readonly string[];
}

/** A path can be longer than the API's limit for names. */
const WORKLOAD = z.object({
  ...WORKLOAD_FIELDS,
  input_tokens: PLAN_FIELDS.input_tokens,
  model_name: z.string(),
});

/** Ranks every GPU, as `POST /recommend` does. `model_name` may also be a Hub id or a folder. */
export async function recommendGpus(
  request: Partial<RecommendRequest> & { model_name: string },
  { tables = [] }: PlanOptions = {},
): Promise<WithMeta<Recommendation>> {
  const checked = parseOptions(WORKLOAD.extend(RANKING_FIELDS), request);
  const planner = await plannerWith(tables);
  const { size } = await resolveModel(planner.models, checked.model_name);
  return withMeta(planner, recommend(planner, checked, size));
}

/** Predicts for one GPU, as `POST /predict` does. `model_name` may also be a Hub id or a folder. */
export async function predictGpu(
  request: Partial<GpuWorkload> & { model_name: string; gpu_id: string },
  { tables = [], size }: PlanOptions & { size?: ModelSize } = {},
): Promise<WithMeta<GpuPrediction>> {
  const checked = parseOptions(WORKLOAD.extend({ gpu_id: z.string() }), request);
  const planner = await plannerWith(tables);
  const model = size ?? (await resolveModel(planner.models, checked.model_name)).size;
  return withMeta(planner, predict(planner, checked, model));
}

export function withMeta<T>(
  planner: Planner,
  answer: T,
  requestId: string = crypto.randomUUID(),
): WithMeta<T> {
  return { ...answer, meta: { request_id: requestId, ...planner.version } };
}
