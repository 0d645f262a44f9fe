/** For tests and benchmarks: finds the order of keys in which a grammar takes a value. */
import { Buffer } from "node:buffer";
import { isJsonObject } from "../../base/exact_json.ts";
import { after, type Matcher } from "./matcher.ts";
import type { Grammar } from "./source.ts";

type Written = { text: string; at?: Matcher };

/** The value as JSON with no spaces, as far as the grammar takes it. It only tries bytes. */
export function spell({ start, work }: Grammar, value: unknown): string {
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
    let [at, left, comma] = [add(from, "{"), Object.keys(value), ""];
    const named = (at: Written, comma: string, key: string) =>
      add(at, `${comma}${JSON.stringify(key)}:`);
    while (left.length) {
      // The key that is declared first leaves all of the others open.
      const open = left.filter((key) => named(at, comma, key).at);
      let best = { key: "", written: named(at, comma, left[0]), lost: Infinity };
      for (const key of open) {
        const written = write(named(at, comma, key), value[key]);
        const isLost = (other: string) => other !== key && !named(written, ",", other).at;
        const lost = written.at ? open.filter(isLost).length : open.length;
        if (lost < best.lost) best = { key, written, lost };
        if (!lost) break;
      }
      if (!best.written.at) return best.written;
      [at, left, comma] = [best.written, left.filter((key) => key !== best.key), ","];
    }
    return add(at, "}");
  };
  return write({ text: "", at: start }, value).text;
}
