import { digest } from "../base/files.ts";
import type { Accepted, Delta, GenerationRequest } from "../generate/protocol.ts";

const MAX_ENTRIES = 1024;
const MAX_CHARACTERS = 8 * 2 ** 20;

export interface CachedAnswer {
  accepted: Accepted;
  deltas: Delta[];
}

/** Undefined for a request whose answer is left to chance. */
export function cacheKey(request: GenerationRequest): string | undefined {
  const { temperature, topK, seed } = request.sampling;
  if (temperature !== 0 && topK !== 1 && seed === undefined) return undefined;
  return digest({ ...request, stream: undefined, priority: undefined });
}

/** Whole answers, the least recently used going first. */
export class ResponseCache {
  readonly #entries = new Map<string, string>();
  #characters = 0;

  get(key: string): CachedAnswer | undefined {
    const json = this.#entries.get(key);
    if (json === undefined) return undefined;
    this.#entries.delete(key);
    this.#entries.set(key, json);
    return JSON.parse(json);
  }

  set(key: string, answer: CachedAnswer): void {
    const json = JSON.stringify(answer);
    if (json.length > MAX_CHARACTERS / 8 || this.#entries.has(key)) return;
    this.#entries.set(key, json);
    this.#characters += json.length;
    for (const [oldest, { length }] of this.#entries) {
      if (this.#entries.size <= MAX_ENTRIES && this.#characters <= MAX_CHARACTERS) break;
      this.#entries.delete(oldest);
      this.#characters -= length;
    }
  }
}
