// The request fields that every generating route has, and the way from them to a generator.
import type { Context } from "hono";
import { z } from "zod";
import { isJsonObject, isRawNumber, normalNumber, type RawNumber } from "../base/exact_json.ts";
import { digest } from "../base/files.ts";
import { EFFORTS } from "../chat/conversation.ts";
import type { ConstraintSource, GenerationRequest } from "../generate/protocol.ts";
import { invalid } from "./errors.ts";
import { cacheScope } from "./guard.ts";
import { LIMITS } from "./limits.ts";
import type { Generation, ServedModel } from "./pool/served_model.ts";
import { asWritten, nameIgnored } from "./unknown_fields.ts";

/** Clients of llama-server send -1 for no limit. */
export const tokenCount = (least: number) =>
  z.preprocess(
    (count) => count === -1 ? LIMITS.maxTokens : count,
    z.int().min(least).max(LIMITS.maxTokens),
  ).nullish();
export const TOKEN_COUNT = tokenCount(1);
export const JSON_SCHEMA = asWritten(
  (value): value is Record<string, unknown> | boolean =>
    isJsonObject(value) || typeof value === "boolean",
  "Give a JSON Schema as an object",
);
export const JSON_OBJECT = asWritten(isJsonObject, "Give an object");
export const EFFORT = z.enum(EFFORTS);
const SEED = asWritten(
  (value): value is number | RawNumber =>
    isRawNumber(value) ? !normalNumber(value.rawJSON).includes("e-") : Number.isInteger(value),
  "Give a whole number",
  "integer",
);
const STOP = z.string().min(1).max(LIMITS.stopCharacters);
const between = (min: number, max: number) => z.number().min(min).max(max).nullish();

export const CONTROLS = z.object({
  model: z.string().nullish().describe("May be left out when one model is loaded"),
  max_tokens: TOKEN_COUNT,
  min_tokens: z.int().min(0).max(LIMITS.maxTokens).nullish(),
  temperature: between(0, 2),
  top_k: z.int().min(-1).nullish().describe("0 or -1 keeps every token"),
  top_p: between(0, 1),
  min_p: between(0, 1),
  repetition_penalty: z.number().positive().max(100).nullish(),
  presence_penalty: between(-2, 2),
  frequency_penalty: between(-2, 2),
  repeat_last_n: z.int().min(-1).nullish().describe("The penalties count only so many last tokens"),
  no_repeat_ngram_size: z.int().min(0).max(64).nullish(),
  logit_bias: z.record(z.string().regex(/^\d+$/), z.number().min(-100).max(100)).nullish(),
  ignore_eos: z.boolean().nullish(),
  seed: SEED.nullish(),
  stop: z.union(
    [STOP, z.array(STOP).max(LIMITS.stops)],
    `Give up to ${LIMITS.stops} strings of 1 to ${LIMITS.stopCharacters} characters`,
  ).nullish(),
  grammar: z.string().nullish().describe("GBNF that the output must follow"),
  priority: z.enum(["interactive", "batch"]).nullish(),
  model_defaults: z.boolean().nullish().describe("false: ignore the model's generation config"),
  cache_prompt: z.boolean().nullish().describe("false: use no cache, and leave nothing in any"),
  store: z.boolean().nullish().describe("false: keep nothing of the request"),
  cache_salt: z.string().nullish().describe("Only requests with the same salt share a cache"),
});
type Controls = z.infer<typeof CONTROLS>;

/** `specific` is what only the route knows. */
export async function generate(
  c: Context,
  model: ServedModel,
  controls: Controls,
  specific: Partial<GenerationRequest> & Pick<GenerationRequest, "prompts">,
): Promise<Generation> {
  const { maxTokens, prompts, n = 1 } = specific;
  if (prompts.length * n > LIMITS.choices) {
    throw invalid(`${prompts.length * n} choices are over the limit of ${LIMITS.choices}`, "n");
  }
  if (maxTokens && (controls.min_tokens ?? 0) > maxTokens) {
    throw invalid(`min_tokens is above the max_tokens of ${maxTokens}`, "min_tokens");
  }
  const request: GenerationRequest = {
    ...specific,
    constraint: constraintOf(specific.constraint, controls.grammar),
    stop: controls.stop ? [controls.stop].flat() : undefined,
    priority: controls.priority ?? undefined,
    modelDefaults: controls.model_defaults ?? undefined,
    cacheScope: cacheScope(c, controls.cache_salt),
    cachePrompt: controls.cache_prompt ?? (controls.store === false ? false : undefined),
    sampling: {
      ...specific.sampling,
      temperature: controls.temperature ?? undefined,
      topK: controls.top_k ?? undefined,
      topP: controls.top_p ?? undefined,
      minP: controls.min_p ?? undefined,
      repetitionPenalty: controls.repetition_penalty ?? undefined,
      presencePenalty: controls.presence_penalty ?? undefined,
      frequencyPenalty: controls.frequency_penalty ?? undefined,
      penaltyWindow: controls.repeat_last_n ?? undefined,
      noRepeatNgramSize: controls.no_repeat_ngram_size ?? undefined,
      minTokens: controls.min_tokens ?? undefined,
      ignoreEos: controls.ignore_eos ?? undefined,
      logitBias: controls.logit_bias ?? undefined,
      seed: seedOf(controls.seed),
    },
  };
  checkAnswerScores(request, model);
  const useCache = isKept(controls) &&
    !/no-cache|no-store/i.test(c.req.header("cache-control") ?? "");
  const generation = await model.generate(request, { signal: c.req.raw.signal, useCache });
  checkPromptScores(request, generation);
  const { unenforced = [] } = generation.accepted;
  const places = unenforced.slice(0, 8).map((each) => encodeURI(each.slice(0, 200).toWellFormed()));
  if (places.length) c.header("X-Unenforced", places.join(", ").replaceAll("%20", " "));
  // A stop string inside JSON would leave it cut off, so there the grammar alone ends the answer.
  const demand = request.constraint;
  const isJson = demand?.kind === "schema" ||
    (demand?.kind === "tools" && (demand.required || demand.schema !== undefined));
  if (isJson && request.stop?.length) nameIgnored(c, ["stop"]);
  c.header("X-Cache", generation.cached ? "hit" : "miss");
  return generation;
}

/** Whether a request's answer may be kept after it has been sent. */
export function isKept({ cache_prompt, store }: Controls): boolean {
  return cache_prompt !== false && store !== false;
}

/** Every digit of a seed counts, also of one that a double cannot hold. */
function seedOf(seed: Controls["seed"]): number | undefined {
  if (seed === null || seed === undefined) return undefined;
  const text = JSON.stringify(seed);
  // Clients of llama-server send -1 to ask for a random seed.
  if (Number(text) === -1) return undefined;
  if (Math.abs(Number(text)) < 2 ** 52) return Number(text);
  return parseInt(digest(normalNumber(text)).slice(0, 12), 16);
}

/** An answer that is not streamed is held whole, and its log probabilities are most of it. */
function checkAnswerScores(request: GenerationRequest, model: ServedModel): void {
  const { prompts, n = 1, logprobs, stream, maxTokens = LIMITS.maxTokens } = request;
  if (logprobs === undefined || stream || maxTokens === LIMITS.maxTokens) return;
  const perToken = prompts.length * n * (1 + logprobs);
  const most = Math.floor(LIMITS.logprobs / perToken);
  const asked = perToken * Math.min(maxTokens, model.info?.contextTokens ?? Infinity);
  if (asked <= LIMITS.logprobs) return;
  throw invalid(
    `The answer could hold ${asked} log probabilities, and the limit is ${LIMITS.logprobs}: ` +
      `stream it, or lower max_tokens to ${most}`,
    "max_tokens",
  );
}

/** A prompt's scores come in one piece even in a stream, and only the model can count them. */
function checkPromptScores(request: GenerationRequest, { accepted, exchange }: Generation): void {
  const { echo, logprobs, n = 1 } = request;
  const scores = echo && logprobs !== undefined ? accepted.promptTokens * n * (1 + logprobs) : 0;
  if (scores <= LIMITS.logprobs) return;
  const error = invalid(
    `The prompts have ${scores} log probabilities, and the limit is ${LIMITS.logprobs}: send fewer at once`,
    "prompt",
  );
  exchange.end(error);
  throw error;
}

function constraintOf(source: ConstraintSource | undefined, grammar?: string | null) {
  if (source && grammar) throw invalid("grammar cannot go with a JSON format or tools", "grammar");
  return grammar ? { kind: "grammar" as const, grammar } : source;
}
