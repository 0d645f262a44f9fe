// What `optimize --examples` answers and stores.
import { basename } from "node:path";
import type { Host } from "../../host/identity.ts";
import type { Interval } from "../../measure/quality_summary.ts";
import type { TaskBreakdown } from "../../measure/task_breakdown.ts";
import type { TaskScore } from "../../measure/task_score.ts";
import type { FullSettings } from "../../runtimes/engine.ts";
import type { StudentKind } from "../../task/task.ts";
import type { Teaching } from "../../teach/teacher.ts";
import type { Trained } from "../../train/course.ts";
import type { Recipe } from "../../variant/variant.ts";
import type { Capacity } from "../result.ts";

/** A Lathe that reads only format 1 would look in it for perplexities and times for a token. */
export const TRAINING_RESULT_FORMAT = 2;

/** An absent limit does not bind. The times are those of a whole answer. */
export interface TrainingLimits {
  min_accuracy?: number;
  max_latency_ms?: number;
  max_p95_ms?: number;
  max_memory_bytes?: number;
}

/** On so many of the choice rows. */
export interface Scored {
  rows: number;
  accuracy: number;
  accuracy_interval: Interval;
}

/** Of the model alone, without HTTP. */
export interface AnswerSpeed {
  /** With the workload's concurrency. */
  requests_per_s: number;
  /** For one client. */
  answer_ms: number;
}

/** Of a real server. */
export interface ServedFigures {
  /** The median for one client. */
  answer_ms: number;
  /** These two are with the workload's concurrency. */
  p95_ms: number;
  requests_per_s: number;
  /** Of all its processes. */
  memory_bytes: number;
}

/** A trained variant with its settings, and all that is known of it. */
export interface Student extends Recipe {
  path: string;
  /** The model that it started from. */
  model: string;
  kind: StudentKind;
  method: string;
  engine: string;
  threads: number;
  settings: FullSettings;
  bytes: number;
  parameters: number;
  /** Only the choice has the accuracy, which is that on the report rows. */
  trained: Trained & { accuracy?: number; accuracy_interval?: Interval };
  measured: Scored & AnswerSpeed;
  /** These two are measured only under a limit on time or memory. */
  served?: Omit<ServedFigures, "memory_bytes">;
  capacity?: Capacity;
  misses: (keyof TrainingLimits)[];
}

export interface NamedRows {
  rows: number;
  /** The first hundred. */
  lines: number[];
}

export interface ExampleCounts {
  /** In the file. */
  rows: number;
  training: number;
  choice: number;
  report: number;
  /** Further rows with a held-out message, which are not used. */
  held_out_repeats: number;
  no_message: NamedRows;
  no_answer: NamedRows;
  /** For a start model. They are not trained on, and are wrong where they are held out. */
  too_long: NamedRows;
  /** These are kept. */
  conflicting: NamedRows;
}

/** On the choice rows, after training on so many rows. */
export interface LearningPoint extends Scored {
  training_rows: number;
}

/** Exactly one of `choice` and `infeasibility` is null. */
export interface TrainingResult {
  format: typeof TRAINING_RESULT_FORMAT;
  objective: "speed";
  limits: TrainingLimits;
  choice: Student | null;
  /**
   * The answers to the report rows: the choice's, or else those of the student that came nearest.
   * It holds the user's own text.
   */
  task: TaskScore & TaskBreakdown;
  infeasibility: {
    message: string;
    limit: keyof TrainingLimits;
    requested: number;
    // The tightest value of that limit that a student meets.
    nearest: number;
  } | null;
  /** The first and largest student. */
  baseline: Student;
  /** The students that no other beats on both speed and accuracy. Fastest first. */
  frontier: Student[];
  /** Fastest first. */
  variants: Student[];
  /** With `--examples`: how a model does that is only shown some, or null if none was tried. */
  prompted: (Scored & { model: string; requests_per_s: number }) | null;
  /** With `--examples`: the score of always giving the commonest answer. */
  commonest: Scored;
  /** If no student was accurate enough: the accuracy after fewer rows. */
  learning_curve?: LearningPoint[];
  /** With `--examples`: what became of the file's rows. */
  examples: ExampleCounts;
  /** With `--teacher`: what it answered. Each accuracy is then the agreement with it. */
  teaching?: Teaching;
  reasons: string[];
  warnings: string[];
  report: string;
  workload: { concurrency: number };
  /** With `--examples`: how long the whole run took. */
  minutes: number;
  host: Host;
  time: string;
}

/** What the share of right answers is called. */
export function scoreName({ teaching }: Pick<TrainingResult, "teaching">): string {
  return teaching ? "agreement with the teacher" : "accuracy";
}

export function studentName(
  { model, precision, prune }: Pick<Student, "model" | "precision" | "prune">,
): string {
  const pruned = prune ? `, ${Math.round(100 * prune)}% pruned` : "";
  return `${basename(model)} ${precision}${pruned}`;
}
