import { InputError } from "../../base/errors.ts";
import type { Tokenizer } from "../../model/tokenizer.ts";
import type { Shape } from "../../model/transformer.ts";
import { DEFAULT_CALIBRATION_TOKENS } from "../method.ts";

const MIN_TOKENS = 256;
const WINDOW_TOKENS = 1024;
/** Few tokens are longer on average, so this much text a token nearly always fills a window. */
const CHARACTERS_PER_TOKEN = 8;

/** Windows from all over the text, of `maxTokens` in all, or fewer if the text is short. */
export function calibrationWindows(
  text: string,
  source: string,
  tokenizer: Tokenizer,
  { contextTokens, vocabSize }: Shape,
  maxTokens = DEFAULT_CALIBRATION_TOKENS,
): number[][] {
  const windowTokens = Math.min(WINDOW_TOKENS, contextTokens, maxTokens);
  const count = Math.ceil(maxTokens / windowTokens);
  const sliceLength = windowTokens * CHARACTERS_PER_TOKEN;
  const stride = Math.floor(text.length / count);
  // Only the parts of a long text that are used get tokenized.
  const tokens = stride <= sliceLength
    ? tokenizer.encode(text)
    : Array.from({ length: count }, (_, window) => {
      const slice = text.slice(window * stride, window * stride + sliceLength).toWellFormed();
      return tokenizer.encode(slice).slice(0, windowTokens);
    }).flat();
  if (tokens.length < MIN_TOKENS) {
    throw new InputError(
      `Too little calibration text: ${source} gives ${tokens.length} tokens, and ${MIN_TOKENS} are the least`,
    );
  }
  const foreign = tokens.find((token) => !(token < vocabSize));
  if (foreign !== undefined) {
    throw new InputError(`The tokenizer gives token ${foreign}, outside the model's ${vocabSize}`);
  }
  const kept = tokens.slice(0, maxTokens);
  return Array.from(
    { length: Math.ceil(kept.length / windowTokens) },
    (_, window) => kept.slice(window * windowTokens, (window + 1) * windowTokens),
  );
}
