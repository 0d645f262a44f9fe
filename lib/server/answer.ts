// What every generating route says of a generation that has ended.
import { z } from "zod";
import type { Delta } from "../generate/protocol.ts";
import { sum } from "../math/stats.ts";
import type { Generation } from "./pool/served_model.ts";

export const TIMINGS = z.object({
  queue_ms: z.number(),
  first_token_ms: z.number(),
  decode_ms_per_token: z.number().nullable(),
  total_ms: z.number(),
  cached: z.boolean().describe("From the response cache. The times are those of the first run"),
}).meta({ id: "Timings" });

export const CONFIDENCE = z.number().optional()
  .describe("Of a variant that was trained for a task: the chance that the whole answer is right");

export function newId(prefix: string): string {
  return prefix + crypto.randomUUID().replaceAll("-", "").slice(0, 24);
}

export interface Answering extends Generation {
  /** It leaves nothing in the prefix cache. */
  isPrivate: boolean;
}

export interface Totals {
  promptTokens: number;
  /** Those of the prompt's tokens that a cached prefix spared. */
  cachedTokens: number;
  /** Those of the others that are left in the cache. */
  cacheWriteTokens: number;
  outputTokens: number;
  /** Those of the output that were thinking. */
  thinkingTokens: number;
  /** That of the first choice. */
  confidence?: number;
  timings: z.infer<typeof TIMINGS>;
}

/** Waits for the end, and gives each completion as one delta. */
export async function wholeChoices({ exchange }: Generation): Promise<Required<Delta>[]> {
  const deltas = Map.groupBy((await Array.fromAsync(exchange)).flat(), ({ index }) => index);
  return exchange.finishes.map((finish, index) => ({
    type: "delta",
    index,
    text: deltas.get(index)!.map(({ text }) => text).join(""),
    logprobs: deltas.get(index)!.flatMap(({ logprobs }) => logprobs ?? []),
    finish,
  }));
}

/** `n` choices share a prompt, which counts once. */
export function totals(
  { accepted, exchange: { finishes }, cached, isPrivate }: Answering,
  n = 1,
): Totals {
  const decoded = sum(finishes.map(({ tokens }) => Math.max(0, tokens - 1)));
  const cachedTokens = sum(finishes.map((end, index) => index % n ? 0 : end.cachedTokens));
  return {
    promptTokens: accepted.promptTokens,
    cachedTokens,
    cacheWriteTokens: isPrivate || cached ? 0 : accepted.promptTokens - cachedTokens,
    outputTokens: sum(finishes.map(({ tokens }) => tokens)),
    thinkingTokens: sum(finishes.map(({ thinkingTokens = 0 }) => thinkingTokens)),
    confidence: finishes[0].confidence,
    timings: {
      queue_ms: Math.min(...finishes.map(({ queueMs }) => queueMs)),
      first_token_ms: Math.min(...finishes.map(({ firstTokenMs }) => firstTokenMs)),
      decode_ms_per_token: decoded ? sum(finishes.map(({ decodeMs }) => decodeMs)) / decoded : null,
      total_ms: Math.max(...finishes.map((end) => end.firstTokenMs + end.decodeMs)),
      cached,
    },
  };
}
