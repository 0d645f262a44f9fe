/**
 * JSON as it was written. `JSON.parse` rounds long numbers and moves keys such as "2025" to the
 * front. The values made here keep both, and `JSON.stringify` gives them back. They do not survive
 * `structuredClone` or `postMessage`, so they cross threads and processes as JSON text.
 */

/** A number that is kept as its text. */
export interface RawNumber {
  readonly rawJSON: string;
}

// TypeScript's library does not declare these two yet.
const { rawJSON, isRawJSON } = JSON as unknown as {
  rawJSON(text: string): RawNumber;
  isRawJSON(value: unknown): value is RawNumber;
};

export const isRawNumber: (value: unknown) => value is RawNumber = isRawJSON;

/** Whether `value` is a JSON object. `typeof` alone would say so of a `RawNumber` too. */
export function isJsonObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value) && !isRawJSON(value);
}

/** One spelling for each value of a JSON number: "1.10" and "11E-1" both give "11e-1". */
export function normalNumber(text: string): string {
  const [, sign, whole, fraction = "", exponent = "0"] = /^(-?)(\d+)(?:\.(\d+))?(?:e(.+))?$/i
    .exec(text)!;
  const digits = (whole + fraction).replace(/^0+/, "");
  let end = digits.length;
  while (digits[end - 1] === "0") end--;
  if (end === 0) return "0e0";
  const shift = digits.length - end - fraction.length;
  return `${sign}${digits.slice(0, end)}e${Number(exponent) + shift}`;
}

/** Like `Object.fromEntries`, but the keys stay in the order given. Spreading it loses that. */
export function orderedObject<T>(entries: Iterable<readonly [string, T]>): Record<string, T> {
  const given = new Map(entries);
  const object = Object.fromEntries(given);
  const order = [...given.keys()];
  if (Object.keys(object).every((key, i) => key === order[i])) return object;
  return new Proxy(object, {
    ownKeys: (target) => [
      ...new Set([
        ...order.filter((key) => Object.hasOwn(target, key)),
        ...Reflect.ownKeys(target),
      ]),
    ],
  });
}

export interface ExactJsonOptions {
  /** Also keep a number whose value a double holds but would spell otherwise: 1.10, 1.0, 1e3. */
  keepSpelling?: boolean;
}

function parseNumber(text: string, { keepSpelling }: ExactJsonOptions): number | RawNumber {
  const value = Number(text);
  if (String(value) === text) return value;
  const same = Number.isFinite(value) && normalNumber(String(value)) === normalNumber(text);
  return same && !keepSpelling ? value : rawJSON(text);
}

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[[\]{}]|[^\s,:[\]{}]+/g;

/**
 * Like `JSON.parse`, with the same errors. A number that a double would change becomes a
 * `RawNumber`, and objects keep the written order of their keys.
 */
export function parseExactJson(text: string, options: ExactJsonOptions = {}): unknown {
  JSON.parse(text);
  // The members of each open array or object. An object's keys and values alternate.
  const open: unknown[][] = [[]];
  for (const [token] of text.matchAll(TOKEN)) {
    if (token === "[" || token === "{") {
      open.push([]);
      continue;
    }
    let value: unknown;
    if (token === "]") value = open.pop();
    else if (token === "}") {
      const members = open.pop()!;
      value = orderedObject(
        Array.from(
          { length: members.length / 2 },
          (_, i) => [members[2 * i] as string, members[2 * i + 1]],
        ),
      );
    } else value = /^[-\d]/.test(token) ? parseNumber(token, options) : JSON.parse(token);
    open.at(-1)!.push(value);
  }
  return open[0][0];
}
