import { type Chat, chatEncoder, type ChatPrompt } from "../chat/chat.ts";
import type { Tokenizer } from "../model/tokenizer.ts";

/** Turns a text or a chat into tokens. */
export function promptEncoder(tokenizer: Tokenizer): (prompt: string | Chat) => ChatPrompt {
  const { bosId, addsBos } = tokenizer;
  let encodeChat: ReturnType<typeof chatEncoder> | undefined;
  return (prompt) => {
    if (typeof prompt !== "string") return (encodeChat ??= chatEncoder(tokenizer))(prompt);
    // A raw prompt is its own template, so it may spell special tokens.
    const tokens = tokenizer.encode(prompt, { parseSpecial: true });
    const needsBos = bosId !== undefined && (addsBos || !tokens.length) && tokens[0] !== bosId;
    return { tokens: needsBos ? [bosId, ...tokens] : tokens, stop: [] };
  };
}
