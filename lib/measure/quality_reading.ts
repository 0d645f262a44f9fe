// Cuts a text into the windows that are scored.
import { InputError } from "../base/errors.ts";
import { digest } from "../base/files.ts";
import type { Engine, LoadedModel } from "../runtimes/engine.ts";
import { sum } from "../math/stats.ts";
import { promptEncoder } from "./generation.ts";
import type { Question } from "./grading.ts";

export const DEFAULT_WINDOW_TOKENS = 1024;
const MIN_TOKENS = 32;
/**
 * The baseline's logits that are held at a time, in halves. It runs again for each stretch of each
 * variant, so where memory allows, the built-in text is one stretch with any vocabulary.
 */
const STRETCH_VALUES = { least: 2 ** 28, most: 1.1e9, perFreeByte: 1 / 16 };

/** All its tokens but the first are scored. `context` is read before them, and is not. */
export type ScoredWindow = number[] & { context?: number[] };

/** Prose, or chats of which only the answers count. */
export type ScoredText = string | readonly Question[];

/** A text as one model reads it. */
export interface TokenizedText {
  windows: ScoredWindow[];
  windowTokens: number;
  vocabSize: number;
  /** The bytes that each scored token covers, from and to. */
  spans: [number, number][];
}

/** As much of a model as it takes to cut a text for it. */
export type Reader = Pick<LoadedModel, "tokenizer"> & {
  engine: Pick<Engine, "contextTokens" | "vocabSize">;
};

export function tokenizeText(
  model: Reader,
  text: ScoredText,
  options: { text?: string; window?: number; maxTokens?: number },
  mostTokens = Infinity,
): TokenizedText {
  const { engine, tokenizer } = model;
  const { window, maxTokens, text: path } = options;
  if (window !== undefined && (window < 2 || window > engine.contextTokens)) {
    throw new InputError(
      `--window must be from 2 to the model's context of ${engine.contextTokens}, not ${window}`,
    );
  }
  const windowTokens = Math.min(
    mostTokens,
    window ?? Math.min(DEFAULT_WINDOW_TOKENS, engine.contextTokens),
  );
  // A model that is served with BOS is scored with it, and then every token of the text counts.
  const start = tokenizer.addsBos ? [tokenizer.bosId!] : [];
  const { windows, count } = typeof text === "string"
    ? proseWindows(start, tokenizer.encode(text).slice(0, maxTokens), windowTokens)
    : answerWindows(model, text, windowTokens, maxTokens);
  if (count < MIN_TOKENS) {
    throw new InputError(
      `Too little text: ${
        path ?? "--max-tokens"
      } gives ${count} tokens, and ${MIN_TOKENS} are the least`,
    );
  }
  let end = 0;
  const spans = windows.flatMap(([first, ...scored]) => {
    // The end of a prompt is the template's, which differs between models.
    if (typeof text === "string" && !start.length) end += tokenizer.tokenBytes(first).length;
    return scored.map((
      token,
    ): [number, number] => [end, end += tokenizer.tokenBytes(token).length]);
  });
  return { windows, windowTokens, vocabSize: engine.vocabSize, spans };
}

function proseWindows(start: number[], tokens: number[], windowTokens: number) {
  const textTokens = windowTokens - start.length;
  const windows = Array.from(
    { length: Math.ceil((start.length + tokens.length - 1) / textTokens) },
    (_, index) => [...start, ...tokens.slice(index * textTokens, (index + 1) * textTokens)],
  );
  return { windows, count: tokens.length };
}

/** A window for each chat, until their answers have `maxTokens` in all. */
function answerWindows(
  model: Reader,
  chats: readonly Question[],
  windowTokens: number,
  maxTokens = Infinity,
) {
  const encode = promptEncoder(model);
  const windows: ScoredWindow[] = [];
  let count = 0;
  for (const { messages, answer, line } of chats) {
    if (count >= maxTokens) break;
    const context = encode(messages);
    if (context.length >= windowTokens) {
      throw new InputError(
        `The prompt on line ${line} has ${context.length} tokens, and the window ${windowTokens}: raise --window`,
      );
    }
    // A base model continues a text, so its answer starts with a space.
    const scored = model.tokenizer.encode(model.tokenizer.chatTemplate ? answer : ` ${answer}`)
      .slice(0, Math.min(windowTokens - context.length, maxTokens - count));
    windows.push(Object.assign([context.pop()!, ...scored], { context }));
    count += scored.length;
  }
  return { windows, count };
}

export function scoredTokens(windows: number[][]): number {
  return sum(windows.map(({ length }) => length - 1));
}

export function stretchesOf(
  { windows, vocabSize }: TokenizedText,
  freeBytes: number,
): ScoredWindow[][] {
  const { least, most, perFreeByte } = STRETCH_VALUES;
  const values = Math.max(least, Math.min(most, perFreeByte * freeBytes));
  const longest = windows.reduce((most, { length }) => Math.max(most, length), 1);
  const size = Math.max(1, Math.floor(values / vocabSize / longest));
  return [...Map.groupBy(windows, (_, index) => Math.floor(index / size)).values()];
}

export function sameTokens(a: TokenizedText, b: TokenizedText): boolean {
  const key = ({ windows }: TokenizedText) => digest(windows, windows.map((each) => each.context));
  return a.vocabSize === b.vocabSize && key(a) === key(b);
}
