// What `evaluate --prompts` tells of a variant: its accuracy, and each answer that is wrong or changed.
import { formatPercent } from "../base/units.ts";
import { accuracyOf } from "./accuracy.ts";
import type { Answer } from "./answering.ts";
import type { Question } from "./grading.ts";

/** An interval that reaches further than this is too wide to choose between variants by. */
const USEFUL_MARGIN = 0.05;
const SAMPLE_ROWS = 3;

export type TaskScore = ReturnType<typeof summarizeAnswers>;

export type TaskFigures = ReturnType<typeof figuresOfTask>;

/** Without the user's text. */
export function figuresOfTask(
  { sample: _s, wrong: _w, changed: _c, warnings: _, ...figures }: TaskScore,
) {
  return figures;
}

export function summarizeAnswers(
  questions: readonly Question[],
  own: Answer[],
  baseline?: Answer[],
) {
  const score = (verdict: (answer: Answer) => boolean | undefined) => {
    const verdicts = (answers: Answer[]) => answers.flatMap((each) => verdict(each) ?? []);
    const mine = verdicts(own);
    return accuracyOf(mine, !baseline || baseline === own ? mine : verdicts(baseline));
  };
  const whole = score(({ right }) => right);
  const names = [...new Set(own.flatMap(({ fields = {} }) => Object.keys(fields)))];
  const scores = names.map((name) => score(({ fields }) => fields?.[name]));
  const byField = <Key extends keyof typeof whole>(key: Key) =>
    Object.fromEntries(names.map((name, at) => [name, scores[at][key]]));
  const rows = questions.map(({ line, messages, expected }, at) => ({
    line,
    prompt: messages.at(-1)!.content,
    expected,
    answer: own[at].output,
    right: own[at].right,
    cut_off: own[at].cut,
    baseline_answer: baseline?.[at].output,
    baseline_right: baseline?.[at].right,
  }));
  const [low, high] = baseline ? whole.accuracy_loss_interval : whole.accuracy_interval;
  const undecided = (high - low) / 2 > USEFUL_MARGIN && (!baseline || (low <= 0 && high >= 0));
  const cutOff = (answers: Answer[] = []) => answers.filter(({ cut }) => cut).length;
  const cutWarning = (whose: string, count: number) =>
    count &&
    `${count} of ${whose} ${rows.length} answers did not end within their limit on tokens or the ` +
      "model's context, and count as wrong: `evaluate --output-tokens` raises the limit";
  return {
    prompts: rows.length,
    /** How many answers ran out of tokens. */
    cut_off: cutOff(own),
    /** The share of right answers. */
    accuracy: whole.accuracy,
    accuracy_interval: whole.accuracy_interval,
    /** The same for each field of JSON answers. */
    fields: byField("accuracy"),
    fields_interval: byField("accuracy_interval"),
    sample: rows.slice(0, SAMPLE_ROWS),
    /** The rows with a wrong answer. */
    wrong: rows.filter(({ right }) => !right),
    ...baseline && {
      baseline_accuracy: baseline.filter(({ right }) => right).length / rows.length,
      /** The points of accuracy that are lost to the baseline. */
      accuracy_loss: whole.accuracy_loss,
      accuracy_loss_interval: whole.accuracy_loss_interval,
      fields_loss: byField("accuracy_loss"),
      fields_loss_interval: byField("accuracy_loss_interval"),
      /** The rows whose answer is unlike the baseline's. */
      changed: rows.filter((row) => row.answer !== row.baseline_answer),
    },
    warnings: [
      cutWarning("the", cutOff(own)),
      baseline !== own && cutWarning("the baseline's", cutOff(baseline)),
      undecided &&
      `${rows.length} prompts are too few to tell: the accuracy${
        baseline ? " loss" : ""
      } may be from ${formatPercent(low)} to ${formatPercent(high)}`,
      names.length && !own.some(({ output }) => output.includes("{")) &&
      "No answer holds JSON: ask for it with --system, or enforce it with --schema",
    ].filter((warning) => typeof warning === "string"),
  };
}
