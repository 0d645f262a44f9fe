// An encoder's tokenizer, on Hugging Face's own library. The ports of it, in JavaScript and in
// llama.cpp, normalize some scripts otherwise.
import type * as library from "tokenizers";
import { InputError, messageOf } from "../base/errors.ts";
import { onDemand } from "../base/packages.ts";

const { Tokenizer }: typeof library = await import(onDemand("tokenizers"));

export interface EncodedText {
  ids: number[];
  /** For `text.slice`, so in UTF-16 units. The special tokens around a text have [0, 0]. */
  offsets: [start: number, end: number][];
}

/** The tokens of a pair of texts: special ones by their ids, and where each text goes. */
export type PairFrame = { token: number | "first" | "second"; type: number }[];

/** Never cuts or pads. A text that spells a special token gets that token, as in Transformers. */
export interface EncoderTokenizer {
  /** With the special tokens around the text. */
  encode(text: string): Promise<EncodedText>;
  /** Quicker, where no offsets are needed. `framed` adds the special tokens around the text. */
  ids(text: string, framed?: boolean): Promise<number[]>;
  pairFrame(): Promise<PairFrame>;
}

/** @param json The contents of a tokenizer.json. */
export function encoderTokenizer(json: object, model: string): EncoderTokenizer {
  let tokenizer: library.Tokenizer;
  try {
    tokenizer = Tokenizer.fromString(JSON.stringify({ ...json, truncation: null, padding: null }));
  } catch (error) {
    throw new InputError(`Cannot use the tokenizer of ${model}: ${messageOf(error)}`);
  }
  const encode = (text: string, addSpecialTokens: boolean) =>
    tokenizer.encode(text, null, { addSpecialTokens });
  return {
    async encode(text) {
      const encoding = await encode(text, true);
      // The library counts code points.
      const units = [0];
      for (const character of text) units.push(units.at(-1)! + character.length);
      return {
        ids: encoding.getIds(),
        offsets: encoding.getOffsets().map(([start, end]) => [units[start], units[end]]),
      };
    },
    ids: async (text, framed = false) => (await encode(text, framed)).getIds(),
    async pairFrame() {
      const encoding = await tokenizer.encode("a", "a", { addSpecialTokens: true });
      const [texts, types] = [encoding.getSequenceIds(), encoding.getTypeIds()];
      return encoding.getIds().flatMap((id, at) => {
        const text = (["first", "second"] as const)[texts[at] ?? -1];
        return text && texts[at] === texts[at - 1] ? [] : { token: text ?? id, type: types[at] };
      });
    },
  };
}
