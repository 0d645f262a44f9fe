// What the page and the terminal both say of a search with examples.
import { basename } from "node:path";
import { counted, formatBytes, formatDuration, formatPercent } from "../base/units.ts";
import {
  type Scored,
  type Student,
  studentName,
  type TrainingResult,
} from "../optimize/training/result.ts";
import { describeMiss } from "../optimize/training/verdict.ts";
import { figure } from "./table.ts";

export interface FrontierPoint extends Scored {
  name: string;
  standing: "choice" | "frontier" | "trained" | "prompted" | "no model";
  notes: string[];
  requests_per_s?: number;
  student?: Student;
}

/** The students, fastest first, and then what can be had with no training. */
export function frontierPoints(result: TrainingResult): FrontierPoint[] {
  const { choice, frontier, variants, prompted, commonest } = result;
  const standing = ({ path }: Student) =>
    path === choice?.path
      ? "choice"
      : frontier.some((each) => each.path === path)
      ? "frontier"
      : "trained";
  const points = variants.map((student): FrontierPoint => ({
    ...student.measured,
    name: studentName(student),
    standing: standing(student),
    notes: student.misses.map(describeMiss),
    student,
  }));
  if (prompted) {
    const name = `${basename(prompted.model)}, only prompted`;
    const notes = [`a sample of ${counted(prompted.rows, "row")}`];
    points.push({ ...prompted, name, standing: "prompted", notes });
  }
  const name = "always the commonest answer";
  return [...points, { ...commonest, name, standing: "no model", notes: [] }];
}

export function describeInterval([low, high]: readonly number[]): string {
  return `${formatPercent(low)} to ${formatPercent(high)}`;
}

/** In sentences: what was made, and how good it is. */
export function summaryOf({ choice, task, teaching, workload }: TrainingResult): string[] {
  const verb = teaching ? "agrees with the teacher on" : "gives the right answer to";
  const score =
    `${choice ? "It" : "The nearest variant"} ${verb} ${formatPercent(task.accuracy)} ` +
    `of ${counted(task.prompts, "row")} that neither training nor the choice has seen (95% ` +
    `interval: ${describeInterval(task.accuracy_interval)}).` +
    (teaching
      ? " That is not accuracy: where the teacher is wrong, so is a student that agrees."
      : "");
  if (!choice) return [score];
  const { trained, measured } = choice;
  return [
    `The choice is ${studentName(choice)}, ${choice.kind === "encoder" ? "an" : "a"} ` +
    `${choice.kind} of ${formatBytes(choice.bytes)}, trained on ${counted(trained.rows, "row")} ` +
    `in ${formatDuration(60 * trained.minutes)}.`,
    score,
    `Without HTTP, an answer takes ${figure(measured.answer_ms)} ms, and ` +
    `${counted(workload.concurrency, "client")} get ${figure(measured.requests_per_s)} a second.`,
  ];
}

/** Nothing, if no threshold sets the wrong answers apart. */
export function thresholdAdvice({ task, teaching }: TrainingResult): string | undefined {
  const point = task.by_confidence.find(({ threshold }) => threshold === task.suggested_threshold);
  return point &&
    `Keep the answers whose confidence is ${point.threshold} or more, and send the others to a ` +
      `person: ${formatPercent(point.kept, 0)} are kept, and ${formatPercent(point.accuracy)} of ` +
      `those ${teaching ? "agree with the teacher" : "are right"}.`;
}
