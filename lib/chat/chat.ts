/** From a conversation to the tokens of its prompt. */
import { InputError, messageOf } from "../base/errors.ts";
import { CALL_FORMATS } from "./call_formats.ts";
import { ChatTemplate } from "./chat_template.ts";
import { type Chat, type Message, thinkingLimit } from "./conversation.ts";
import type { ReplyForm } from "./reply_parts.ts";
import { forTemplates, withCallsAsText, withSchemaTold } from "./reshape.ts";
import { THINK } from "./thinking_formats.ts";
import { templateVariables } from "./variables.ts";

export type { Chat };

/** What a chat needs of a model's tokenizer. */
interface Tokenizer {
  chatTemplate?: string;
  /** What every chat starts with. A first system message gives way to the chat's own. */
  leadingMessages?: Message[];
  vocabSize: number;
  bosId?: number;
  eosId?: number;
  addsBos: boolean;
  encode(text: string, options?: { parseSpecial?: boolean }): number[];
  tokenBytes(id: number): Uint8Array;
  isSpecial(id: number): boolean;
}

export interface ChatPrompt {
  tokens: number[];
  /** Texts that end the turn of a model with no token for that. */
  stop: string[];
  /** Absent where the prompt is no chat. */
  form?: ReplyForm;
}

/** A noncharacter. Inside a special token's spelling, it marks that spelling as the user's. */
const BREAK = "\uFDD0";
const SPEAKERS = { system: "System", user: "User", assistant: "Assistant", tool: "Tool" };

const templates = new WeakMap<Tokenizer, ChatTemplate | Error>();

/** Turns conversations into tokens. Only the template's own text can yield a special token. */
export function chatEncoder(tokenizer: Tokenizer): (chat: Chat) => ChatPrompt {
  const { chatTemplate, leadingMessages = [] } = tokenizer;
  const encode = chatTemplate ? templateEncoder(tokenizer) : transcriptEncoder(tokenizer);
  return (chat) => {
    if (chat.continues && chat.messages.at(-1)?.role !== "assistant") {
      throw new InputError("Only a last message of the assistant can be continued");
    }
    const isReplaced = [leadingMessages, chat.messages].every(([first]) =>
      first?.role === "system"
    );
    const messages = [...leadingMessages.slice(Number(isReplaced)), ...chat.messages];
    return encode({
      ...chat,
      messages: withSchemaTold(messages.map(forTemplates), chat.schema),
      tools: chat.toolChoice === "none" ? [] : chat.tools,
      variables: templateVariables(chat, chatTemplate),
    });
  };
}

/** A special token adds no text to a reply, unless it marks the model's thinking or calls. */
export function isSilent(tokenizer: Tokenizer, id: number): boolean {
  if (!tokenizer.isSpecial(id)) return false;
  const { thinkingFormat = THINK, callFormat = "hermes" } = formatsOf(tokenizer);
  const spelling = spell(tokenizer, id);
  return ![thinkingFormat, CALL_FORMATS[callFormat]].flatMap(Object.values).flat()
    .some((markup) => typeof markup === "string" && markup.includes(spelling));
}

/** The formats that the model's template knows. */
export function formatsOf(tokenizer: Tokenizer): Omit<ReplyForm, "thinking"> {
  const template = tokenizer.chatTemplate && templateOf(tokenizer);
  return template instanceof ChatTemplate ? template : {};
}

const decoder = new TextDecoder();

function spell(tokenizer: Tokenizer, id?: number): string {
  return id === undefined ? "" : decoder.decode(tokenizer.tokenBytes(id));
}

function templateOf(tokenizer: Tokenizer): ChatTemplate | Error {
  if (!templates.has(tokenizer)) {
    const [bos_token, eos_token] = [tokenizer.bosId, tokenizer.eosId].map((id) =>
      spell(tokenizer, id)
    );
    try {
      templates.set(tokenizer, new ChatTemplate(tokenizer.chatTemplate!, { bos_token, eos_token }));
    } catch (error) {
      const message = `The model's chat template cannot be read: ${messageOf(error)}`;
      templates.set(tokenizer, new InputError(message));
    }
  }
  return templates.get(tokenizer)!;
}

function templateEncoder(tokenizer: Tokenizer): (chat: Chat) => ChatPrompt {
  const { mask, encode } = specialTokenMask(tokenizer);
  return (chat) => {
    const template = templateOf(tokenizer);
    if (template instanceof Error) throw template;
    let text: string;
    try {
      text = template.render(chat, mask);
    } catch (error) {
      const what = chat.tools?.length ? "messages or tools" : "messages";
      throw new InputError(`The model's chat template refused the ${what}: ${messageOf(error)}`);
    }
    const { thinkingFormat, callFormat } = template;
    const { open, close, answerOpen } = thinkingFormat ?? THINK;
    const said = chat.continues ? chat.messages.at(-1)!.content.trim() : "";
    const endsWith = (tag: string) => text.trimEnd().endsWith(tag.trim());
    const isOpen = said ? said.startsWith(open.trim()) && !said.includes(close) : endsWith(open);
    const mayThink = thinkingLimit(chat) !== 0;
    // Where the answer has a marker of its own, `close` may be just the start of a turn.
    const isOptional = thinkingFormat && !said && (answerOpen || !endsWith(close));
    if (isOpen && !mayThink) text += `\n${close}\n\n`;
    const thinking = !mayThink ? undefined : isOpen ? "open" : isOptional ? "optional" : undefined;
    return { tokens: encode(text), stop: [], form: { thinking, thinkingFormat, callFormat } };
  };
}

/** `encode` reads a special token's spelling as text wherever `mask` has seen it. */
function specialTokenMask(tokenizer: Tokenizer) {
  const specials = new Map<string, number>();
  for (let id = 0; id < tokenizer.vocabSize; id++) {
    if (tokenizer.isSpecial(id) && spell(tokenizer, id)) specials.set(spell(tokenizer, id), id);
  }
  const spellings = [...specials.keys()].sort((a, b) => b.length - a.length);
  const anySpecial = spellings.map(RegExp.escape).join("|") || "(?!)";
  const [starts, splitter] = [`(?=${anySpecial})[^]`, `(${anySpecial})`].map((source) =>
    new RegExp(source, "gu")
  );
  const beginnings = new Set(spellings.flatMap((s) => [...s].map((_, i) => s.slice(0, i + 1))));
  const mask = (text: string) => {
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
  const encode = (text: string) =>
    text.includes(BREAK)
      ? text.split(splitter).flatMap((piece, index) =>
        index % 2 ? [specials.get(piece)!] : tokenizer.encode(piece.replaceAll(BREAK, ""))
      )
      : tokenizer.encode(text, { parseSpecial: true });
  return { mask, encode };
}

/** A base model has no template, so it continues a transcript. */
function transcriptEncoder(tokenizer: Tokenizer): (chat: Chat) => ChatPrompt {
  return ({ messages, tools, continues }) => {
    const lines = withCallsAsText(messages, tools).map(({ role, content }) =>
      `${SPEAKERS[role]}: ${content}`
    );
    const tokens = tokenizer.encode([...lines, ...continues ? [] : ["Assistant:"]].join("\n"));
    return {
      tokens: tokenizer.addsBos ? [tokenizer.bosId!, ...tokens] : tokens,
      stop: Object.values(SPEAKERS).map((speaker) => `\n${speaker}:`),
      form: {},
    };
  };
}
