import { resolveTarget } from "../variant/target.ts";
import { Evaluator, type Quality, type QualityOptions } from "./quality.ts";

/** As `evaluate`, for a target and a baseline as a user names them. */
export async function evaluateTarget(
  target: string,
  options: Omit<QualityOptions, "baseline"> & { baseline?: string },
): Promise<Quality> {
  const baseline = options.baseline === undefined
    ? undefined
    : await resolveTarget(options.baseline);
  const evaluator = await Evaluator.open({ ...options, baseline });
  return await evaluator.evaluate(await resolveTarget(target));
}
