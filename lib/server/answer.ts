// What every generating route says of a generation that has ended.
import { z } from "zod";
import type { Delta } from "../generate/protocol.ts";
import type { Generation } from "./pool/served_model.ts";

export const USAGE = z.object({
  prompt_tokens: z.int(),
  completion_tokens: z.int(),
  total_tokens: z.int(),
  prompt_tokens_details: z.object({ cached_tokens: z.int() }),
}).meta({ id: "Usage" });

export const TIMINGS = z.object({
  queue_ms: z.number(),
  first_token_ms: z.number(),
  decode_ms_per_token: z.number().nullable(),
  total_ms: z.number(),
  cached: z.boolean().describe("From the response cache. The times are those of the first run"),
}).meta({ id: "Timings" });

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
): { usage: z.infer<typeof USAGE>; timings: z.infer<typeof TIMINGS> } {
  const sum = (values: number[]) => values.reduce((a, b) => a + b, 0);
  const tokens = sum(finishes.map(({ tokens }) => tokens));
  const decoded = sum(finishes.map(({ tokens }) => Math.max(0, tokens - 1)));
  return {
    usage: {
      prompt_tokens: accepted.promptTokens,
      completion_tokens: tokens,
      total_tokens: accepted.promptTokens + tokens,
      prompt_tokens_details: {
        cached_tokens: sum(finishes.map((end, index) => index % n ? 0 : end.cachedTokens)),
      },
    },
    timings: {
      queue_ms: Math.min(...finishes.map(({ queueMs }) => queueMs)),
      first_token_ms: Math.min(...finishes.map(({ firstTokenMs }) => firstTokenMs)),
      decode_ms_per_token: decoded ? sum(finishes.map(({ decodeMs }) => decodeMs)) / decoded : null,
      total_ms: Math.max(...finishes.map((end) => end.firstTokenMs + end.decodeMs)),
      cached,
    },
  };
}
