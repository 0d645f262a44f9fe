// Lays sequences out as rows, with no padding.
import { InputError } from "../../base/errors.ts";
import type { Architecture } from "./architecture.ts";

export interface Batch {
  /** For each row: its index into each kind of table. */
  tokens: Int32Array;
  positions: Int32Array;
  types: Int32Array;
  /** The row of each token, one sequence after another. */
  rows: Int32Array;
  /** Where each sequence starts among `rows`, and among the rows that it is the first to have. */
  starts: Int32Array;
  ownStarts: Int32Array;
  longest: number;
}

interface Prefix {
  row: number;
  next: Map<number, Prefix>;
}

/** In a decoder a token depends only on those before it, so sequences share the rows of a prefix. */
export function batchOf(sequences: readonly ArrayLike<number>[], model: Architecture): Batch {
  const [tokens, positions, rows, starts, ownStarts] = [[], [], [], [0], [0]] as number[][];
  const prefixes = new Map<number, Prefix>();
  let longest = 0;
  for (const sequence of sequences) {
    if (sequence.length > model.positions) {
      throw new InputError(
        `Cannot train on ${sequence.length} tokens in a row: the model takes ${model.positions}`,
      );
    }
    let next = model.head ? prefixes : undefined;
    for (let position = 0; position < sequence.length; position++) {
      const token = requireIndex(sequence[position], model.vocabSize, "token");
      const known = next?.get(token);
      const row = known?.row ?? tokens.length;
      if (!known) {
        tokens.push(token);
        positions.push(position);
        next?.set(token, { row, next: new Map() });
      }
      rows.push(row);
      next = next?.get(token)?.next;
    }
    starts.push(rows.length);
    ownStarts.push(tokens.length);
    longest = Math.max(longest, sequence.length);
  }
  if (!rows.length) throw new RangeError("A pass needs at least one token");
  return {
    ...{ tokens: Int32Array.from(tokens), positions: Int32Array.from(positions) },
    ...{ types: new Int32Array(tokens.length), rows: Int32Array.from(rows) },
    ...{ starts: Int32Array.from(starts), ownStarts: Int32Array.from(ownStarts), longest },
  };
}

/** The kernels trust their indices. */
export function requireIndex(index: number, count: number, what: string): number {
  if (!Number.isInteger(index) || index < 0 || index >= count) {
    throw new RangeError(`There is no ${what} ${index} among ${count}`);
  }
  return index;
}
