// What an API calls, once it has translated a request.
import type { Context } from "hono";
import type { Chat } from "../chat/conversation.ts";
import type { ReplyReader } from "../chat/reply.ts";
import { chatRequest, replyReader } from "../generate/chat_request.ts";
import type { ConstraintSource, GenerationRequest } from "../generate/protocol.ts";
import { type Controls, isKept, samplingOf } from "./controls.ts";
import { invalid } from "./errors.ts";
import { cacheScope } from "./guard.ts";
import { LIMITS } from "./limits.ts";
import type { Generation, ServedModel } from "./pool/served_model.ts";
import { nameIgnored } from "./unknown_fields.ts";

export interface ChatGeneration extends Generation {
  /** Turns the text of one of its choices into events. */
  newReader(): ReplyReader;
}

export async function generateChat(
  c: Context,
  model: ServedModel,
  controls: Controls,
  { chat, ...specific }: Partial<GenerationRequest> & { chat: Chat },
): Promise<ChatGeneration> {
  const generation = await generate(c, model, controls, { ...specific, ...chatRequest(chat) });
  return { ...generation, newReader: () => replyReader(chat, generation.accepted) };
}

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
    modelDefaults: controls.model_defaults,
    cacheScope: cacheScope(c, controls.cache_salt),
    cachePrompt: controls.cache_prompt ?? (controls.store === false ? false : undefined),
    sampling: { ...specific.sampling, ...samplingOf(controls) },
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

function constraintOf(source: ConstraintSource | undefined, grammar?: string) {
  if (source && grammar) throw invalid("grammar cannot go with a JSON format or tools", "grammar");
  return grammar ? { kind: "grammar" as const, grammar } : source;
}
