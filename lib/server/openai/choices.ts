// From a generator's deltas to the `choices` of OpenAI's answers.
import type { z } from "zod";
import type { Delta, Finish, TokenLogprob } from "../../generate/protocol.ts";
import { type Call, type ChatEvent, type ChatReader, textOf } from "../chat_reader.ts";
import { spellLogprobs, spellToken } from "../logprobs.ts";
import type { CHAT, CHAT_CHUNK, COMPLETION } from "./schemas.ts";
import { customInputReader } from "./tools.ts";

type Choice<Answer extends z.ZodType<{ choices: unknown[] }>> = z.infer<Answer>["choices"][number];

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
      confidence: finish?.confidence,
      logprobs: !scored ? null : {
        tokens: logprobs.map(({ bytes }) => spellToken(bytes)),
        token_logprobs: logprobs.map(({ logprob }) => logprob),
        top_logprobs: logprobs.map((own) =>
          own.logprob === null ? null : Object.fromEntries(
            [...own.top, own].map(({ bytes, logprob }) => [spellToken(bytes), logprob!]),
          )
        ),
        text_offset: logprobs.map(offsetOf),
      },
    };
  };
}

export interface ChatStyle {
  newReader(): ChatReader;
  scored: boolean;
  /** The names of the custom tools. */
  custom: string[];
  /** The request had `functions`, which came before `tools`, and so a call is a `function_call`. */
  isFunctionCall: boolean;
}

type ChunkDelta = Choice<typeof CHAT_CHUNK>["delta"];

/** The choices of a stream's chunks. The last of each has only its finish reason, as OpenAI's. */
export function chatChunks(style: ChatStyle): (delta: Delta) => Choice<typeof CHAT_CHUNK>[] {
  const choices: { reader: ChatReader; callDeltas: ReturnType<typeof callDeltas> }[] = [];
  return (delta) => {
    const { index, logprobs, finish } = delta;
    const isFirst = !choices[index];
    const choice = choices[index] ??= { reader: style.newReader(), callDeltas: callDeltas(style) };
    const events = choice.reader.read(delta);
    const [content, thinking] = [textOf(events, "text"), textOf(events, "thinking")];
    const calls = choice.callDeltas(events);
    const chunks: Choice<typeof CHAT_CHUNK>[] = [];
    if (isFirst || thinking || content || calls.length || logprobs?.length) {
      const delta = {
        role: isFirst ? "assistant" as const : undefined,
        content,
        reasoning_content: thinking || undefined,
        ...callFields(calls, style),
      };
      chunks.push({ index, delta, logprobs: chatLogprobs(logprobs, style), finish_reason: null });
    }
    if (!finish) return chunks;
    const finish_reason = finishReason(finish, choice.reader, style);
    const { confidence } = finish;
    return [...chunks, { index, delta: {}, logprobs: null, finish_reason, confidence }];
  };
}

/** A call's first delta has its id and name. Its arguments follow as they are written. */
function callDeltas(style: ChatStyle) {
  let index = -1;
  let readInput: ((json: string) => string) | undefined;
  return (events: ChatEvent[]) => {
    const deltas: NonNullable<ChunkDelta["tool_calls"]> = [];
    for (const event of events) {
      if (event.type === "call") {
        readInput = style.custom.includes(event.call.name) ? customInputReader() : undefined;
        deltas.push({ index: ++index, ...toolCall({ ...event.call, arguments: "" }, style) });
      } else if (event.type === "arguments") {
        if (!deltas.length) deltas.push({ index });
        const last = deltas.at(-1)!;
        if (readInput) (last.custom ??= { input: "" }).input += readInput(event.text);
        else (last.function ??= { arguments: "" }).arguments += event.text;
      }
    }
    return deltas;
  };
}

function toolCall({ id, name, arguments: json }: Call, { custom }: ChatStyle) {
  return custom.includes(name)
    ? { id, type: "custom" as const, custom: { name, input: customInputReader()(json) } }
    : { id, type: "function" as const, function: { name, arguments: json } };
}

function callFields<Each extends { function?: object }>(
  calls: Each[],
  style: ChatStyle,
): { tool_calls?: Each[]; function_call?: Each["function"] } {
  if (!calls.length) return {};
  return style.isFunctionCall ? { function_call: calls[0].function } : { tool_calls: calls };
}

function finishReason({ reason }: Finish, { reply }: ChatReader, style: ChatStyle) {
  if (reason !== "stop" || !reply.calls.length) return reason;
  return style.isFunctionCall ? "function_call" : "tool_calls";
}

export function chatChoice(whole: Delta, style: ChatStyle): Choice<typeof CHAT> {
  const reader = style.newReader();
  reader.read(whole);
  const { thinking, text, calls } = reader.reply;
  return {
    index: whole.index,
    message: {
      role: "assistant",
      content: text || (calls.length ? null : ""),
      refusal: null,
      reasoning_content: thinking || undefined,
      ...callFields(calls.map((call) => toolCall(call, style)), style),
    },
    logprobs: chatLogprobs(whole.logprobs, style),
    finish_reason: finishReason(whole.finish!, reader, style),
    confidence: whole.finish!.confidence,
  };
}

function chatLogprobs(logprobs: TokenLogprob[] | undefined, { scored }: ChatStyle) {
  return scored ? { content: spellLogprobs(logprobs), refusal: null } : null;
}
