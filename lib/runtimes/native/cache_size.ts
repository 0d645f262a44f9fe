// How long a context is, and how many tokens all sequences share, where the user has not said.
import { InputError } from "../../base/errors.ts";
import { formatBytes } from "../../base/units.ts";
import { usableMemoryBytes } from "../../host/limits.ts";
import { DEFAULT_CONTEXT_TOKENS, type FullSettings, MAX_TOKENS } from "../engine.ts";

/** Of the memory that the weights leave, what a cache may grow to: unasked, and for a named context. */
const SHARES = { usual: 0.5, asked: 0.9 };
const STEP_TOKENS = 512;

export type CacheSize = Required<Pick<FullSettings, "context_tokens" | "cache_tokens">>;

interface Model {
  path: string;
  /** Its own limit. */
  contextTokens: number;
  weightBytes: number;
  cacheBytes(size: CacheSize): number;
}

export function cacheSize(
  asked: Partial<CacheSize> & Pick<FullSettings, "sequences">,
  { path, contextTokens, weightBytes, cacheBytes }: Model,
  memoryBytes = usableMemoryBytes(),
): CacheSize {
  const longest = Math.min(contextTokens, asked.context_tokens ?? MAX_TOKENS);
  const sized = (tokens: number) => ({
    context_tokens: Math.min(tokens, longest),
    cache_tokens: Math.min(tokens, asked.sequences * longest),
  });
  if (asked.context_tokens && longest > (asked.cache_tokens ?? Infinity)) {
    throw new InputError(
      `A cache of ${asked.cache_tokens} tokens cannot hold a context of ${longest}: raise ` +
        `--cache-tokens, or lower --context-tokens`,
    );
  }
  const roomBytes = (memoryBytes - weightBytes) * SHARES[asked.context_tokens ? "asked" : "usual"];
  const least = asked.context_tokens ? longest : Math.min(longest, DEFAULT_CONTEXT_TOKENS);
  const fits = (tokens: number) => cacheBytes(sized(tokens)) <= roomBytes;
  const size = sized(asked.cache_tokens ?? mostTokens(least, asked.sequences * longest, fits));
  const mostBytes = weightBytes + cacheBytes(size);
  if (mostBytes <= memoryBytes) return size;
  throw new InputError(
    `${path} needs ${formatBytes(mostBytes)} with a cache of ${size.cache_tokens} tokens, and ` +
      `this machine allows ${formatBytes(memoryBytes)}: use a lower precision, a shorter ` +
      `context or --cache-type q8_0`,
  );
}

/** `most` if it fits, or else the most whole steps that do, but never less than `least`. */
export function mostTokens(least: number, most: number, fits: (tokens: number) => boolean): number {
  if (fits(most)) return most;
  let [low, high] = [0, Math.ceil(most / STEP_TOKENS)];
  while (high - low > 1) {
    const middle = (low + high) >> 1;
    if (fits(middle * STEP_TOKENS)) low = middle;
    else high = middle;
  }
  return Math.max(least, low * STEP_TOKENS);
}
