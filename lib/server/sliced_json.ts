// Writes a large answer as JSON a little at a time, so that other requests are heard in between.
import { Pace } from "../base/pace.ts";

const ITEMS_AT_ONCE = 32;

const encoder = new TextEncoder();

/** As `JSON.stringify`, for plain data. An iterator counts as an array whose items are made late. */
export function slicedJson(value: object): ReadableStream<Uint8Array> {
  return ReadableStream.from(async function* () {
    const pace = new Pace();
    let text = "";
    for (const piece of piecesOf(value)) {
      text += piece;
      if (!pace.isDue) continue;
      yield encoder.encode(text);
      text = "";
      await pace.pause();
    }
    yield encoder.encode(text);
  }());
}

function* piecesOf(value: unknown): Generator<string> {
  if (typeof value !== "object" || !value) return yield JSON.stringify(value);
  const isList = Symbol.iterator in value;
  yield isList ? "[" : "{";
  if (Array.isArray(value)) {
    for (let at = 0; at < value.length; at += ITEMS_AT_ONCE) {
      yield (at ? "," : "") + JSON.stringify(value.slice(at, at + ITEMS_AT_ONCE)).slice(1, -1);
    }
  } else {
    const entries = isList
      ? Iterator.from(value as Iterable<unknown>).map((item) => ["", item] as const)
      : Object.entries(value).filter(([, item]) => item !== undefined);
    let comma = "";
    for (const [key, item] of entries) {
      yield isList ? comma : `${comma}${JSON.stringify(key)}:`;
      yield* piecesOf(item);
      comma = ",";
    }
  }
  yield isList ? "]" : "}";
}
