// What an API calls, once it has translated a request.
import type { Context } from "hono";
import type { Chat } from "../chat/conversation.ts";
import { chatRequest, replyReaders } from "../generate/chat_request.ts";
import type { CacheUse, ConstraintSource, GenerationRequest } from "../generate/protocol.ts";
import type { Answering } from "./answer.ts";
import { ChatReader, type ChatReply } from "./chat_reader.ts";
import { type Controls, isKept, prefixUse, samplingOf } from "./controls.ts";
import { invalid } from "./errors.ts";
import { cacheScope } from "./guard.ts";
import { LIMITS } from "./limits.ts";
import type { Generation, ServedModel } from "./pool/served_model.ts";
import { nameIgnored } from "./unknown_fields.ts";

export interface ChatGeneration extends Answering {
  /** For one of its choices. Each call's id starts with `callPrefix`. */
  newReader(callPrefix?: string): ChatReader;
}

export async function generateChat(
  c: Context,
  model: ServedModel,
  controls: Controls,
  { chat, ...specific }: Partial<GenerationRequest> & { chat: Chat },
): Promise<ChatGeneration> {
  const replyReader = await replyReaders(chat);
  const generation = await generate(c, model, controls, { ...specific, ...chatRequest(chat) });
  const { accepted, cached, isPrivate } = generation;
  if (accepted.droppedMessages) c.header("X-Dropped-Messages", `${accepted.droppedMessages}`);
  // On some engines a seeded draw leaves no prefix to go on from.
  const isSeeded = samplingOf(controls).seed !== undefined && controls.temperature !== 0;
  const readsAhead = !cached && !isPrivate && !isSeeded && (specific.n ?? 1) === 1;
  const onCalls = (reply: ChatReply) =>
    readsAhead && readAhead(c, model, controls, withReply(chat, reply));
  return {
    ...generation,
    newReader: (callPrefix) => new ChatReader(replyReader(accepted), callPrefix, onCalls),
  };
}

/** How many tokens a chat's prompt has, even if that is more than the context holds. */
export async function countTokens(c: Context, model: ServedModel, chat: Chat): Promise<number> {
  const request = { prompts: [chat], n: 0, maxTokens: 0, sampling: {} };
  const { accepted, exchange } = await model.generate(request, { signal: c.req.raw.signal });
  exchange.end(null);
  return accepted.promptTokens;
}

/**
 * A template seldom spells a call with the very tokens that the model wrote. So the template's
 * spelling is read while the client runs the tool. If that fails, the next turn reads it.
 */
function readAhead(c: Context, model: ServedModel, controls: Controls, chat: Chat): void {
  const request = { prompts: [chat], maxTokens: 0, sampling: {}, ...cacheUse(c, controls) };
  model.generate({ ...request, priority: controls.priority ?? undefined }).catch(() => {});
}

/** The next turn, as far as it is known. */
function withReply(chat: Chat, { text, thinking, calls }: ChatReply): Chat {
  const messages = [...chat.messages];
  const begun = chat.continues ? messages.pop()!.content : "";
  messages.push({
    role: "assistant",
    content: begun + text,
    reasoning_content: thinking || undefined,
    tool_calls: calls.map(({ id, ...call }) => ({ id, type: "function", function: call })),
  }, { role: "tool", tool_call_id: calls[0].id, content: "" });
  return { ...chat, messages, continues: false };
}

function cacheUse(c: Context, controls: Controls): CacheUse {
  const { salt, cachePrompt } = prefixUse(controls);
  return { cacheScope: cacheScope(c, salt), cachePrompt };
}

/** `specific` is what only the route knows. */
export async function generate(
  c: Context,
  model: ServedModel,
  controls: Controls,
  specific: Partial<GenerationRequest> & Pick<GenerationRequest, "prompts">,
): Promise<Answering> {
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
    ...cacheUse(c, controls),
    sampling: { ...specific.sampling, ...samplingOf(controls) },
  };
  checkAnswerScores(request, model);
  const useCache = isKept(controls) &&
    !/no-cache|no-store/i.test(c.req.header("cache-control") ?? "");
  const generation = await model.generate(request, { signal: c.req.raw.signal, useCache });
  checkPromptScores(request, generation);
  nameUnenforced(c, generation.accepted.unenforced ?? []);
  // A stop string inside JSON would leave it cut off, so there the grammar alone ends the answer.
  const demand = request.constraint;
  const isJson = demand?.kind === "schema" ||
    (demand?.kind === "tools" && (demand.required || demand.schema !== undefined));
  if (isJson && request.stop?.length) nameIgnored(c, ["stop"]);
  c.header("X-Cache", generation.cached ? "hit" : "miss");
  return { ...generation, isPrivate: request.cachePrompt === false };
}

/** Adds to a response header. */
export function nameUnenforced(c: Context, places: string[]): void {
  for (const place of places.slice(0, 8)) {
    const encoded = encodeURI(place.slice(0, 200).toWellFormed()).replaceAll("%20", " ");
    c.header("X-Unenforced", encoded, { append: true });
  }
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
