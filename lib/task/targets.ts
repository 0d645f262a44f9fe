// What each of an encoder's fields should choose, for an answer to come out.
import { isJsonObject } from "../base/exact_json.ts";
import { occurrences, placeAll, type Range } from "./copying.ts";
import type { Field } from "./task.ts";

/** As in `Field.values`. */
export const [ABSENT, OPEN] = ["", "{}"];
const BLANKS = [ABSENT, "null", '""', "[]"];

/** Of a label or a span, any one of these is right. Of a list, all of them together are. */
export interface Target {
  /** Places in the field's `values`. */
  values: number[];
  spans: { range: Range; frame: number }[];
}

export function isBlank(json: string): boolean {
  return BLANKS.includes(json);
}

/** A field's value as JSON text. Nothing, if the object that would hold it is not there. */
export function jsonAt(answer: unknown, path: readonly string[]): string | undefined {
  for (const key of path) {
    if (!isJsonObject(answer)) return undefined;
    answer = Object.hasOwn(answer, key) ? answer[key] : undefined;
  }
  return isJsonObject(answer) ? OPEN : JSON.stringify(answer) ?? ABSENT;
}

/** Equal for labels that differ only in case and in the spaces around them. */
export function labelKey(json: string): string {
  return json.replace(/^"\s+|\s+"$/g, '"').toLowerCase();
}

/** The JSON text of each item of a list. Nothing, if the value is no list. */
export function itemsOf(
  json: string,
  { separator, empty }: Pick<Field, "separator" | "empty">,
): string[] | undefined {
  if (isBlank(json) || json === empty) return [];
  const value = JSON.parse(json);
  const items = separator && typeof value === "string"
    ? value.split(separator.trim() || separator).map((item) => item.trim()).filter(Boolean)
    : value;
  return Array.isArray(items) ? items.map((item) => JSON.stringify(item)) : undefined;
}

/** Gives the target for a value and its message, or nothing if the field cannot give that value. */
export function targetFinder(field: Field): (json: string, text: string) => Target | undefined {
  const { kind, values, frames = [], spelling } = field;
  const places = new Map([
    ...values.map((json, at) => [labelKey(json), at] as const),
    ...values.map((json, at) => [json, at] as const),
  ]);
  const placeOf = (json: string) => places.get(json) ?? places.get(labelKey(json));
  const copied = (json: string) => {
    const isScalar = spelling === "number" ? /^[-\d.e+]+$/i : /^"([^"\\]|\\.)*"$/;
    return isScalar.test(json) ? JSON.parse(json) : undefined;
  };
  return (json, text) => {
    if (kind === "label" || kind === "span") {
      const place = placeOf(json);
      const ranges = kind === "span" ? occurrences(text, copied(json)) : [];
      if (place === undefined && !ranges.length) return undefined;
      const spans = ranges.map((range) => ({ range, frame: 0 }));
      return { values: place === undefined ? [] : [place], spans };
    }
    const items = itemsOf(json, field);
    if (!items) return undefined;
    if (kind === "labels") {
      const chosen = [...new Set(items.flatMap((item) => placeOf(item) ?? []))];
      return chosen.length === items.length ? { values: chosen, spans: [] } : undefined;
    }
    const parts = items.map((item) => {
      const inner = frames.map(([before, after]) =>
        item.startsWith(before) && item.endsWith(after)
          ? copied(item.slice(before.length, item.length - after.length))
          : undefined
      );
      const frame = inner.findIndex((value) => value !== undefined);
      return { frame, value: inner[frame] };
    });
    const ranges = placeAll(text, parts.map(({ value }) => value));
    return ranges &&
      { values: [], spans: ranges.map((range, at) => ({ range, frame: parts[at].frame })) };
  };
}
