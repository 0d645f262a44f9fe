import { Buffer } from "node:buffer";
import type { Tokenizer } from "../model/tokenizer.ts";

const SPACE = Uint8Array.of(32);

/**
 * The tokens with which an answer may copy from a prompt: its own, and those of each of its words
 * with and without a space before it, and in each case. A cut head scores these too.
 */
export function copiedTokens(prompt: readonly number[], tokenizer: Tokenizer): Set<number> {
  const pieces = prompt.map((id) => tokenizer.isSpecial(id) ? SPACE : tokenizer.tokenBytes(id));
  const words = Buffer.concat(pieces).toString().match(/[\p{L}\p{M}]+/gu) ?? [];
  const forms = new Set(words.flatMap((word) => {
    const [first, ...rest] = word.toLowerCase();
    return [word, word.toLowerCase(), word.toUpperCase(), first.toUpperCase() + rest.join("")];
  }));
  const text = [...forms].map((form) => ` ${form}\n${form}`).join("");
  return new Set([...prompt, ...tokenizer.encode(text)]);
}
