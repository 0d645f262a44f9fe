/** Finds the order of keys in which a grammar takes a value. */
import { Buffer } from "node:buffer";
import { isJsonObject } from "../../base/exact_json.ts";
import { after, type Matcher } from "./matcher.ts";
import type { Grammar } from "./source.ts";

const MAX_RETRIES = 50;

type Written = { text: string; at?: Matcher };

/** The value as JSON with no spaces, if it finds such an order. It only tries bytes. */
export function spell({ start, work }: Grammar, value: unknown): string | undefined {
  let retries = MAX_RETRIES;
  const add = ({ text, at }: Written, more: string): Written => ({
    text: text + more,
    at: work.run(() => after(at, Buffer.from(more).toString("latin1"))),
  });
  const write = (from: Written, value: unknown): Written => {
    if (!from.at) return from;
    if (Array.isArray(value)) {
      const item = (at: Written, each: unknown, index: number) =>
        write(add(at, index ? "," : ""), each);
      return add(value.reduce(item, add(from, "[")), "]");
    }
    if (!isJsonObject(value)) return add(from, JSON.stringify(value));
    return members(add(from, "{"), "", value, Object.keys(value));
  };
  const members = (
    from: Written,
    comma: string,
    object: Record<string, unknown>,
    left: string[],
  ): Written => {
    if (!left.length || !from.at) return add(from, "}");
    const named = (at: Written, comma: string, key: string) =>
      add(at, `${comma}${JSON.stringify(key)}:`);
    const rest = (key: string, at: Written) =>
      members(at, ",", object, left.filter((other) => other !== key));
    // The key that is declared first leaves all of the others open. Under a union, several may.
    const open = left.filter((key) => named(from, comma, key).at);
    let failed: Written | undefined;
    for (const isStrict of [true, false]) {
      for (const key of open) {
        if (failed && retries-- <= 0) return failed;
        const written = write(named(from, comma, key), object[key]);
        const isLost = (other: string) => other !== key && !named(written, ",", other).at;
        if (written.at && open.some(isLost) === isStrict) continue;
        const whole = written.at ? rest(key, written) : written;
        if (whole.at) return whole;
        failed ??= whole;
      }
    }
    return failed ?? named(from, comma, left[0]);
  };
  const { text, at } = write({ text: "", at: start }, value);
  return at && text;
}
