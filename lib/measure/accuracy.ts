import { InputError } from "../base/errors.ts";
import { noteOnce, progress } from "../base/progress.ts";
import { Refusal } from "../generate/protocol.ts";
import { mean } from "../math/stats.ts";
import type { LoadedModel } from "../runtimes/engine.ts";
import { type ExampleOptions, promptId, readExamples } from "../model/examples.ts";
import { continueTokens, promptEncoder, textOf } from "./generation.ts";
import { type Grade, grader, type Question } from "./grading.ts";
import type { Interval } from "./quality_summary.ts";

export type { Question };

/** Room for the words that a model puts before its answer. */
const SPARE_TOKENS = 16;
/** A model may indent its JSON, fence it, and add keys. */
const JSON_ROOM = 3;

export interface Answer extends Grade {
  output: string;
}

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
  const examples = await readExamples(path, options);
  const open = examples.find(({ expected }) => !expected);
  if (open) {
    throw new InputError(
      `${path} line ${open.line} needs text in "expected", or a last message from the assistant`,
    );
  }
  const seen = new Set(options.calibratedOn);
  const unseen = examples.filter((row) => !seen.has(promptId(row)));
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

/** The greedy answers, graded. They keep to `schema` as a server's would. */
export async function answersOf(
  model: LoadedModel,
  questions: readonly Question[],
  schema?: unknown,
): Promise<Answer[]> {
  if (!questions.length) return [];
  const { engine, tokenizer } = model;
  const encode = promptEncoder(model);
  const prompts = questions.map(({ messages, line }) => {
    const tokens = encode(messages);
    if (tokens.length < engine.contextTokens) return tokens;
    throw new InputError(
      `The prompt on line ${line} has ${tokens.length} tokens, and the context ${engine.contextTokens}`,
    );
  });
  const constrain = schema === undefined ? undefined : await constrainer(model, schema);
  const grade = grader(questions);
  using bar = progress("Answering prompts", questions.length);
  const answers = [];
  for (const [index, question] of questions.entries()) {
    const { expected, answer } = question;
    const length = (text: string) => tokenizer.encode(text).length;
    const maxTokens = SPARE_TOKENS +
      (Array.isArray(expected) ? Math.max(...expected.map(length)) : JSON_ROOM * length(answer));
    const constraint = await constrain?.();
    const { tokens } = await continueTokens(
      model,
      prompts[index],
      { temperature: 0 },
      maxTokens,
      constraint,
    )
      .finally(() => constraint?.dispose());
    const output = textOf(tokenizer, tokens);
    answers.push({ output, ...grade(question, output) });
    bar.advance();
  }
  return answers;
}

async function constrainer({ tokenizer }: LoadedModel, schema: unknown) {
  const { ConstraintCompiler } = await import("../generate/grammar/constraint.ts");
  const compiler = new ConstraintCompiler(tokenizer);
  return async () => {
    const [constraint] = await compiler.constrain({ kind: "schema", schema }, 1).catch((error) => {
      throw error instanceof Refusal ? new InputError(`--schema: ${error.message}`) : error;
    });
    return constraint;
  };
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

function wilson(share: number, count: number): Interval {
  const spread = 1.96 ** 2 / count;
  const centre = (share + spread / 2) / (1 + spread);
  const margin = Math.sqrt(spread * share * (1 - share) + spread ** 2 / 4) / (1 + spread);
  return [Math.max(0, centre - margin), Math.min(1, centre + margin)];
}
