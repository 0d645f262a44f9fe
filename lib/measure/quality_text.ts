// The text that quality is scored on.
import { MAX_TEXT_BYTES, readText } from "../base/files.ts";
import { userPath } from "../base/paths.ts";
import { defaultText } from "../model/corpus.ts";
import { holdsExamples } from "../model/examples.ts";
import { type QuestionOptions, readQuestions } from "./accuracy.ts";
import type { ScoredText } from "./quality_reading.ts";

/** How much of the built-in text is read. A user's file is read whole. */
export const DEFAULT_TEXT_TOKENS = 4096;
/** No tokenizer averages more, so a long text is cut here before it is tokenized. */
const MAX_CHARACTERS_PER_TOKEN = 32;

/** As much of a file, or of the built-in text, as `maxTokens` can take. Chats are read whole. */
export async function readEvaluationText(
  path?: string,
  maxTokens?: number,
  options: QuestionOptions = {},
): Promise<ScoredText> {
  if (path !== undefined && await holdsExamples(path, options)) {
    return await readQuestions(path, options);
  }
  const characters = maxTokens ? 1024 + maxTokens * MAX_CHARACTERS_PER_TOKEN : Infinity;
  const text = path === undefined
    ? defaultText("evaluation").slice(0, characters)
    : await readText(userPath(path), MAX_TEXT_BYTES, characters);
  return text.toWellFormed();
}
