/** `uniqueItems` over free text and integers, which no grammar can say. It only marks such arrays. */
import { Buffer } from "node:buffer";

/** No digit can follow these. */
const FINAL_INTEGER = /^-?(0|\d{19})$/;

/** An array of strings and integers that is being written. */
export interface OpenSet {
  items: readonly unknown[];
  /** The bytes of the item that has begun. */
  current: string;
}

/**
 * The state after one more byte, given as a character: undefined once the array has closed, and
 * null if the byte would lead only to an item that the array already has.
 */
export function afterByte({ items, current }: OpenSet, byte: string): OpenSet | undefined | null {
  const longer = { items, current: current + byte };
  const valueOf = (bytes: string) => JSON.parse(Buffer.from(bytes, "latin1").toString());
  const ended = (bytes: string) =>
    items.includes(valueOf(bytes)) ? null : { items: [...items, valueOf(bytes)], current: "" };
  if (current.startsWith('"')) {
    return byte === '"' && !endsInEscape(current) ? ended(longer.current) : longer;
  }
  if (/[-\d"]/.test(byte)) return isDeadEnd(longer.current, items) ? null : longer;
  const set = current ? ended(current) : { items, current };
  return set && (byte === "," || byte === " " ? set : undefined);
}

/** Whether the array has this integer, and every one that begins with it. */
function isDeadEnd(digits: string, items: readonly unknown[]): boolean {
  return items.includes(Number(digits)) &&
    (FINAL_INTEGER.test(digits) || [..."0123456789"].every((d) => isDeadEnd(digits + d, items)));
}

function endsInEscape(text: string): boolean {
  let start = text.length;
  while (text[start - 1] === "\\") start--;
  return (text.length - start) % 2 === 1;
}
