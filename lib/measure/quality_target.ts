import { COMPUTES_NAN, type EngineName } from "../runtimes/engine.ts";
import { engineOf } from "../runtimes/registry.ts";
import { calibratedOn } from "../variant/calibration_rows.ts";
import { resolveTarget, withEngine } from "../variant/target.ts";
import { readQuestions } from "./accuracy.ts";
import { Evaluator, type Quality, type QualityOptions } from "./quality.ts";
import { summarizeAnswers, type TaskScore } from "./task_score.ts";
import { answersOn } from "./answering.ts";
import { usableThreads } from "../host/limits.ts";

/** As `evaluate`, for a target and a baseline as a user names them. `engine` runs the target. */
export async function evaluateTarget(
  target: string,
  given: Omit<QualityOptions, "baseline"> & {
    baseline?: string;
    engine?: EngineName;
    prompts?: string;
    schema?: unknown;
  },
): Promise<Quality & Partial<TaskScore> & { engine: string }> {
  const options = { ...given, calibratedOn: await calibratedOn(target, given.baseline) };
  const questions = options.prompts === undefined
    ? undefined
    : await readQuestions(options.prompts, options);
  const baseline = options.baseline === undefined
    ? undefined
    : await resolveTarget(options.baseline);
  const baselineEngine = baseline && (await withEngine(baseline, { threads: 1 })).engine;
  const evaluator = await Evaluator.open({ ...options, baseline, baselineEngine });
  const variant = await resolveTarget(target, options);
  const { engine } = await withEngine(variant, { threads: 1, engine: options.engine });
  const quality = await evaluator.evaluate(variant, { engine });
  if (Number.isNaN(quality.perplexity)) throw new Error(`${target} ${COMPUTES_NAN}`);
  if (Number.isNaN(quality.baseline_perplexity)) {
    throw new Error(`${options.baseline} ${COMPUTES_NAN}`);
  }
  evaluator.release();
  const threads = options.threads ?? usableThreads();
  const task = questions &&
    summarizeAnswers(
      questions,
      await answersOn(variant, { threads, engine }, questions, options),
      baseline && await answersOn(baseline, { threads }, questions, options),
    );
  return { ...quality, ...task, engine: engineOf(variant.runtime, { engine }) };
}
