// Log probabilities, as OpenAI's and Ollama's APIs both spell them.
import { z } from "zod";
import type { TokenLogprob } from "../generate/protocol.ts";
import { invalid } from "./errors.ts";
import { LIMITS } from "./limits.ts";

const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

export const TOP_LOGPROBS = z.int().min(0).max(LIMITS.topLogprobs).optional();

const ENTRY = z.object({ token: z.string(), logprob: z.number(), bytes: z.array(z.int()) });
export const LOGPROBS = z.array(ENTRY.extend({ top_logprobs: z.array(ENTRY) }));

/** How many alternatives each token gets. Undefined if no token is to be scored. */
export function alternativesOf(
  { logprobs, top_logprobs = 0 }: { logprobs?: boolean; top_logprobs?: number },
): number | undefined {
  if (logprobs) return top_logprobs;
  if (top_logprobs) throw invalid("top_logprobs needs logprobs set to true", "top_logprobs");
}

export function spellLogprobs(logprobs: TokenLogprob[] = []): z.infer<typeof LOGPROBS> {
  const entry = ({ bytes, logprob }: Omit<TokenLogprob, "top">) => (
    { token: spellToken(bytes), logprob: logprob!, bytes }
  );
  return logprobs.map((own) => ({ ...entry(own), top_logprobs: own.top.map(entry) }));
}

/** A token that is not whole characters is spelled by its bytes, so that no two look alike. */
export function spellToken(bytes: number[]): string {
  // An answer may hold a hundred thousand of these, and the decoder is slow to call.
  if (bytes.every((byte) => byte < 0x80)) return String.fromCharCode(...bytes);
  const text = decoder.decode(Uint8Array.from(bytes));
  if (!text.includes("\uFFFD")) return text;
  return `bytes:${bytes.map((byte) => `\\x${byte.toString(16).padStart(2, "0")}`).join("")}`;
}
