// Trains one variant on a user's examples, for `compile`.
import { usableThreads } from "../../host/limits.ts";
import type { Recipe } from "../../variant/variant.ts";
import { readMaterial } from "./material.ts";
import type { CourseOptions } from "./options.ts";
import { reportOn } from "./reporting.ts";
import { Schedule } from "./schedule.ts";
import { accountFor, namedStart, openStarts, students } from "./starts.ts";

export async function trainOne(model: string, options: CourseOptions & Partial<Recipe>) {
  const { runtime, precision, method, prune = 0, max_minutes: maxMinutes } = options;
  const schedule = new Schedule(maxMinutes);
  const named = await namedStart(model);
  const material = await readMaterial(options, schedule.endMs);
  const [start] = await openStarts([named], material);
  const deadlineMs = schedule.trainingEndMs(start.kind);
  const plan = { recipe: { runtime, precision, method }, prune, maxMinutes, deadlineMs };
  const [built] = await Array.fromAsync(students(start, material, plan));
  const task = await reportOn(built, { threads: usableThreads() }, material, schedule.endMs);
  const { layout: _, ...variant } = built;
  const { accuracy, accuracy_interval } = task;
  const { examples, warnings } = accountFor([start], material);
  return {
    ...variant,
    trained: { ...variant.trained!, accuracy, accuracy_interval },
    /** As `task` in the result of `optimize`. */
    score: task,
    examples,
    teaching: material.teaching,
    warnings: [...warnings, ...task.warnings],
  };
}
