import assert from "node:assert/strict";
import { seededRandom } from "../base/random.ts";
import type { Tokenizer } from "../model/tokenizer.ts";
import { checkFeeds, type Engine, type Feed, type LoadedModel, logitRows } from "./engine.ts";

const SPECIAL = ["<|im_start|>", "<|im_end|>"];
const CHAT_TEMPLATE = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}" +
  "<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

/** The end-of-turn token of every scripted model. */
export const SCRIPTED_EOS = 257;

/** Gives the logits that follow a sequence: a whole row, or the one token to favour. */
export type Script = (
  tokens: readonly number[],
  tokenizer: Tokenizer,
) => number | ArrayLike<number>;

export interface ScriptedOptions {
  script: Script;
  /** Tokens of several bytes, with ids from 258. */
  words?: string[];
  /** Replaces parts of the tokenizer, such as its chat template. */
  tokenizer?: Partial<Tokenizer>;
  sequences?: number;
  contextTokens?: number;
  cacheTokens?: number;
  gpuShare?: number;
  /** A real engine that is given every call too. Only its logits are replaced. */
  under?: Engine;
  /** Awaited inside every step, so that a test can hold or fail it. */
  onStep?: (feeds: readonly Feed[]) => void | Promise<void>;
}

/** A model for tests, whose logits are a function of what each sequence really holds. */
export function scriptedModel(options: ScriptedOptions): LoadedModel {
  const { script, words = [], sequences = 4, contextTokens = 256, gpuShare = 0 } = options;
  const { under } = options;
  const tokenizer = { ...scriptedTokenizer(words), ...options.tokenizer };
  const { vocabSize } = tokenizer;
  const held = Array.from({ length: sequences }, (): number[] => []);
  const rowsFor = (feed: Feed) => {
    const rows = new Float32Array(logitRows(feed) * vocabSize);
    const silent = feed.tokens.length - logitRows(feed);
    feed.tokens.forEach((token, index) => {
      held[feed.sequence].push(token);
      if (index < silent) return;
      const next = script(held[feed.sequence], tokenizer);
      if (typeof next === "number") rows[(index - silent) * vocabSize + next] = 50;
      else rows.set(next, (index - silent) * vocabSize);
    });
    return rows;
  };
  const engine: Engine = {
    vocabSize,
    contextTokens,
    cacheTokens: options.cacheTokens,
    sequences,
    stepTokens: 128,
    gpuShare,
    batchInvariant: true,
    async step(feeds) {
      checkFeeds(engine, feeds);
      await options.onStep?.(feeds);
      await under?.step(feeds);
      for (const { sequence, tokens } of under ? feeds : []) {
        assert.equal(under!.length(sequence), held[sequence].length + tokens.length);
      }
      return feeds.map(rowsFor);
    },
    length: (sequence) => held[sequence].length,
    keepable: under?.keepable?.bind(under),
    mark: under?.mark?.bind(under),
    rest: () => under?.rest?.(),
    truncate(sequence, tokens) {
      under?.truncate(sequence, tokens);
      held[sequence].splice(tokens);
    },
    fork(from, to, tokens) {
      under?.fork(from, to, tokens);
      held[to] = held[from].slice(0, tokens);
    },
    [Symbol.asyncDispose]: async () => await under?.[Symbol.asyncDispose](),
  };
  return { engine, tokenizer, [Symbol.asyncDispose]: () => engine[Symbol.asyncDispose]() };
}

/** A script that answers any prompt ending in `cue` with `text`, then ends its turn. */
export function says(text: string, cue = "?"): Script {
  return (tokens, tokenizer) => {
    const mark = tokenizer.encode(cue, { parseSpecial: true });
    const start = tokens.findLastIndex((_, at) => mark.every((id, i) => tokens[at + i] === id));
    return tokenizer.encode(text)[tokens.length - start - mark.length] ?? SCRIPTED_EOS;
  };
}

/** A script whose logits depend on every token so far, so that any slip in a cache shows. */
export const babbles: Script = (tokens, { vocabSize }) => {
  const random = seededRandom(tokens.reduce((hash, token) => (hash * 31 + token + 1) % 2 ** 40, 0));
  const isLetter = (id: number) => id >= 97 && id <= 122;
  return Float32Array.from({ length: vocabSize }, (_, id) => isLetter(id) ? 3 * random() : -30);
};

/** Ids below 256 are bytes. Encoding takes the first word that matches. */
function scriptedTokenizer(words: string[]): Tokenizer {
  const spellings = [...SPECIAL, ...words];
  const encoder = new TextEncoder();
  return {
    vocabSize: 256 + spellings.length,
    encode(text, { parseSpecial = false } = {}) {
      const known = (parseSpecial ? spellings : words).map(RegExp.escape);
      return (text.match(new RegExp([...known, "[^]"].join("|"), "gu")) ?? []).flatMap((piece) =>
        spellings.includes(piece) ? [256 + spellings.indexOf(piece)] : [...encoder.encode(piece)]
      );
    },
    tokenBytes: (id) => id < 256 ? Uint8Array.of(id) : encoder.encode(spellings[id - 256]),
    isSpecial: (id) => id === 256 || id === SCRIPTED_EOS,
    eosId: SCRIPTED_EOS,
    stopIds: [SCRIPTED_EOS],
    addsBos: false,
    chatTemplate: CHAT_TEMPLATE,
  };
}
