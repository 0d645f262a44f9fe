// A message as an encoder reads it: whole, in windows, and in the pieces that a span is made of.
import type { EncoderTokenizer } from "../model/encoder_tokenizer.ts";
import { isMidWord, UNSPACED } from "./copying.ts";
import type { Task } from "./task.ts";

export const MAX_MESSAGE_TOKENS = 8192;
/** A longer text cannot be meant to fit, and tokenizing it would hold up the others. */
const MAX_CHARACTERS = 32 * MAX_MESSAGE_TOKENS;
const MAX_WINDOW_TOKENS = 512;
const PIECE = new RegExp(
  String.raw`${UNSPACED}\p{M}*|\p{N}+|((?!${UNSPACED})[\p{L}\p{M}])+|\S`,
  "gu",
);

/** A token, or a part of one that a value may start or end with, as "5" and "kg" of "5kg". */
export interface Piece {
  /** Counted over all windows. */
  token: number;
  start: number;
  end: number;
  /** Whether it is the first, and the last, of its token. */
  isFirst: boolean;
  isLast: boolean;
  startsMidWord: boolean;
  endsMidWord: boolean;
}

export interface Reading {
  text: string;
  /** Each has the special tokens around it. */
  windows: number[][];
  /** Of all windows. */
  tokens: number;
  /** None, for a task that copies nothing. */
  pieces: Piece[];
}

/** Gives nothing for a text of more than `MAX_MESSAGE_TOKENS`. */
export type Read = (text: string) => Promise<Reading | undefined>;

/** `positions` is the most tokens that the model takes at once. */
export async function textReader(
  { fields = [] }: Task,
  tokenizer: EncoderTokenizer,
  positions: number,
): Promise<Read> {
  const copies = fields.some(({ kind }) => kind.startsWith("span"));
  const frame = await tokenizer.ids("", true);
  const [before, after] = [frame.slice(0, 1), frame.slice(1)];
  const room = Math.min(positions, MAX_WINDOW_TOKENS) - frame.length;
  return async (text) => {
    if (text.length > MAX_CHARACTERS) return undefined;
    const { ids, offsets = [] } = copies
      ? await tokenizer.encode(text)
      : { ids: await tokenizer.ids(text, true) };
    if (ids.length > MAX_MESSAGE_TOKENS) return undefined;
    const inner = ids.slice(before.length, ids.length - after.length);
    const count = Math.ceil(inner.length / room) || 1, size = Math.ceil(inner.length / count);
    const windows = Array.from(
      { length: count },
      (_, at) => [...before, ...inner.slice(at * size, (at + 1) * size), ...after],
    );
    const pieces = piecesOf(text, offsets.slice(before.length, ids.length - after.length));
    for (const piece of pieces) {
      piece.token += before.length + Math.floor(piece.token / size) * frame.length;
    }
    return { text, windows, tokens: inner.length + count * frame.length, pieces };
  };
}

function piecesOf(text: string, offsets: [number, number][]): Piece[] {
  const pieces: Piece[] = [];
  offsets.forEach(([from, to], token) => {
    // Several tokens may come from one character.
    from = Math.max(from, pieces.at(-1)?.end ?? 0);
    [...text.slice(from, to).matchAll(PIECE)].forEach(({ 0: part, index }, at, all) => {
      const [start, end] = [from + index, from + index + part.length];
      pieces.push({
        token,
        start,
        end,
        isFirst: at === 0,
        isLast: at === all.length - 1,
        startsMidWord: isMidWord(text, start),
        endsMidWord: isMidWord(text, end),
      });
    });
  });
  return pieces;
}
