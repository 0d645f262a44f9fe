// From a generator's deltas to the `choices` of OpenAI's answers.
import type { z } from "zod";
import type { Delta, TokenLogprob } from "../../generate/protocol.ts";
import type { CHAT, CHAT_CHUNK, COMPLETION } from "./schemas.ts";
import { type Callable, ReplyReader } from "../reply.ts";

type Choice<Answer extends z.ZodType<{ choices: unknown[] }>> = z.infer<Answer>["choices"][number];

const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

export function newId(prefix: string): string {
  return prefix + crypto.randomUUID().replaceAll("-", "").slice(0, 24);
}

/** A token that is not whole characters is spelled by its bytes, so that no two look alike. */
function spell(bytes: number[]): string {
  // An answer may hold a hundred thousand of these, and the decoder is slow to call.
  if (bytes.every((byte) => byte < 0x80)) return String.fromCharCode(...bytes);
  const text = decoder.decode(Uint8Array.from(bytes));
  if (!text.includes("\uFFFD")) return text;
  return `bytes:${bytes.map((byte) => `\\x${byte.toString(16).padStart(2, "0")}`).join("")}`;
}

export function completionChoices(scored: boolean): (delta: Delta) => Choice<typeof COMPLETION> {
  const read: { characters: number; decoder: TextDecoder }[] = [];
  return ({ index, text, logprobs = [], finish }) => {
    const offsetOf = ({ bytes }: TokenLogprob) => {
      const own = read[index] ??= { characters: 0, decoder: new TextDecoder() };
      const offset = own.characters;
      own.characters += [...own.decoder.decode(Uint8Array.from(bytes), { stream: true })].length;
      return offset;
    };
    return {
      index,
      text,
      finish_reason: finish?.reason ?? null,
      logprobs: !scored ? null : {
        tokens: logprobs.map(({ bytes }) => spell(bytes)),
        token_logprobs: logprobs.map(({ logprob }) => logprob),
        top_logprobs: logprobs.map((own) =>
          own.logprob === null ? null : Object.fromEntries(
            [...own.top, own].map(({ bytes, logprob }) => [spell(bytes), logprob!]),
          )
        ),
        text_offset: logprobs.map(offsetOf),
      },
    };
  };
}

export interface ChatStyle {
  thinking: boolean;
  callable?: Callable;
  scored: boolean;
}

/** The choices of a stream's chunks. The last of each has only its finish reason, as OpenAI's. */
export function chatChunks(style: ChatStyle): (delta: Delta) => Choice<typeof CHAT_CHUNK>[] {
  const readers: ReplyReader[] = [];
  return ({ index, text, logprobs, finish }) => {
    const isFirst = !readers[index];
    readers[index] ??= new ReplyReader(style.thinking, style.callable);
    const { reasoning, content, calls } = readers[index].read(text, !!finish);
    const chunks: Choice<typeof CHAT_CHUNK>[] = [];
    if (isFirst || reasoning || content || calls.length || logprobs?.length) {
      const delta = {
        role: isFirst ? "assistant" as const : undefined,
        content,
        reasoning_content: reasoning || undefined,
        tool_calls: !calls.length ? undefined : calls.map((call, index) => (
          { index, id: newId("call_"), type: "function" as const, function: call }
        )),
      };
      const scores = style.scored ? chatLogprobs(logprobs ?? []) : null;
      chunks.push({ index, delta, logprobs: scores, finish_reason: null });
    }
    if (!finish) return chunks;
    const finish_reason = calls.length && finish.reason === "stop" ? "tool_calls" : finish.reason;
    return [...chunks, { index, delta: {}, logprobs: null, finish_reason }];
  };
}

export function chatChoice(whole: Delta, style: ChatStyle): Choice<typeof CHAT> {
  const [{ index, delta, logprobs }, { finish_reason }] = chatChunks(style)(whole);
  const message = {
    role: "assistant" as const,
    content: delta.content || (delta.tool_calls ? null : ""),
    refusal: null,
    reasoning_content: delta.reasoning_content,
    tool_calls: delta.tool_calls?.map(({ index: _, ...call }) => call),
  };
  return { index, message, logprobs, finish_reason };
}

function chatLogprobs(logprobs: TokenLogprob[]) {
  const entry = ({ bytes, logprob }: Omit<TokenLogprob, "top">) => (
    { token: spell(bytes), logprob: logprob!, bytes }
  );
  return {
    content: logprobs.map((own) => ({ ...entry(own), top_logprobs: own.top.map(entry) })),
    refusal: null,
  };
}
