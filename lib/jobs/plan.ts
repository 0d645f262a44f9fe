import { z } from "zod";
import { InputError } from "../base/errors.ts";
import { flagName, NAME, option, optionsIn, parseOptions, toggle } from "../base/options.ts";
import { userPath } from "../base/paths.ts";
import { findModel, makePlan, type Plan } from "../optimize/plan.ts";
import { HOST_FIELDS, PLAN_FIELDS } from "../planner/host_schemas.ts";
import { predictGpu, type WithMeta } from "../planner/plan.ts";
import { type GpuPrediction, RANKING_FIELDS, WORKLOAD_FIELDS } from "../planner/schemas.ts";

export const PLAN = z.strictObject({
  ...PLAN_FIELDS,
  model_name: NAME,
  probe: toggle("on a new host, skip the few seconds of timing that adapt its predictions")
    .default(true),
  gpu_id: option(NAME, "<id>", "predict for this GPU alone"),
  gpus: option(NAME, "<csv>", "your own GPUs, for this run"),
  prices: option(NAME, "<csv>", "your own prices, for this run"),
});
type Options = z.input<typeof PLAN>;

/** Ranks every GPU for a model, and under traffic counts CPU hosts too. `gpu_id` predicts for one. */
export function plan(given: Options & { gpu_id?: undefined }): Promise<Plan>;
export function plan(given: Options): Promise<Plan | WithMeta<GpuPrediction>>;
export async function plan(given: Options) {
  const { gpu_id, gpus, prices, probe, ...request } = parseOptions(PLAN, given);
  const tables = [gpus, prices].flatMap((path) => path ? userPath(path) : []);
  if (!gpu_id) return await makePlan(request, { tables, probe });
  const [ranking] = Object.keys(optionsIn({ ...RANKING_FIELDS, ...HOST_FIELDS }, given));
  if (ranking) throw new InputError(`${flagName(ranking)} cannot be used with --gpu-id`);
  const { size } = await findModel(request.model_name);
  return await predictGpu({ ...optionsIn(WORKLOAD_FIELDS, request), gpu_id }, { tables, size });
}
