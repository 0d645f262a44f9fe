// Has a model answer a file's questions, here or behind a URL, and grades the answers.
import { progress } from "../base/progress.ts";
import type { EngineSettings } from "../runtimes/engine.ts";
import type { Variant } from "../variant/variant.ts";
import { type AnswerOptions, type Asker, inSlots, serverAsker, variantAsker } from "./asking.ts";
import type { Endpoint } from "./chat_client.ts";
import { type Grade, grader, type Question } from "./grading.ts";

export interface Answer extends Grade {
  /** Without its thinking. */
  output: string;
  /** It reached its limit on tokens, and so is wrong. */
  cut?: true;
  /** A trained variant's. */
  confidence?: number;
}

export async function answersOn(
  variant: Variant,
  settings: EngineSettings,
  questions: readonly Question[],
  options: AnswerOptions = {},
): Promise<Answer[]> {
  if (!questions.length) return [];
  return gradeAll(await variantAsker(variant, settings, questions, options), questions, options);
}

/** A request that fails ends the run, with no score. */
export function answersFrom(
  endpoint: Endpoint,
  questions: readonly Question[],
  options: AnswerOptions = {},
): Promise<Answer[]> {
  return gradeAll(serverAsker(endpoint, questions, options), questions, options);
}

/** Disposes of the asker. */
export async function gradeAll(
  opened: Asker,
  questions: readonly Question[],
  { schema }: AnswerOptions,
): Promise<Answer[]> {
  await using asker = opened;
  const grade = grader(questions, schema);
  using bar = progress("Answering prompts", questions.length);
  const answers: Answer[] = [];
  await inSlots(questions.entries(), asker.slots, async ([index, question]) => {
    const { text: output, cut, confidence } = await asker.ask(question);
    answers[index] = {
      output,
      ...grade(question, cut ? "" : output),
      ...cut && { cut },
      ...confidence !== undefined && { confidence },
    };
    bar.advance();
  });
  return answers;
}
