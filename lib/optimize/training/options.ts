// The options that `compile` and `optimize` take to train on a user's examples.
import type { z } from "zod";
import { InputError } from "../../base/errors.ts";
import { flagName, NAME, option, POSITIVE, wholeNumber } from "../../base/options.ts";
import { TASK_OPTIONS } from "../../model/example_options.ts";
import { TEACHER_OPTIONS } from "../../teach/teacher.ts";

/** These mean nothing without `examples`. */
export const TRAINING_OPTIONS = {
  examples: option(NAME, "<file>", "train on these messages and answers: JSON Lines or CSV"),
  seed: option(wholeNumber(0), "<n>", "for the held-out rows and the training (default: 0)"),
  ...TEACHER_OPTIONS,
};

/** All that a course is made from. */
export const COURSE_OPTIONS = {
  ...TRAINING_OPTIONS,
  ...TASK_OPTIONS,
  max_minutes: option(POSITIVE, "<n>", "give the best that can be had in this time"),
};

export type CourseOptions = z.output<z.ZodObject<typeof COURSE_OPTIONS>> & { threads?: number };

/**
 * Refuses by name what would be ignored: with `examples` all but the options in `training`, and
 * without it those that are not in `plain`.
 */
export function refuseIgnored(
  given: Record<string, unknown>,
  { training, plain }: Record<"training" | "plain", readonly string[]>,
): void {
  // A key may stand in the environment, for other runs.
  const allowed = [...given.examples ? training : plain, "teacher_api_key"];
  const name = Object.keys(given).find((name) => given[name] != null && !allowed.includes(name));
  if (!name) return;
  throw new InputError(
    `${flagName(name)} ${given.examples ? "cannot be used with" : "needs"} --examples`,
  );
}
