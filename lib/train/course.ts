// What a student is given to learn from, and what a variant remembers of it.
import { z } from "zod";
import type { Example } from "../model/examples.ts";
import type { Task } from "../task/task.ts";

/** The rows that the reported accuracy comes from are never in it. */
export interface Course {
  /** Follows the task, the rows, the seed, `prune` and the limit on time, but not the clock. */
  id: string;
  task: Task;
  /** Each has its answer. They come in a seeded order. */
  training: Example[];
  /** Held out, to calibrate confidence and to choose by. */
  choice: Example[];
  /** The judge of the report. */
  isRight(example: Example, answer: string): boolean;
  seed: number;
  /**
   * The share of the blocks' weights to remove, for one student alone. Without it there is a
   * series of students, largest first.
   */
  prune?: number;
  /** When the last student must have been written, as `Date.now()` gives it. */
  deadlineMs?: number;
  /** Default: all that are usable. */
  threads?: number;
  /** For this course and one start model. It outlasts a kill, and is removed once all is done. */
  checkpointFolder: string;
  signal?: AbortSignal;
}

/** What training has cost, from the start model up to and with this student. */
export const TRAINED = z.object({
  /** The examples that it learnt from, each counted once. */
  rows: z.int().positive(),
  /** Over all epochs. */
  tokens: z.number().nonnegative(),
  minutes: z.number().nonnegative(),
});

export type Trained = z.infer<typeof TRAINED>;
