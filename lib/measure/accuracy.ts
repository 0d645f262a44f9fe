import { InputError } from "../base/errors.ts";
import { noteOnce } from "../base/progress.ts";
import { mean } from "../math/stats.ts";
import { type ExampleOptions, promptId, readExamples } from "../model/examples.ts";
import type { Question } from "./grading.ts";
import type { Interval } from "./quality_summary.ts";

export type { Question };

/** The loss is in points: 0.05 is 5 fewer right in 100. */
export interface Accuracy {
  accuracy: number;
  accuracy_interval: Interval;
  accuracy_loss: number;
  accuracy_loss_interval: Interval;
}

export interface QuestionOptions extends ExampleOptions {
  /** The ids of prompts that calibration read. Rows with these are left out. */
  calibratedOn?: readonly string[];
}

/** Reads a file of examples, each of which must have its answer. */
export async function readQuestions(
  path: string,
  options: QuestionOptions = {},
): Promise<Question[]> {
  const examples = await readExamples(path, { ...options, needsAnswers: true });
  const seen = new Set(options.calibratedOn);
  const unseen = examples.filter((row) => !seen.size || !seen.has(promptId(row)));
  if (!unseen.length) {
    throw new InputError(`Calibration has read every row of ${path}: give other rows to score on`);
  }
  if (unseen.length < examples.length) {
    noteOnce(
      `Scoring ${unseen.length} of the ${examples.length} rows of ${path}: the others are calibration's`,
    );
  }
  return unseen as Question[];
}

export function accuracyOf(own: readonly boolean[], baseline: readonly boolean[]): Accuracy {
  const share = (test: (index: number) => boolean) =>
    mean(own.map((_, index) => Number(test(index))));
  const accuracy = share((i) => own[i]);
  const [lost, gained] = [
    share((i) => baseline[i] && !own[i]),
    share((i) => own[i] && !baseline[i]),
  ];
  // Bonett and Price (2012): one more of each disagreement keeps a few prompts from looking certain.
  const total = own.length + 2;
  const [a, b] = [lost, gained].map((part) => (part * own.length + 1) / total);
  const margin = own === baseline ? 0 : 1.96 * Math.sqrt((a + b - (a - b) ** 2) / total);
  return {
    accuracy,
    accuracy_interval: wilson(accuracy, own.length),
    accuracy_loss: lost - gained,
    accuracy_loss_interval: [Math.max(-1, a - b - margin), Math.min(1, a - b + margin)],
  };
}

export function wilson(share: number, count: number): Interval {
  const spread = 1.96 ** 2 / count;
  const centre = (share + spread / 2) / (1 + spread);
  const margin = Math.sqrt(spread * share * (1 - share) + spread ** 2 / 4) / (1 + spread);
  return [Math.max(0, centre - margin), Math.min(1, centre + margin)];
}
