/** Python's values, as a template sees them. A dict is a `Map`, and Jinja's undefined is ours. */
import { isJsonObject, isRawNumber, type RawNumber } from "../../base/exact_json.ts";

export type Value =
  | undefined
  | null
  | boolean
  | number
  | RawNumber
  | string
  | Value[]
  | Dict
  | Callable;
export type Dict = Map<Value, Value>;
export type Callable = (positional: Value[], named: Dict) => Value;

/** `text` is applied to every string and key. */
export function fromJson(json: unknown, text: (text: string) => string = String): Value {
  if (typeof json === "string") return text(json);
  if (Array.isArray(json)) return json.map((item) => fromJson(item, text));
  if (!isJsonObject(json)) return json as Value;
  const given = Object.entries(json).filter(([, value]) => value !== undefined);
  return new Map(given.map(([key, value]) => [text(key), fromJson(value, text)]));
}

export function isNumber(value: Value): value is number | RawNumber {
  return typeof value === "number" || isRawNumber(value);
}

export function numberOf(value: Value): number {
  if (isRawNumber(value)) return Number(value.rawJSON);
  if (typeof value === "number" || typeof value === "boolean") return Number(value);
  throw new TypeError(`it needs a number and finds ${brief(value)}`);
}

export function textOf(value: Value): string {
  if (typeof value === "string") return value;
  throw new TypeError(`it needs a string and finds ${brief(value)}`);
}

export function brief(value: Value): string {
  return value === undefined ? "an undefined value" : repr(value).slice(0, 60);
}

export function isTrue(value: Value): boolean {
  if (value instanceof Map) return value.size > 0;
  return Boolean(Array.isArray(value) ? value.length : isNumber(value) ? numberOf(value) : value);
}

/** Python refuses None, but templates that loop over `tools` must serve a plain chat too. */
export function itemsOf(value: Value): Value[] {
  if (value === undefined || value === null) return [];
  if (value instanceof Map) return [...value.keys()];
  if (typeof value === "string" || Array.isArray(value)) return [...value];
  throw new TypeError(`it needs a list and finds ${brief(value)}`);
}

export function equal(a: Value, b: Value): boolean {
  if (Array.isArray(a) && Array.isArray(b)) {
    return a.length === b.length && a.every((item, at) => equal(item, b[at]));
  }
  if (a instanceof Map && b instanceof Map) {
    return a.size === b.size && [...a].every(([key, item]) => equal(item, b.get(key)));
  }
  const isNumeric = (value: Value) => isNumber(value) || typeof value === "boolean";
  return isNumeric(a) && isNumeric(b) ? numberOf(a) === numberOf(b) : a === b;
}

export function compare(a: Value, b: Value): number {
  if (typeof a === "string" && typeof b === "string") return a < b ? -1 : Number(a > b);
  return numberOf(a) - numberOf(b);
}

export function contains(whole: Value, part: Value): boolean {
  if (typeof whole === "string") return whole.includes(textOf(part));
  return itemsOf(whole).some((item) => equal(item, part));
}

export function str(value: Value): string {
  return typeof value === "string" ? value : value === undefined ? "" : repr(value);
}

function repr(value: Value): string {
  if (typeof value === "string") {
    const quote = value.includes("'") && !value.includes('"') ? '"' : "'";
    const escaped = JSON.stringify(value).slice(1, -1).replaceAll('\\"', '"');
    return quote + escaped.replaceAll(quote, `\\${quote}`) + quote;
  }
  if (Array.isArray(value)) return `[${value.map(repr).join(", ")}]`;
  if (value instanceof Map) {
    return `{${[...value].map((entry) => entry.map(repr).join(": ")).join(", ")}}`;
  }
  if (typeof value === "boolean") return value ? "True" : "False";
  return isNumber(value) ? JSON.stringify(value) : "None";
}

/** As Transformers' `tojson`, which is `json.dumps`. */
export function toJson(
  root: Value,
  ensureAscii?: Value,
  indent?: Value,
  separators?: Value,
  sortKeys?: Value,
): string {
  const step = isNumber(indent) ? " ".repeat(numberOf(indent)) : indent ? str(indent) : undefined;
  const [comma = step === undefined ? ", " : ",", colon = ": "] = itemsOf(separators).map(str);
  const write = (value: Value, margin: string): string => {
    const inner = margin + step;
    const wrap = (open: string, items: string[], close: string) =>
      step === undefined || !items.length
        ? open + items.join(comma) + close
        : open + inner + items.join(comma + inner) + margin + close;
    if (Array.isArray(value)) return wrap("[", value.map((item) => write(item, inner)), "]");
    if (!(value instanceof Map)) return JSON.stringify(value) ?? "null";
    const keys = sortKeys ? itemsOf(value).sort(compare) : itemsOf(value);
    const member = (key: Value) => JSON.stringify(str(key)) + colon + write(value.get(key), inner);
    return wrap("{", keys.map(member), "}");
  };
  const escape = (unit: string) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  const json = write(root, "\n");
  return ensureAscii ? json.replace(/[\x7f-\uffff]/g, escape) : json;
}
