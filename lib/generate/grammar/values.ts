/** JSON values, with exact numbers: each is a count of units of 10^-SCALE. */
import { isRawNumber, normalNumber } from "../../base/exact_json.ts";

export type Value = null | boolean | bigint | string | Value[] | Map<string, Value>;
export const KINDS = ["null", "boolean", "number", "string", "array", "object"] as const;
export type Kind = typeof KINDS[number];

/** Digits on either side of the point. That is room for every double. */
export const SCALE = 450;
const POWERS = Array.from({ length: 2 * SCALE + 2 }, (_, exponent) => 10n ** BigInt(exponent));

export const tenTo = (exponent: number): bigint => POWERS[SCALE + exponent];
export const ONE = tenTo(0);

export function kindOf(value: Value): Kind {
  if (typeof value !== "object") return typeof value === "bigint" ? "number" : typeof value as Kind;
  return value === null ? "null" : Array.isArray(value) ? "array" : "object";
}

/** Undefined if it has too many digits. */
export function parseDecimal(text: string): bigint | undefined {
  const [digits, exponent] = normalNumber(text).split("e");
  const fits = +exponent >= -SCALE && +exponent + digits.length < SCALE;
  return fits ? BigInt(digits) * tenTo(+exponent) : undefined;
}

/** With no exponent. */
export function decimalText(value: bigint): string {
  if (value < 0n) return `-${decimalText(-value)}`;
  const fraction = value % ONE;
  if (!fraction) return `${value / ONE}`;
  const digits = `${fraction}`.padStart(SCALE, "0");
  let end = SCALE;
  while (digits[end - 1] === "0") end--;
  return `${value / ONE}.${digits.slice(0, end)}`;
}

/** From what `parseExactJson` gives. `tooLong` stands in for a number that has too many digits. */
export function toValue(json: unknown, tooLong: () => Value): Value {
  if (typeof json === "number" || isRawNumber(json)) {
    return parseDecimal(JSON.stringify(json)) ?? tooLong();
  }
  if (typeof json !== "object" || !json) return json as Value;
  if (Array.isArray(json)) return json.map((item) => toValue(item, tooLong));
  return new Map(Object.entries(json).map(([key, each]) => [key, toValue(each, tooLong)]));
}

/** Equal for equal values. If `isOrdered`, the order of an object's keys counts too. */
export function keyOf(value: Value, isOrdered = false): string {
  if (typeof value === "bigint") return decimalText(value);
  if (typeof value !== "object" || !value) return JSON.stringify(value);
  if (Array.isArray(value)) return `[${value.map((item) => keyOf(item, isOrdered))}]`;
  const members = [...value].map(([key, each]) => `${keyOf(key)}:${keyOf(each, isOrdered)}`);
  return `{${isOrdered ? members : members.sort()}}`;
}
