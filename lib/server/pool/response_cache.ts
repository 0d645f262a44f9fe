import { digest } from "../../base/files.ts";
import type { GenerationRequest } from "../../generate/protocol.ts";
import type { HostEvent } from "./host.ts";
import { KEPT } from "../limits.ts";
import { TextCache } from "../text_cache.ts";

/** An answer on its way into the cache. */
export interface Recording {
  add(event: HostEvent): void;
  save(): void;
}

/** Undefined for a request whose answer is left to chance. */
export function cacheKey(request: GenerationRequest): string | undefined {
  const { temperature, topK, seed } = request.sampling;
  if (temperature !== 0 && topK !== 1 && seed === undefined) return undefined;
  return request.cacheScope + digest({ ...request, stream: undefined, priority: undefined });
}

/** Whole answers, as the events that made them. */
export class ResponseCache {
  readonly #answers: TextCache;

  constructor(private readonly maxCharacters: number) {
    this.#answers = new TextCache(KEPT.answers, maxCharacters);
  }

  get(key: string): HostEvent[] | undefined {
    const json = this.#answers.get(key);
    return json && JSON.parse(json);
  }

  /** An answer that grows too long to keep is let go at once. */
  record(key: string): Recording {
    let json: string | undefined = "";
    return {
      add: (event) => {
        if (json === undefined) return;
        json += `${json && ","}${JSON.stringify(event)}`;
        if (json.length > this.maxCharacters / 8) json = undefined;
      },
      save: () => void (json && this.#answers.add(key, `[${json}]`)),
    };
  }
}
