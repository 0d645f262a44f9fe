/** Past any of these a request is refused at once. docs/http-api.md states them. */
export const LIMITS = {
  bodyBytes: 2 ** 20,
  embeddingBodyBytes: 4 * 2 ** 20,
  embeddingInputs: 2048,
  nesting: 100,
  /** At the top of a body. */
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

export const DEFAULT_SLOTS = 4;
export { MAX_SLOTS } from "../runtimes/engine.ts";
/** Choices that may wait, for each model and priority. */
export const DEFAULT_MAX_QUEUE = 256;
