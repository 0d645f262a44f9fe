import { z } from "zod";
import { InputError } from "../base/errors.ts";
import { flagName, NAME, option, optionsIn, parseOptions } from "../base/options.ts";
import { userPath } from "../base/paths.ts";
import { predictGpu, recommendGpus } from "../planner/plan.ts";
import { RANKING_FIELDS, WORKLOAD_FIELDS } from "../planner/schemas.ts";

export const PLAN = z.strictObject({
  ...WORKLOAD_FIELDS,
  model_name: NAME,
  ...RANKING_FIELDS,
  gpu_id: option(NAME, "<id>", "predict for this GPU alone"),
  gpus: option(NAME, "<csv>", "your own GPUs, for this run"),
  prices: option(NAME, "<csv>", "your own prices, for this run"),
});
type Options = z.input<typeof PLAN>;

/** Ranks every GPU for a model, or with `gpu_id` predicts for that one. */
export function plan(given: Options & { gpu_id?: undefined }): ReturnType<typeof recommendGpus>;
export function plan(given: Options): ReturnType<typeof recommendGpus | typeof predictGpu>;
export async function plan(given: Options) {
  const { gpu_id, gpus, prices, ...request } = parseOptions(PLAN, given);
  const tables = [gpus, prices].flatMap((path) => path ? userPath(path) : []);
  if (!gpu_id) return await recommendGpus(request, { tables });
  const [ranking] = Object.keys(optionsIn(RANKING_FIELDS, given));
  if (ranking) throw new InputError(`${flagName(ranking)} cannot be used with --gpu-id`);
  return await predictGpu({ ...optionsIn(WORKLOAD_FIELDS, request), gpu_id }, { tables });
}
