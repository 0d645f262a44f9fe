// Judges a model's answer: JSON field by field, and labels as labels.
import { isDeepStrictEqual } from "node:util";
import { type Example, type Expected, jsonOrNothing } from "../model/examples.ts";

/** An answer that is only a piece of the prompt, and this much longer than it need be, is an echo. */
const ECHO_WORDS = 8;
/** With more distinct answers than this, they are no labels. */
const MAX_LABELS = 200;

export type Question = Example & { expected: Expected; answer: string };

export interface Grade {
  right: boolean;
  /** For a JSON answer, which is right only if all of them are. */
  fields?: Record<string, boolean>;
}

/** Gives the judge of answers to these questions, whose right answers show what the labels are. */
export function grader(all: readonly Question[]): (question: Question, output: string) => Grade {
  const lists = all.flatMap(({ expected }) => Array.isArray(expected) ? [expected.map(plain)] : []);
  const distinct = [...new Set(lists.flat())];
  const words = distinct.length > MAX_LABELS ? [] : distinct.filter((text) => /\p{L}/u.test(text));
  const repeated = new Set(lists.map(String)).size <= lists.length / 2;
  return ({ expected, messages }, output) => {
    if (!Array.isArray(expected)) return gradeFields(expected, output);
    const own = expected.map(plain);
    const prompt = plain(messages.map(({ content }) => content).join(" "));
    const offered = mentions(prompt, own).length ? mentions(prompt, words) : [];
    // To name the right label among others is not to choose it.
    const named = mentions(plain(output), [...own, ...repeated ? words : offered]);
    const spareWords = plain(output).split(" ").length - (named[0] ?? "").split(" ").length;
    const echoes = spareWords >= ECHO_WORDS && prompt.includes(plain(output));
    return { right: !echoes && named.length > 0 && named.every((text) => own.includes(text)) };
  };
}

function plain(text: string): string {
  return text.normalize("NFKC").toLowerCase().replace(/\s+/g, " ").trim();
}

/** The phrases that stand in a text as whole words. A longer one hides those inside it. */
function mentions(text: string, phrases: readonly string[]): string[] {
  if (!phrases.length) return [];
  const any = phrases.toSorted((a, b) => b.length - a.length).map(RegExp.escape).join("|");
  // Scripts without case mostly have no spaces either, so only these can continue a word.
  const letter = String.raw`[\p{Cased}\p{N}]`;
  return text.match(new RegExp(`(?<!${letter})(?:${any})(?!${letter})`, "gu")) ?? [];
}

function gradeFields(expected: Record<string, unknown>, output: string): Grade {
  const given = comparable(firstObject(output) ?? {}) as Record<string, unknown>;
  const fields = Object.fromEntries(
    Object.entries(expected).map(([key, value]) => [
      key,
      Object.hasOwn(given, fieldName(key)) &&
      isDeepStrictEqual(given[fieldName(key)], comparable(value)),
    ]),
  );
  return { right: Object.values(fields).every(Boolean), fields };
}

/** A column headed `Order ID` is the key `order_id`. */
function fieldName(key: string): string {
  return plain(key).replace(/[ _-]/g, "");
}

/** Words or a code fence may stand around it. */
export function firstObject(text: string): object | undefined {
  const start = text.search(/\{\s*"/);
  for (let end = start; start >= 0 && (end = text.indexOf("}", end + 1)) >= 0;) {
    const value = jsonOrNothing(text.slice(start, end + 1));
    if (value) return value;
  }
}

/** A spreadsheet has only text, so `4`, `4.0` and `"4"` are one value, and so are null and `""`. */
function comparable(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(comparable);
  if (typeof value === "object" && value) {
    return Object.fromEntries(Object.entries(value).map(([k, v]) => [fieldName(k), comparable(v)]));
  }
  const text = plain(String(value ?? "")) || "null";
  return /^-?\d+\.\d+$/.test(text) ? text.replace(/\.?0*$/, "") : text;
}
