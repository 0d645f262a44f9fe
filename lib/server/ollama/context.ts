// The `context` of /api/generate, which a client passes back to go on from an answer. Ollama's is
// its tokens. Ours is the turns themselves, as the bytes of their JSON, so no server need keep them.
import { z } from "zod";
import type { Message } from "../../chat/conversation.ts";
import { startingAt, startingPoints } from "../../chat/shorten.ts";
import { invalid } from "../errors.ts";
import { LIMITS } from "../limits.ts";

/** Each byte takes up to four characters of the next request's body. */
const MAX_BYTES = LIMITS.bodyBytes / 5;

const TURNS = z.array(z.tuple([z.enum(["system", "user", "assistant"]), z.string()]));

/** Leaves out the oldest turns, if there is no room for them. */
export function contextOf(messages: Message[]): number[] {
  let bytes = new Uint8Array();
  for (const start of startingPoints(messages, MAX_BYTES / 4)) {
    const turns = startingAt(messages, start).map(({ role, content }) => [role, content]);
    bytes = new TextEncoder().encode(JSON.stringify(turns));
    if (bytes.length <= MAX_BYTES) break;
  }
  return [...bytes];
}

export function messagesIn(context: number[] = []): Message[] {
  if (!context.length) return [];
  try {
    const turns = TURNS.parse(JSON.parse(new TextDecoder().decode(Uint8Array.from(context))));
    return turns.map(([role, content]) => ({ role, content }));
  } catch {
    throw invalid("context is not one that Lathe gave: leave it out, or use /api/chat", "context");
  }
}
