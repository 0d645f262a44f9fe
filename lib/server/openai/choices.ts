// From a generator's deltas to the `choices` of OpenAI's answers.
import type { z } from "zod";
import { type ReplyEvent, type ReplyReader, wholeReply } from "../../chat/reply.ts";
import type { Delta, TokenLogprob } from "../../generate/protocol.ts";
import type { CHAT, CHAT_CHUNK, COMPLETION } from "./schemas.ts";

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
  newReader(): ReplyReader;
  scored: boolean;
}

/** The choices of a stream's chunks. The last of each has only its finish reason, as OpenAI's. */
export function chatChunks(style: ChatStyle): (delta: Delta) => Choice<typeof CHAT_CHUNK>[] {
  const choices: { reader: ReplyReader; calls: number }[] = [];
  return ({ index, text, logprobs, finish }) => {
    const isFirst = !choices[index];
    const choice = choices[index] ??= { reader: style.newReader(), calls: 0 };
    const events = choice.reader.read(text, finish?.reason);
    const reply = wholeReply(events);
    const calls = callDeltas(events, choice);
    const chunks: Choice<typeof CHAT_CHUNK>[] = [];
    if (isFirst || reply.thinking || reply.text || calls.length || logprobs?.length) {
      const delta = {
        role: isFirst ? "assistant" as const : undefined,
        content: reply.text,
        reasoning_content: reply.thinking || undefined,
        tool_calls: calls.length ? calls : undefined,
      };
      const scores = style.scored ? chatLogprobs(logprobs ?? []) : null;
      chunks.push({ index, delta, logprobs: scores, finish_reason: null });
    }
    if (!finish) return chunks;
    const finish_reason = choice.calls && finish.reason === "stop" ? "tool_calls" : finish.reason;
    return [...chunks, { index, delta: {}, logprobs: null, finish_reason }];
  };
}

/** A call's first delta has its id and name. Its arguments follow as they are written. */
function callDeltas(events: ReplyEvent[], counted: { calls: number }) {
  const deltas: NonNullable<Choice<typeof CHAT_CHUNK>["delta"]["tool_calls"]> = [];
  for (const event of events) {
    if (event.type === "call") {
      deltas.push({ index: counted.calls++, ...toolCall({ name: event.name, arguments: "" }) });
    } else if (event.type === "arguments") {
      if (!deltas.length) deltas.push({ index: counted.calls - 1, function: { arguments: "" } });
      deltas.at(-1)!.function.arguments += event.text;
    }
  }
  return deltas;
}

function toolCall(call: { name: string; arguments: string }) {
  return { id: newId("call_"), type: "function" as const, function: call };
}

export function chatChoice(whole: Delta, style: ChatStyle): Choice<typeof CHAT> {
  const { reason } = whole.finish!;
  const { thinking, text, calls } = wholeReply(style.newReader().read(whole.text, reason));
  const message = {
    role: "assistant" as const,
    content: text || (calls.length ? null : ""),
    refusal: null,
    reasoning_content: thinking || undefined,
    tool_calls: calls.length ? calls.map(toolCall) : undefined,
  };
  return {
    index: whole.index,
    message,
    logprobs: style.scored ? chatLogprobs(whole.logprobs ?? []) : null,
    finish_reason: calls.length && reason === "stop" ? "tool_calls" : reason,
  };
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
