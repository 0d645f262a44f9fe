// The planner as the command line and the public API call it.
import { z } from "zod";
import { resolveModel } from "./hub_model.ts";
import { type Planner, plannerWith } from "./planner.ts";
import { predict } from "./predict.ts";
import { recommend } from "./recommend.ts";
import {
  type GpuPrediction,
  type GpuWorkload,
  type META,
  parseRequest,
  PREDICT_REQUEST,
  RECOMMEND_REQUEST,
  type Recommendation,
  type RecommendRequest,
} from "./schemas.ts";

type WithMeta<T> = T & { meta: z.infer<typeof META> };

interface PlanOptions {
  /** CSV files of prices or GPUs, for this call only. Later ones win. */
  tables?: readonly string[];
}

/** A path can be longer than the API's limit for names. */
const ANY_MODEL = { model_name: z.string() };

/** Ranks every GPU, as `POST /recommend` does. `model_name` may also be a Hub id or a folder. */
export async function recommendGpus(
  request: Partial<RecommendRequest> & { model_name: string },
  { tables = [] }: PlanOptions = {},
): Promise<WithMeta<Recommendation>> {
  const checked = parseRequest(RECOMMEND_REQUEST.extend(ANY_MODEL), request);
  const planner = await plannerWith(tables);
  const model = await resolveModel(planner.models, checked.model_name);
  return withMeta(planner, recommend(planner, checked, model));
}

/** Predicts for one GPU, as `POST /predict` does. `model_name` may also be a Hub id or a folder. */
export async function predictGpu(
  request: Partial<GpuWorkload> & { model_name: string; gpu_id: string },
  { tables = [] }: PlanOptions = {},
): Promise<WithMeta<GpuPrediction>> {
  const checked = parseRequest(PREDICT_REQUEST.extend(ANY_MODEL), request);
  const planner = await plannerWith(tables);
  const model = await resolveModel(planner.models, checked.model_name);
  return withMeta(planner, predict(planner, checked, model));
}

export function withMeta<T>(
  planner: Planner,
  answer: T,
  requestId: string = crypto.randomUUID(),
): WithMeta<T> {
  return { ...answer, meta: { request_id: requestId, ...planner.version } };
}
