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

export interface Totals {
  promptTokens: number;
  /** Those of the prompt's tokens that a cached prefix spared. */
  cachedTokens: number;
  outputTokens: number;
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
  { accepted, exchange: { finishes }, cached }: Generation,
  n = 1,
): Totals {
  const decoded = sum(finishes.map(({ tokens }) => Math.max(0, tokens - 1)));
  return {
    promptTokens: accepted.promptTokens,
    cachedTokens: sum(finishes.map((end, index) => index % n ? 0 : end.cachedTokens)),
    outputTokens: sum(finishes.map(({ tokens }) => tokens)),
    timings: {
      queue_ms: Math.min(...finishes.map(({ queueMs }) => queueMs)),
      first_token_ms: Math.min(...finishes.map(({ firstTokenMs }) => firstTokenMs)),
      decode_ms_per_token: decoded ? sum(finishes.map(({ decodeMs }) => decodeMs)) / decoded : null,
      total_ms: Math.max(...finishes.map((end) => end.firstTokenMs + end.decodeMs)),
      cached,
    },
  };
}
