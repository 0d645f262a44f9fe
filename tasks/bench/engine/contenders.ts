// Lathe and its peers behind one face, so that the benchmark can give them turns.
import { sum } from "../../../lib/math/stats.ts";
import { footprintOf } from "../../../lib/measure/footprint.ts";
import { cacheValuesPerToken } from "../../../lib/model/transformer.ts";
import type { Layout } from "../../../lib/model/weights.ts";
import { readBytes } from "../../../lib/policy/cost_model.ts";
import { streamed } from "../shared/serving_client.ts";

export const CLIENTS = 8;
export const OUTPUT_TOKENS = 64;
const SAMPLING = { temperature: 0.8, top_k: 40, top_p: 1, min_p: 0 };

export const TESTS: Record<string, Test> = {
  "1 client, context 32": { kind: "serve", promptTokens: 32, clients: 1 },
  "1 client, context 512": { kind: "serve", promptTokens: 512, clients: 1 },
  "8 clients": { kind: "serve", promptTokens: 32, clients: CLIENTS },
  "prefill of 512": { kind: "prefill", promptTokens: 512, clients: 1 },
};

export interface Test {
  kind: "serve" | "prefill";
  promptTokens: number;
  clients: number;
  /** Another process keeps one core busy meanwhile. */
  hasNeighbour?: boolean;
}

export interface Contender {
  name: string;
  /** Of those that share a name, each test reports the fastest. */
  setting?: string;
  /** What a decoding step reads: all weights once, and this much for each cached token. */
  reads: { weightBytes: number; tokenBytes: number };
  /** Gives tokens a second. */
  run(test: Test, prompts: number[][]): Promise<number>;
}

export function readsOf(layout: Layout, cacheValueBytes: number): Contender["reads"] {
  return {
    weightBytes: readBytes(footprintOf(layout)),
    tokenBytes: cacheValueBytes * cacheValuesPerToken(layout.shape),
  };
}

/** One client counts from its first token. Several count from the start, prompts included. */
function rate(clients: number, tokens: number, times: { firstTokenMs: number; totalMs: number }) {
  return clients === 1
    ? 1000 * (tokens - 1) / (times.totalMs - times.firstTokenMs)
    : 1000 * tokens / times.totalMs;
}

/** A prefill is the wait for the first token of the last lone request with a prompt that long. */
export function overHttp(
  url: string,
  max_tokens = OUTPUT_TOKENS,
): Pick<Contender, "run"> {
  const waitsMs = new Map<number, number>();
  return {
    async run({ kind, clients, promptTokens }, prompts) {
      const waitMs = kind === "prefill" && waitsMs.get(promptTokens);
      waitsMs.delete(promptTokens);
      if (waitMs) return 1000 * promptTokens / waitMs;
      const startMs = performance.now();
      const body = { ...SAMPLING, max_tokens, ignore_eos: true };
      const all = await Promise.all(prompts.map((prompt) => streamed(url, { ...body, prompt })));
      const tokens = sum(all.map((each) => each.tokens));
      if (tokens !== clients * max_tokens) throw new Error(`${url} gave only ${tokens} tokens`);
      if (kind === "prefill") return 1000 * promptTokens / all[0].firstTokenMs;
      if (clients === 1) waitsMs.set(promptTokens, all[0].firstTokenMs);
      const whole = { firstTokenMs: 0, totalMs: performance.now() - startMs };
      return rate(clients, tokens, clients === 1 ? all[0] : whole);
    },
  };
}
