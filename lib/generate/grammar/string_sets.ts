/** `uniqueItems` over free text, which no grammar can say. The grammar only marks such arrays. */
import { Buffer } from "node:buffer";

/** An array of strings that is being written. */
export interface OpenSet {
  items: readonly string[];
  /** The bytes of the string that has begun, from its quote on. */
  current: string;
}

/**
 * The state after one more byte, given as a character: undefined once the array has closed, and
 * null if the byte would end a string that the array already has.
 */
export function afterByte({ items, current }: OpenSet, byte: string): OpenSet | undefined | null {
  if (!current) {
    if (byte === '"') return { items, current: byte };
    return byte === "," || byte === " " ? { items, current } : undefined;
  }
  if (byte !== '"' || endsInEscape(current)) return { items, current: current + byte };
  const item = JSON.parse(Buffer.from(current + byte, "latin1").toString());
  return items.includes(item) ? null : { items: [...items, item], current: "" };
}

function endsInEscape(text: string): boolean {
  let start = text.length;
  while (text[start - 1] === "\\") start--;
  return (text.length - start) % 2 === 1;
}
