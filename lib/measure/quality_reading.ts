// Cuts a text into the windows that are scored.
import { InputError } from "../base/errors.ts";
import { digest } from "../base/files.ts";
import type { LoadedModel } from "../runtimes/engine.ts";
import { sum } from "../math/stats.ts";

export const DEFAULT_WINDOW_TOKENS = 1024;
const MIN_TOKENS = 32;
/** A baseline's predictions are held for this many logits at a time, at two bytes each. */
const STRETCH_VALUES = 2 ** 28;

/** A text as one model reads it. */
export interface TokenizedText {
  windows: number[][];
  windowTokens: number;
  vocabSize: number;
  /** The bytes that each scored token covers, from and to. */
  spans: [number, number][];
}

export function tokenizeText(
  { engine, tokenizer }: LoadedModel,
  text: string,
  options: { text?: string; window?: number; maxTokens?: number },
  mostTokens = Infinity,
): TokenizedText {
  const { window, maxTokens, text: path } = options;
  if (window !== undefined && (window < 2 || window > engine.contextTokens)) {
    throw new InputError(
      `--window must be from 2 to the model's context of ${engine.contextTokens}, not ${window}`,
    );
  }
  const tokens = tokenizer.encode(text).slice(0, maxTokens);
  if (tokens.length < MIN_TOKENS) {
    throw new InputError(
      `Too little text: ${
        path ?? "--max-tokens"
      } gives ${tokens.length} tokens, and ${MIN_TOKENS} are the least`,
    );
  }
  const windowTokens = Math.min(
    mostTokens,
    window ?? Math.min(DEFAULT_WINDOW_TOKENS, engine.contextTokens),
  );
  const windows = Array.from(
    { length: Math.ceil((tokens.length - 1) / windowTokens) },
    (_, index) => tokens.slice(index * windowTokens, (index + 1) * windowTokens),
  );
  let end = 0;
  const spans = tokens.map((
    token,
  ): [number, number] => [end, end += tokenizer.tokenBytes(token).length])
    .filter((_, index) => index % windowTokens);
  return { windows, windowTokens, vocabSize: engine.vocabSize, spans };
}

export function scoredTokens(windows: number[][]): number {
  return sum(windows.map(({ length }) => length - 1));
}

export function stretchesOf({ windows, windowTokens, vocabSize }: TokenizedText): number[][][] {
  const size = Math.max(1, Math.floor(STRETCH_VALUES / vocabSize / windowTokens));
  return [...Map.groupBy(windows, (_, index) => Math.floor(index / size)).values()];
}

export function sameTokens(a: TokenizedText, b: TokenizedText): boolean {
  return a.vocabSize === b.vocabSize && digest(a.windows) === digest(b.windows);
}
