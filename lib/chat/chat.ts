import { InputError, messageOf } from "../base/errors.ts";
import { type CallFormatName, THINK } from "./call_formats.ts";
import { ChatTemplate } from "./chat_template.ts";
import { type Message, type Tool, withCallsAsText } from "./conversation.ts";

/** What a chat needs of a model's tokenizer. */
interface Tokenizer {
  chatTemplate?: string;
  vocabSize: number;
  bosId?: number;
  eosId?: number;
  addsBos: boolean;
  encode(text: string, options?: { parseSpecial?: boolean }): number[];
  tokenBytes(id: number): Uint8Array;
  isSpecial(id: number): boolean;
}

export interface Chat {
  messages: Message[];
  tools?: Tool[];
  /** More variables for the template, such as `enable_thinking`. */
  variables?: Record<string, unknown>;
  /** Closes a think block that the template opens. */
  skipThinking?: boolean;
}

export interface ChatPrompt {
  tokens: number[];
  /** Texts that end the turn of a model with no token for that. */
  stop: string[];
  /** The template has opened a think block for the model, or knows them and leaves it to the model. */
  thinking?: "open" | "optional";
  /** Hermes's, unless the template has its own. */
  callFormat?: CallFormatName;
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
    const entries = Object.entries(value).filter(([, each]) => each !== undefined);
    return Object.fromEntries(entries.map(([key, each]) => [maskText(key), mask(each)]));
  };

  let template: ChatTemplate | undefined;
  return ({ messages, tools, variables, skipThinking }) => {
    let text: string, callFormat: CallFormatName | undefined;
    try {
      template ??= new ChatTemplate(chatTemplate, {
        bos_token: spell(bosId),
        eos_token: spell(eosId),
      });
      const prepare = (own: object) => mask({ ...variables, ...own }) as object;
      ({ text, callFormat } = template.render(messages, tools, prepare));
    } catch (error) {
      throw new InputError(`The model's chat template refused the messages: ${messageOf(error)}`);
    }
    const endsWith = (tag: string) => text.trimEnd().endsWith(tag);
    if (skipThinking && endsWith(THINK.open)) text += `\n${THINK.close}\n\n`;
    const mayThink = chatTemplate.includes(THINK.close) && !endsWith(THINK.close) && !skipThinking;
    const thinking = endsWith(THINK.open) ? "open" : mayThink ? "optional" : undefined;
    const tokens = text.includes(BREAK)
      ? text.split(splitter).flatMap((piece, index) =>
        index % 2 ? [specials.get(piece)!] : tokenizer.encode(piece.replaceAll(BREAK, ""))
      )
      : tokenizer.encode(text, { parseSpecial: true });
    return { tokens, stop: [], thinking, callFormat };
  };
}

/** A base model has no template, so it continues a transcript. */
function plainPrompt(tokenizer: Tokenizer, chat: Chat): ChatPrompt {
  const lines = withCallsAsText(chat.messages, chat.tools).map(({ role, content }) =>
    `${SPEAKERS[role]}: ${content}\n`
  );
  const tokens = tokenizer.encode(`${lines.join("")}Assistant:`);
  return {
    tokens: tokenizer.addsBos ? [tokenizer.bosId!, ...tokens] : tokens,
    stop: Object.values(SPEAKERS).map((speaker) => `\n${speaker}:`),
  };
}
