// Says what would help when no student is accurate enough.
import { discard } from "../../base/atomic.ts";
import { note } from "../../base/progress.ts";
import { counted, formatPercent } from "../../base/units.ts";
import { mean, sum } from "../../math/stats.ts";
import { type Variant, variantFolder } from "../../variant/variant.ts";
import { scoreOf } from "./choose.ts";
import type { Material } from "./material.ts";
import type { LearningPoint, TrainingResult } from "./result.ts";
import type { Schedule } from "./schedule.ts";
import { scoreStudent } from "./scoring.ts";
import { type Plan, type Start, students } from "./starts.ts";

/** Of the training rows. Together they cost about a third of one student. */
const CURVE_SHARES = [1 / 4, 1 / 16];
const LEAST_CURVE_ROWS = 10;
/** A curve is not trusted further than to so many times the rows. */
const MOST_GROWTH = 20;

/** Trains the start of `whole` on fewer rows, as far as there is time. Fewest rows first. */
export async function learningCurve(
  whole: { start: Start; variant: Variant; right: readonly boolean[] },
  material: Material,
  schedule: Schedule,
  plan: Plan & { threads: number },
): Promise<LearningPoint[]> {
  const { choice, schema } = material;
  const { rows: seenRows, minutes } = whole.variant.trained!;
  const points = [{ training_rows: seenRows, ...scoreOf(whole.right) }];
  for (const share of CURVE_SHARES) {
    const rows = Math.round(share * seenRows);
    // A small course takes more epochs, so its cost falls less than its rows do.
    const costMs = 5000 + 60_000 * minutes * Math.sqrt(share);
    if (rows < LEAST_CURVE_ROWS || 1.5 * costMs > schedule.leftMs) continue;
    note(`Training on ${counted(rows, "row")}, to see what more rows would bring`);
    const deadlineMs = schedule.trainingEndMs(whole.start.kind);
    const smaller = { ...plan, rows, prune: 0, deadlineMs };
    for await (const variant of students(whole.start, material, smaller)) {
      const scoring = { schema, deadlineMs: schedule.after(0.5) };
      const { answers } = await scoreStudent(variant, { threads: plan.threads }, choice, scoring);
      points.unshift({ training_rows: rows, ...scoreOf(answers.map(({ right }) => right)) });
      await discard(variantFolder(variant.path)!);
    }
  }
  return points;
}

/** The rows at which the error, falling as a power of them, reaches the goal. Nothing if out of sight. */
export function rowsNeeded(curve: readonly LearningPoint[], goal: number): number | undefined {
  const xs = curve.map(({ training_rows }) => Math.log(training_rows));
  // Half a mistake keeps a perfect score finite.
  const ys = curve.map(({ accuracy, rows }) => Math.log(Math.max(1 - accuracy, 0.5 / rows)));
  const slope = sum(xs.map((x, at) => (x - mean(xs)) * (ys[at] - mean(ys)))) /
    sum(xs.map((x) => (x - mean(xs)) ** 2));
  const growth = Math.exp((Math.log(1 - goal) - ys.at(-1)!) / slope);
  if (!(slope < 0 && growth <= MOST_GROWTH)) return undefined;
  return +(Math.max(1.5, growth) * curve.at(-1)!.training_rows).toPrecision(2);
}

/** In sentences. */
export function advice(
  { learning_curve: curve = [], task, examples, limits }: Pick<
    TrainingResult,
    "learning_curve" | "task" | "examples" | "limits"
  >,
  hasTimeLimit: boolean,
): string[] {
  const goal = limits.min_accuracy!;
  const needed = rowsNeeded(curve, goal);
  const steps = curve.map(({ accuracy, training_rows }) =>
    `${formatPercent(accuracy)} from ${counted(training_rows, "row")}`
  );
  const sure = task.by_confidence.find(({ accuracy_interval: [low] }) => low >= goal);
  const [confusion] = task.confusions;
  return [
    curve.length < 2
      ? "More examples may help."
      : `It reaches ${steps.join(", ")}, so ${
        needed
          ? `roughly ${counted(needed, "row")} may be enough, if that trend holds`
          : "more examples of the same kind are unlikely to be enough"
      }.`,
    curve.at(-1)!.training_rows < examples.training / 2
      ? `It saw only part of your ${examples.training} rows: a high --max-minutes lets it see more.`
      : hasTimeLimit && "A higher --max-minutes lets it train for longer.",
    examples.conflicting.rows &&
    `Settle the ${examples.conflicting.rows} rows that give one message different answers.`,
    confusion?.rows > 1 && "Check the examples of the labels that it confuses most.",
    "A larger model to start from may do better: name it as MODEL.",
    sure &&
    `The ${
        formatPercent(sure.kept, 0)
      } of answers with a confidence of ${sure.threshold} or more ` +
      `reach ${formatPercent(sure.accuracy)}, so a person could take the rest.`,
  ].filter((sentence) => typeof sentence === "string");
}
