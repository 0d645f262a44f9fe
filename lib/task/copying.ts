// Finds a value in the message that it was copied from, and writes a part of a message as a value.
import type { Field } from "./task.ts";

/** For `text.slice`. */
export type Range = [start: number, end: number];

/** Scripts in which a value may start or end at any character. */
export const UNSPACED = String
  .raw`[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Hangul}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}]`;
const JOINED = new RegExp(String.raw`^(\p{N}{2}|((?!${UNSPACED})[\p{L}\p{M}]){2})$`, "u");
const NUMBER = /\d{1,3}(,\d{3})+(?!\d)(\.\d+)?|\d+(\.\d+)?/g;
const WHOLE_NUMBER = new RegExp(`^-?(${NUMBER.source})$`);

/** The JSON text of a part of the message. Nothing, if a number is due and it is none. */
export function spell(part: string, spelling: Field["spelling"]): string | undefined {
  if (spelling === "number") {
    if (!WHOLE_NUMBER.test(part)) return undefined;
    return part.replaceAll(",", "").replace(/^(-?)0+(?=\d)/, "$1");
  }
  if (spelling === "upper") part = part.toUpperCase();
  else if (spelling) part = part.toLowerCase();
  if (spelling === "title") part = part.replace(/(?<![\p{L}\p{M}\p{N}'’])\p{L}/gu, upper);
  return JSON.stringify(part);
}

function upper(text: string): string {
  return text.toUpperCase();
}

/** Whether this place is inside a word or a number. */
export function isMidWord(text: string, at: number): boolean {
  return at > 0 && JOINED.test(text.slice(at - 1, at + 1));
}

/** Where a string or a number stands. Whole words go before parts, and then the very spelling. */
export function occurrences(text: string, value: unknown): Range[] {
  if (typeof value === "number") {
    return [...text.matchAll(NUMBER)].flatMap(({ 0: digits, index }): Range[] => {
      const start = index - Number(value < 0 && text[index - 1] === "-");
      const end = index + digits.length;
      return Number(spell(text.slice(start, end), "number")) === value ? [[start, end]] : [];
    });
  }
  const sought = typeof value === "string" && value.trim();
  if (!sought) return [];
  const [within, folded] = [fold(text), fold(sought)];
  const found: Range[] = [];
  for (let at = -1; (at = within.indexOf(folded, at + 1)) >= 0;) {
    found.push([at, at + folded.length]);
  }
  const words = found.filter((range) => !range.some((at) => isMidWord(text, at)));
  const best = words.length ? words : found;
  const exact = best.filter(([start]) => text.startsWith(sought, start));
  return exact.length ? exact : best;
}

/** Lower case, with every character in its place. */
function fold(text: string): string {
  return text.replaceAll("İ", "I").toLowerCase().replaceAll("ς", "σ");
}

/** A place for each value, no two of which overlap, in the values' order where that can be. */
export function placeAll(text: string, values: readonly unknown[]): Range[] | undefined {
  const placed: Range[] = [];
  for (const value of values) {
    const free = occurrences(text, value)
      .filter(([start, end]) => placed.every((taken) => end <= taken[0] || start >= taken[1]));
    if (!free.length) return undefined;
    placed.push(free.find(([start]) => start >= (placed.at(-1)?.[1] ?? 0)) ?? free[0]);
  }
  return placed;
}
