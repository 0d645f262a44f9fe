// The request fields that steer any generation, under Lathe's names for them.
import { z } from "zod";
import { isRawNumber, normalNumber, type RawNumber } from "../base/exact_json.ts";
import { digest } from "../base/files.ts";
import type { Sampling } from "../generate/protocol.ts";
import { LIMITS } from "./limits.ts";
import { asWritten } from "./unknown_fields.ts";

/** Clients of llama-server send -1 for no limit. */
export const tokenCount = (least: number) =>
  z.preprocess(
    (count) => count === -1 ? LIMITS.maxTokens : count,
    z.int().min(least).max(LIMITS.maxTokens),
  ).optional();
export const TOKEN_COUNT = tokenCount(1);
const SEED = asWritten(
  (value): value is number | RawNumber =>
    isRawNumber(value) ? !normalNumber(value.rawJSON).includes("e-") : Number.isInteger(value),
  "Give a whole number",
  { type: "integer" },
);
const STOP = z.string().min(1).max(LIMITS.stopCharacters);
const between = (min: number, max: number) => z.number().min(min).max(max).optional();

export const CONTROLS = z.object({
  model: z.string().optional().describe("May be left out when one model is loaded"),
  max_tokens: TOKEN_COUNT.describe("The most tokens in the answer. -1 is no limit"),
  min_tokens: z.int().min(0).max(LIMITS.maxTokens).optional().describe(
    "The answer does not end before so many tokens",
  ),
  temperature: between(0, 2).describe("From 0, which takes the likeliest token, to 2"),
  top_k: z.int().min(-1).optional().describe(
    "Draw among so many of the likeliest tokens. 0 or -1 keeps all",
  ),
  top_p: between(0, 1).describe("Then keep the likeliest that add up to this probability"),
  min_p: between(0, 1).describe("Then drop those below this share of the best one's probability"),
  repetition_penalty: z.number().positive().max(100).optional().describe(
    "Above 1, discourages the tokens of the prompt and of the answer so far",
  ),
  presence_penalty: between(-2, 2).describe("Discourages each token that the answer has used"),
  frequency_penalty: between(-2, 2).describe("Discourages a token more with each use"),
  repeat_last_n: z.int().min(-1).optional().describe(
    "The penalties count only so many last tokens",
  ),
  no_repeat_ngram_size: z.int().min(0).max(64).optional().describe(
    "No run of so many tokens may come twice",
  ),
  logit_bias: z.record(z.string().regex(/^\d+$/), z.number().min(-100).max(100)).optional()
    .describe("Added to the logits, by token id. -100 bans a token"),
  ignore_eos: z.boolean().optional().describe("Go on where the model would end"),
  seed: SEED.optional().describe("A whole number that makes the draws repeatable"),
  stop: z.union(
    [STOP, z.array(STOP).max(LIMITS.stops)],
    `Give up to ${LIMITS.stops} strings of 1 to ${LIMITS.stopCharacters} characters`,
  ).optional().describe("Texts that end the answer, and are left out. JSON and calls come whole"),
  grammar: z.string().optional().describe(
    "A grammar that the output must follow, in llama.cpp's GBNF",
  ),
  priority: z.enum(["interactive", "batch"]).nullish().describe(
    "interactive, or batch to give way",
  ),
  model_defaults: z.boolean().optional().describe("false: ignore the model's generation config"),
  cache_prompt: z.boolean().optional().describe("false: use no cache, and leave nothing in any"),
  store: z.boolean().optional().describe("false: keep nothing of the request"),
  prompt_cache_key: z.string().optional().describe(
    "With store false: keep the prompt's prefix for requests with this key",
  ),
  cache_salt: z.string().optional().describe("Only requests with the same salt share a cache"),
});
export type Controls = z.infer<typeof CONTROLS>;

export function samplingOf(controls: Controls): Sampling {
  return {
    temperature: controls.temperature,
    topK: controls.top_k,
    topP: controls.top_p,
    minP: controls.min_p,
    repetitionPenalty: controls.repetition_penalty,
    presencePenalty: controls.presence_penalty,
    frequencyPenalty: controls.frequency_penalty,
    penaltyWindow: controls.repeat_last_n,
    noRepeatNgramSize: controls.no_repeat_ngram_size,
    minTokens: controls.min_tokens,
    ignoreEos: controls.ignore_eos,
    logitBias: controls.logit_bias,
    seed: seedOf(controls.seed),
  };
}

/** Whether a request's answer may be kept after it has been sent. */
export function isKept({ cache_prompt, store }: Controls): boolean {
  return cache_prompt !== false && store !== false;
}

/**
 * Agents send `store: false` with every turn, and a `prompt_cache_key` to ask for the prefix cache
 * all the same. What they leave there is for requests with that key alone.
 */
export function prefixUse(controls: Controls): { salt?: string; cachePrompt?: boolean } {
  const { cache_prompt: cachePrompt, cache_salt: salt, prompt_cache_key: key, store } = controls;
  if (store !== false || cachePrompt !== undefined) return { salt, cachePrompt };
  return key ? { salt: JSON.stringify([salt, key]) } : { salt, cachePrompt: false };
}

/** Every digit of a seed counts, also of one that a double cannot hold. */
function seedOf(seed: Controls["seed"]): number | undefined {
  if (seed === undefined) return undefined;
  const text = JSON.stringify(seed);
  // Clients of llama-server send -1 to ask for a random seed.
  if (Number(text) === -1) return undefined;
  if (Math.abs(Number(text)) < 2 ** 52) return Number(text);
  return parseInt(digest(normalNumber(text)).slice(0, 12), 16);
}
