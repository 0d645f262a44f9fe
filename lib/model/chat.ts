import { Template } from "@huggingface/jinja";
import { InputError, messageOf } from "../base/errors.ts";
import type { Tokenizer } from "./tokenizer.ts";

/** The one form in which Lathe has models call tools: that of Hermes and Qwen. */
export const TOOL_CALL = { open: "<tool_call>", close: "</tool_call>" };

export interface Message {
  role: "system" | "user" | "assistant" | "tool";
  content: string;
  tool_calls?: { function: { name: string; arguments: unknown } }[];
}

export interface Tool {
  name: string;
  description?: string;
  parameters?: unknown;
}

export interface Chat {
  messages: Message[];
  tools?: Tool[];
  /** More variables for the template, such as `enable_thinking`. */
  variables?: Record<string, unknown>;
}

export interface ChatPrompt {
  tokens: number[];
  /** Texts that end the turn of a model with no token for that. */
  stop: string[];
  /** Whether the template has opened a `<think>` block for the model. */
  thinking: boolean;
}

/** A noncharacter. Inside a special token's spelling, it marks that spelling as the user's. */
const BREAK = "\uFDD0";
const SPEAKERS = { system: "System", user: "User", assistant: "Assistant", tool: "Tool" };

/** Turns conversations into tokens. Only the template's own text can yield a special token. */
export function chatEncoder(tokenizer: Tokenizer): (chat: Chat) => ChatPrompt {
  const { chatTemplate, bosId, eosId } = tokenizer;
  if (!chatTemplate) return (chat) => plainPrompt(tokenizer, chat);
  const spell = (id?: number) =>
    id === undefined ? "" : new TextDecoder().decode(tokenizer.tokenBytes(id));
  const specials = new Map<string, number>();
  for (let id = 0; id < tokenizer.vocabSize; id++) {
    if (tokenizer.isSpecial(id) && spell(id)) specials.set(spell(id), id);
  }
  const spellings = [...specials.keys()].sort((a, b) => b.length - a.length);
  const anySpecial = spellings.map(RegExp.escape).join("|") || "(?!)";
  const [starts, splitter] = [`(?=${anySpecial})[^]`, `(${anySpecial})`].map((source) =>
    new RegExp(source, "gu")
  );
  const beginnings = new Set(spellings.flatMap((s) => [...s].map((_, i) => s.slice(0, i + 1))));
  const maskText = (text: string) => {
    const masked = text.replace(starts, `$&${BREAK}`);
    // A template may trim two messages and join them, which could complete a spelling.
    const end = masked.trimEnd().length;
    for (let at = Math.max(0, end - (spellings[0]?.length ?? 0)); at < end; at++) {
      if (beginnings.has(masked.slice(at, end))) {
        return masked.slice(0, end) + BREAK + masked.slice(end);
      }
    }
    return masked;
  };
  const mask = (value: unknown): unknown => {
    if (typeof value === "string") return maskText(value);
    if (Array.isArray(value)) return value.map(mask);
    if (typeof value !== "object" || !value) return value;
    return Object.fromEntries(Object.entries(value).map(([k, v]) => [maskText(k), mask(v)]));
  };

  let template: Template | undefined;
  return (chat) => {
    const native = chatTemplate.includes(TOOL_CALL.open);
    const tools = native && chat.tools?.length
      ? chat.tools.map((tool) => ({ type: "function", function: tool }))
      : undefined;
    const messages = native ? chat.messages : toolsAsText(chat);
    let text: string;
    try {
      template ??= new Template(chatTemplate);
      text = template.render({
        ...mask({ ...chat.variables, messages, tools }) as object,
        add_generation_prompt: true,
        bos_token: spell(bosId),
        eos_token: spell(eosId),
      });
    } catch (error) {
      throw new InputError(`The model's chat template refused the messages: ${messageOf(error)}`);
    }
    const tokens = text.includes(BREAK)
      ? text.split(splitter).flatMap((piece, index) =>
        index % 2 ? [specials.get(piece)!] : tokenizer.encode(piece.replaceAll(BREAK, ""))
      )
      : tokenizer.encode(text, { parseSpecial: true });
    return { tokens, stop: [], thinking: text.trimEnd().endsWith("<think>") };
  };
}

/** A base model has no template, so it continues a transcript. */
function plainPrompt(tokenizer: Tokenizer, chat: Chat): ChatPrompt {
  const lines = toolsAsText(chat).map(({ role, content }) => `${SPEAKERS[role]}: ${content}\n`);
  const tokens = tokenizer.encode(`${lines.join("")}Assistant:`);
  return {
    tokens: tokenizer.addsBos ? [tokenizer.bosId!, ...tokens] : tokens,
    stop: Object.values(SPEAKERS).map((speaker) => `\n${speaker}:`),
    thinking: false,
  };
}

/** Spells out tools, calls and results for a template that does not know this form of them. */
function toolsAsText({ messages, tools }: Chat): Message[] {
  const plain = messages.map(({ role, content, tool_calls = [] }): Message => {
    if (role === "tool") {
      return { role: "user", content: `<tool_response>\n${content}\n</tool_response>` };
    }
    const calls = tool_calls.map((call) =>
      `${TOOL_CALL.open}\n${JSON.stringify(call.function)}\n${TOOL_CALL.close}`
    );
    return { role, content: [content, ...calls].filter(Boolean).join("\n") };
  });
  if (!tools?.length) return plain;
  const guide = `You can call these functions:\n${
    tools.map((tool) => JSON.stringify(tool)).join("\n")
  }\nTo call one, answer ${TOOL_CALL.open}{"name": ..., "arguments": {...}}${TOOL_CALL.close}`;
  return plain[0]?.role === "system"
    ? [{ role: "system", content: `${plain[0].content}\n\n${guide}` }, ...plain.slice(1)]
    : [{ role: "system", content: guide }, ...plain];
}
