import { HISTORY_TOKENS } from "../generate/speculation/lookup.ts";

/** Past any of these a request is refused at once. docs/http-api.md states them. */
export const LIMITS = {
  bodyBytes: 2 ** 20,
  embeddingBodyBytes: 4 * 2 ** 20,
  embeddingInputs: 2048,
  nesting: 100,
  /** That a route lacks, counted once for all items of a list. */
  fields: 256,
  /** Of a schema, a grammar, or all tools together. */
  constraintCharacters: 2 ** 16,
  maxTokens: 2 ** 17,
  /** Prompts times `n`. */
  choices: 64,
  stops: 16,
  stopCharacters: 256,
  topLogprobs: 20,
  tools: 128,
  /** Log probabilities that are sent at once, alternatives included. */
  logprobs: 2 ** 17,
  /** Tokens and log probabilities that a stream may hold for a client that is behind. */
  unreadValues: 2 ** 14,
  /** How long an answer waits for a client that reads none of it. */
  stallMs: 60_000,
};

export { MAX_SLOTS } from "../runtimes/engine.ts";
/** Choices that may wait, for each model and priority. */
export const DEFAULT_MAX_QUEUE = 256;

/** What the server keeps of earlier requests. The answers are for each model. */
export const KEPT = {
  answers: 1024,
  answerCharacters: 4 * 2 ** 20,
  items: 8192,
  itemCharacters: 8 * 2 ** 20,
};

/** Under a limit on memory, the JSON of a model's open requests, beyond the first one's. */
export const OPEN_CHARACTERS = 2 * 2 ** 20;

/**
 * What a server of one model under a limit on memory can come to hold beyond its engine and its
 * first requests. It counts the data, and not the room that a garbage collector leaves around it.
 */
export function servingBytes(
  { slots, contextTokens, maxQueue = DEFAULT_MAX_QUEUE }:
    & Record<"slots" | "contextTokens", number>
    & { maxQueue?: number },
): number {
  const characterBytes = 2;
  const kept = characterBytes * (KEPT.answerCharacters + KEPT.itemCharacters);
  // As text and parsed in the server, and parsed in the engine's process.
  const requests = 3 * characterBytes * (OPEN_CHARACTERS + LIMITS.bodyBytes);
  // Each choice of either priority has its own list of tokens.
  const tokens = 2 * (slots + maxQueue) * contextTokens * 8;
  // The drafter of earlier answers: a token, two places and a scope for each.
  const history = 28 * HISTORY_TOKENS;
  return kept + requests + tokens + history;
}
