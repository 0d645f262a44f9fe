/** Past any of these a request is refused at once. docs/http-api.md states them. */
export const LIMITS = {
  bodyBytes: 2 ** 20,
  embeddingBodyBytes: 4 * 2 ** 20,
  embeddingInputs: 2048,
  nesting: 100,
  /** That a route lacks, counted once for all items of a list. */
  fields: 256,
  maxTokens: 2 ** 17,
  /** Prompts times `n`. */
  choices: 64,
  stops: 256,
  stopCharacters: 256,
  topLogprobs: 20,
  tools: 512,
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

/** How many of its answers a model keeps, and how many items the server. */
export const KEPT = { answers: 1024, items: 8192 };

/** The most JSON that is held. Under a limit on memory each character costs the model its room. */
export function heldCharacters(memoryLimited = false) {
  return memoryLimited
    ? { answers: 2 ** 19, items: 2 ** 20, openRequests: 2 ** 20 }
    : { answers: 8 * 2 ** 20, items: 8 * 2 ** 20, openRequests: Infinity };
}

/** Under a limit on memory: the garbage that each process may gather, and the grammars kept. */
export const GARBAGE_BYTES = 8 * 2 ** 20;
export const GRAMMAR_CACHE_BYTES = 8 * 2 ** 20;
/** For both processes: compiled code, and pages that the allocators do not give back. */
const SLACK_BYTES = 32 * 2 ** 20;

/** What a server under a limit on memory can come to hold beyond what its first requests show. */
export function servingBytes({ slots, contextTokens }: Record<"slots" | "contextTokens", number>) {
  const { answers, items, openRequests } = heldCharacters(true);
  // An open request is held as text and parsed in the server, and parsed in the engine's process.
  const text = 2 * (answers + items + 3 * openRequests);
  // Each choice has its own list of tokens.
  const tokens = 8 * (slots + DEFAULT_MAX_QUEUE) * contextTokens;
  return text + tokens + GRAMMAR_CACHE_BYTES + SLACK_BYTES;
}
