// Cuts calibration text into windows of tokens.
import { readdirSync } from "node:fs";
import { InputError } from "../../base/errors.ts";
import { shippedPath } from "../../base/paths.ts";
import { chatEncoder } from "../../chat/chat.ts";
import type { Message } from "../../chat/conversation.ts";
import { defaultText } from "../../model/corpus.ts";
import type { Example } from "../../model/examples.ts";
import type { Tokenizer } from "../../model/tokenizer.ts";
import type { Shape } from "../../model/transformer.ts";
import { DEFAULT_CALIBRATION_TOKENS } from "../method.ts";

const MIN_TOKENS = 256;
const WINDOW_TOKENS = 512;
/** Few tokens are longer on average, so this much text a token nearly always fills a window. */
const CHARACTERS_PER_TOKEN = 8;

export type Limits = Pick<Shape, "contextTokens" | "vocabSize">;

/**
 * Windows from all over the text, of `maxTokens` in all, or fewer if the text is short. Each starts
 * with BOS where a prompt would.
 */
export function calibrationWindows(
  text: string,
  source: string,
  tokenizer: Tokenizer,
  shape: Limits,
  maxTokens = DEFAULT_CALIBRATION_TOKENS,
): number[][] {
  const start = tokenizer.addsBos ? [tokenizer.bosId!] : [];
  const windowTokens = Math.min(WINDOW_TOKENS, shape.contextTokens, maxTokens);
  const textTokens = windowTokens - start.length;
  const count = Math.ceil(maxTokens / windowTokens);
  const sliceLength = windowTokens * CHARACTERS_PER_TOKEN;
  const stride = Math.floor(text.length / count);
  // Only the parts of a long text that are used get tokenized.
  const tokens = stride <= sliceLength
    ? tokenizer.encode(text)
    : Array.from({ length: count }, (_, window) => {
      const slice = text.slice(window * stride, window * stride + sliceLength).toWellFormed();
      return tokenizer.encode(slice).slice(0, textTokens);
    }).flat();
  if (tokens.length < MIN_TOKENS - count * start.length) {
    throw new InputError(
      `Too little calibration text: ${source} gives ${tokens.length} tokens, and ${MIN_TOKENS} are the least`,
    );
  }
  const kept = tokens.slice(0, maxTokens - count * start.length);
  return Array.from(
    { length: Math.ceil(kept.length / textTokens) },
    (_, window) => [...start, ...kept.slice(window * textTokens, (window + 1) * textTokens)],
  ).map((window) => known(window, shape));
}

/** The user's prose. The default text fills what it leaves, or the weights would fit it alone. */
export function proseWindows(
  text: string,
  source: string,
  tokenizer: Tokenizer,
  shape: Limits,
  maxTokens = DEFAULT_CALIBRATION_TOKENS,
): number[][] {
  const own = calibrationWindows(text, source, tokenizer, shape, maxTokens);
  const left = maxTokens - own.flat().length;
  return left < WINDOW_TOKENS ? own : [...own, ...defaultWindows(tokenizer, shape, left)];
}

/** The shipped chats, code and prose start a window each. Speeches fill whatever they leave. */
export function defaultWindows(
  tokenizer: Tokenizer,
  shape: Limits,
  maxTokens?: number,
): number[][] {
  const folder = shippedPath("data", "calibration");
  const names = readdirSync(folder).filter((name) => /\.(txt|json)$/.test(name)).sort();
  const speeches = defaultText("calibration");
  const start = Number(tokenizer.addsBos);
  const encodeChat = chatEncoder(tokenizer);
  return calibrationWindows(speeches, "the default text", tokenizer, shape, maxTokens)
    .map((window, index) => {
      if (index >= names.length) return window;
      const text = Deno.readTextFileSync(shippedPath("data", "calibration", names[index]));
      const tokens = names[index].endsWith(".json")
        ? chatTokens(JSON.parse(text))
        : [...window.slice(0, start), ...tokenizer.encode(text)];
      return known([...tokens, ...window.slice(start)].slice(0, window.length), shape);
    });

  function chatTokens(messages: Message[]): number[] {
    try {
      return encodeChat({ messages }).tokens;
    } catch (error) {
      // A template that cannot be rendered must not stop a model from being compressed.
      if (!(error instanceof InputError)) throw error;
      return chatEncoder({ ...tokenizer, chatTemplate: undefined })({ messages }).tokens;
    }
  }
}

/**
 * Chats in the model's template, each with its answer, end to end. The default text fills what they
 * leave, since a few rows alone would leave most of a layer's inputs unseen.
 */
export function chatWindows(
  rows: readonly Example[],
  tokenizer: Tokenizer,
  shape: Limits,
  maxTokens?: number,
): number[][] {
  const encode = chatEncoder(tokenizer);
  const start = Number(tokenizer.addsBos);
  const tokens = rows.flatMap(({ messages, answer }) => [
    ...encode({ messages }).tokens,
    ...answer === undefined ? [] : [...tokenizer.encode(answer), tokenizer.eosId ?? []].flat(),
  ]);
  if (start && tokens[0] === tokenizer.bosId) tokens.shift();
  return defaultWindows(tokenizer, shape, maxTokens).map((window) =>
    known(
      window.toSpliced(start, 0, ...tokens.splice(0, window.length - start)).slice(
        0,
        window.length,
      ),
      shape,
    )
  );
}

function known(tokens: number[], { vocabSize }: Limits): number[] {
  const foreign = tokens.find((token) => !(token < vocabSize));
  if (foreign === undefined) return tokens;
  throw new InputError(`The tokenizer gives token ${foreign}, outside the model's ${vocabSize}`);
}
