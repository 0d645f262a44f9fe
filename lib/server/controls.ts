// The request fields that every generating route has, and the way from them to a generator.
import type { Context } from "hono";
import { z } from "zod";
import type { ConstraintSource, Delta, GenerationRequest } from "../generate/protocol.ts";
import { ApiError, invalid } from "./errors.ts";
import { LIMITS } from "./limits.ts";
import type { Generation, ServedModel } from "./served_model.ts";

export const TOKEN_COUNT = z.int().min(1).max(LIMITS.maxTokens).nullish();
export const JSON_SCHEMA = z.union(
  [z.record(z.string(), z.unknown()), z.boolean()],
  "Give a JSON Schema as an object",
);
const STOP = z.string().min(1).max(LIMITS.stopCharacters);
const between = (min: number, max: number) => z.number().min(min).max(max).nullish();

export const CONTROLS = z.strictObject({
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
  no_repeat_ngram_size: z.int().min(0).max(64).nullish(),
  logit_bias: z.record(z.string().regex(/^\d+$/), z.number().min(-100).max(100)).nullish(),
  ignore_eos: z.boolean().nullish(),
  seed: z.number().refine(Number.isInteger, "Give a whole number").nullish(),
  stop: z.union(
    [STOP, z.array(STOP).max(LIMITS.stops)],
    `Give up to ${LIMITS.stops} strings of 1 to ${LIMITS.stopCharacters} characters`,
  ).nullish(),
  grammar: z.string().nullish().describe("GBNF that the output must follow"),
  priority: z.enum(["interactive", "batch"]).nullish(),
  cache_prompt: z.boolean().nullish().describe("false: reuse no cached prefix, and leave none"),
});
type Controls = z.infer<typeof CONTROLS>;

export const USAGE = z.object({
  prompt_tokens: z.int(),
  completion_tokens: z.int(),
  total_tokens: z.int(),
  prompt_tokens_details: z.object({ cached_tokens: z.int() }),
}).meta({ id: "Usage" });

export const TIMINGS = z.object({
  queue_ms: z.number(),
  first_token_ms: z.number(),
  decode_ms_per_token: z.number().nullable(),
  total_ms: z.number(),
  cached: z.boolean().describe("From the response cache. The times are those of the first run"),
}).meta({ id: "Timings" });

/** A name is only ever compared, and never repeated, since it may be a path. */
export function findModel(models: readonly ServedModel[], name?: string | null): ServedModel {
  const names = models.map(({ options }) => options.name).join(", ");
  if (!models.length) throw new ApiError(404, "model_not_found", "No model is loaded", "model");
  if (!name && models.length > 1) throw invalid(`Name a model: ${names}`, "model");
  const model = models.find(({ options }) => !name || options.name === name) ??
    models.find(({ options }) => options.aliases?.includes(name!));
  if (model) return model;
  throw new ApiError(404, "model_not_found", `No such model is loaded. There is ${names}`, "model");
}

/** `specific` is what only the route knows. */
export function generate(
  c: Context,
  model: ServedModel,
  controls: Controls,
  specific: Omit<GenerationRequest, "sampling">,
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
    stop: [controls.stop ?? []].flat(),
    priority: controls.priority ?? undefined,
    cachePrompt: controls.cache_prompt ?? undefined,
    sampling: {
      temperature: controls.temperature ?? undefined,
      topK: controls.top_k ?? undefined,
      topP: controls.top_p ?? undefined,
      minP: controls.min_p ?? undefined,
      repetitionPenalty: controls.repetition_penalty ?? undefined,
      presencePenalty: controls.presence_penalty ?? undefined,
      frequencyPenalty: controls.frequency_penalty ?? undefined,
      noRepeatNgramSize: controls.no_repeat_ngram_size ?? undefined,
      minTokens: controls.min_tokens ?? undefined,
      ignoreEos: controls.ignore_eos ?? undefined,
      logitBias: controls.logit_bias ?? undefined,
      // Clients of llama-server send -1 to ask for a random seed.
      seed: controls.seed === -1 ? undefined : controls.seed ?? undefined,
    },
  };
  const useCache = !/no-cache|no-store/i.test(c.req.header("cache-control") ?? "");
  return model.generate(request, { signal: c.req.raw.signal, useCache }).then((generation) => {
    c.header("X-Cache", generation.cached ? "hit" : "miss");
    return generation;
  });
}

function constraintOf(source: ConstraintSource | undefined, grammar?: string | null) {
  if (source && grammar) throw invalid("grammar cannot go with a JSON format or tools", "grammar");
  const constraint = grammar ? { kind: "grammar" as const, grammar } : source;
  const { length } = JSON.stringify(constraint ?? "");
  if (length <= LIMITS.constraintCharacters) return constraint;
  throw invalid(
    `The ${constraint!.kind} has ${length} characters; the limit is ${LIMITS.constraintCharacters}`,
  );
}

/** Waits for the end, and gives each completion as one delta. */
export async function wholeChoices({ exchange }: Generation): Promise<Required<Delta>[]> {
  for await (const _ of exchange);
  return Array.from({ length: exchange.choices }, (_, index) => {
    const own = exchange.deltas.filter((delta) => delta.index === index);
    return {
      type: "delta",
      index,
      text: own.map(({ text }) => text).join(""),
      logprobs: own.flatMap(({ logprobs }) => logprobs ?? []),
      finish: own.at(-1)!.finish!,
    };
  });
}

/** For a generation that has ended. `n` choices share a prompt, which counts once. */
export function totals(
  { accepted, exchange, cached }: Generation,
  n = 1,
): { usage: z.infer<typeof USAGE>; timings: z.infer<typeof TIMINGS> } {
  const ends = exchange.deltas.flatMap(({ index, finish }) => finish ? { index, ...finish } : []);
  const sum = (values: number[]) => values.reduce((a, b) => a + b, 0);
  const tokens = sum(ends.map(({ tokens }) => tokens));
  const decoded = tokens - ends.length;
  return {
    usage: {
      prompt_tokens: accepted.promptTokens,
      completion_tokens: tokens,
      total_tokens: accepted.promptTokens + tokens,
      prompt_tokens_details: {
        cached_tokens: sum(ends.map((end) => end.index % n ? 0 : end.cachedTokens)),
      },
    },
    timings: {
      queue_ms: Math.min(...ends.map(({ queueMs }) => queueMs)),
      first_token_ms: Math.min(...ends.map(({ firstTokenMs }) => firstTokenMs)),
      decode_ms_per_token: decoded ? sum(ends.map(({ decodeMs }) => decodeMs)) / decoded : null,
      total_ms: Math.max(...ends.map((end) => end.firstTokenMs + end.decodeMs)),
      cached,
    },
  };
}
