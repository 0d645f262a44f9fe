import { z } from "zod";
import { InputError } from "../base/errors.ts";
import { readText } from "../base/files.ts";
import { userPath } from "../base/paths.ts";
import { progress } from "../base/progress.ts";
import type { LoadedModel } from "../runtimes/engine.ts";
import { mean } from "../math/stats.ts";
import { chatEncoder } from "../model/chat.ts";
import { continueTokens, plainPrompt, textOf } from "./generation.ts";
import type { Interval } from "./quality_summary.ts";

const MAX_QUESTIONS = 10_000;
const MAX_FILE_BYTES = 32 * 2 ** 20;
/** Room for the words that a model puts before its answer. */
const SPARE_TOKENS = 16;

const answer = z.union([z.string().trim().min(1), z.number().transform(String)]);
const QUESTION = z.object({
  prompt: z.string().min(1),
  expected: z.union([answer.transform((one) => [one]), z.array(answer).min(1)]),
});
export type Question = z.infer<typeof QUESTION> & { line: number };

/** The loss is in points: 0.05 is 5 fewer right in 100. */
export interface Accuracy {
  accuracy: number;
  accuracy_interval: Interval;
  accuracy_loss: number;
  accuracy_loss_interval: Interval;
}

/** Reads JSON Lines of `{"prompt": …, "expected": …}`, where `expected` may list several answers. */
export async function readQuestions(path: string): Promise<Question[]> {
  const lines = (await readText(userPath(path), MAX_FILE_BYTES)).split("\n")
    .map((text, index) => ({ text: text.trim(), line: index + 1 })).filter(({ text }) => text);
  if (!lines.length || lines.length > MAX_QUESTIONS) {
    throw new InputError(`${path} has ${lines.length} prompts, and it needs 1 to ${MAX_QUESTIONS}`);
  }
  return lines.map(({ text, line }) => {
    let fields: Record<string, unknown>;
    try {
      fields = Object.fromEntries(
        Object.entries(JSON.parse(text)).map(([key, value]) => [key.trim().toLowerCase(), value]),
      );
    } catch {
      throw new InputError(`${path} line ${line} is not a JSON object: put one on each line`);
    }
    const { data, error } = QUESTION.safeParse({ expected: fields.answer, ...fields });
    if (error) {
      throw new InputError(
        `${path} line ${line} needs text in "${error.issues[0].path[0] as string}"`,
      );
    }
    return { ...data, line };
  });
}

/** For each question, whether the greedy answer holds an expected one as whole words, in any case. */
export async function answerAll(
  model: LoadedModel,
  questions: readonly Question[],
): Promise<boolean[]> {
  const { engine, tokenizer } = model;
  const chat = tokenizer.chatTemplate ? chatEncoder(tokenizer) : undefined;
  using bar = progress("Answering prompts", questions.length);
  const results = [];
  for (const { prompt, expected, line } of questions) {
    const tokens = chat?.({ messages: [{ role: "user", content: prompt }] }).tokens ??
      plainPrompt(model, prompt);
    if (tokens.length >= engine.contextTokens) {
      throw new InputError(
        `The prompt on line ${line} has ${tokens.length} tokens, and the context ${engine.contextTokens}`,
      );
    }
    const maxTokens = SPARE_TOKENS +
      Math.max(...expected.map((text) => tokenizer.encode(text).length));
    const output = textOf(
      tokenizer,
      (await continueTokens(model, tokens, { temperature: 0 }, maxTokens)).tokens,
    );
    results.push(expected.some((text) => holds(output, text)));
    bar.advance();
  }
  return results;
}

export function holds(output: string, expected: string): boolean {
  const plain = (text: string) => text.normalize("NFKC").toLowerCase().replace(/\s+/g, " ");
  // Scripts without case mostly have no spaces either, so only these can continue a word.
  const letter = String.raw`[\p{Cased}\p{N}]`;
  return new RegExp(`(?<!${letter})${RegExp.escape(plain(expected))}(?!${letter})`, "u").test(
    plain(output),
  );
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
