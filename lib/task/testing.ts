import { parseExactJson } from "../base/exact_json.ts";
import type { EncoderTokenizer } from "../model/encoder_tokenizer.ts";
import type { Example } from "../model/examples.ts";

/** Rows of a message and its answer. An answer that is no text is written as compact JSON. */
export function examplesOf(rows: readonly (readonly [string, unknown])[]): Example[] {
  return rows.map(([content, value], at) => {
    const answer = typeof value === "string" ? value : JSON.stringify(value);
    const expected = answer.startsWith("{") ? Object(parseExactJson(answer)) : [answer];
    return { line: at + 1, messages: [{ role: "user", content }], answer, expected, rest: {} };
  });
}

/** A token for each run of characters between spaces, so that many values end inside one. */
export const SPACE_TOKENIZER: Pick<EncoderTokenizer, "encode" | "ids"> = {
  encode(text) {
    const words = [...text.matchAll(/\S+/g)];
    const offsets = words.map((
      { 0: word, index },
    ): [number, number] => [index, index + word.length]);
    const ids = [0, ...words.map(([word]) => 1 + word.length), 1];
    return Promise.resolve({ ids, offsets: [[0, 0], ...offsets, [0, 0]] });
  },
  ids: async (text) => (await SPACE_TOKENIZER.encode(text)).ids,
};
