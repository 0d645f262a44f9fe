import type { Shape } from "../../model/transformer.ts";
import type { Tensor } from "./session.ts";

const LEAST_TOKENS = 128;

/** The keys or the values of one layer, as [rows, kvHeads, capacity, headWidth]. */
interface Plane {
  name: string;
  kvHeads: number;
  values: Float32Array;
}

/** Keys and values, a row for each sequence. The graph reads and extends a run of rows in place. */
export class RowCache {
  /** The tokens that each sequence holds. */
  readonly lengths: number[];
  /** The tokens that a row has room for. Tensors from before a change of it are stale. */
  capacity = 0;
  readonly #planes: Plane[];
  /** The sequence in each row. */
  readonly #rows: number[];

  constructor({ layers }: Shape, private headWidth: number, sequences: number) {
    this.lengths = new Array(sequences).fill(0);
    this.#rows = this.lengths.map((_, sequence) => sequence);
    this.#planes = layers.flatMap(({ kvHeads }, layer) =>
      [`keys.${layer}`, `values.${layer}`]
        .map((name) => ({ name, kvHeads, values: new Float32Array() }))
    );
  }

  /** Pages that are never written are never resident, so doubling wastes no memory. */
  reserve(tokens: number, mostTokens: number): void {
    if (tokens <= this.capacity) return;
    const capacity = Math.min(
      mostTokens,
      Math.max(LEAST_TOKENS, 2 ** Math.ceil(Math.log2(tokens))),
    );
    for (const plane of this.#planes) {
      const values = new Float32Array(
        this.#rows.length * plane.kvHeads * capacity * this.headWidth,
      );
      this.#rows.forEach((sequence, row) => {
        for (let head = 0; head < plane.kvHeads; head++) {
          const at = (row * plane.kvHeads + head) * capacity * this.headWidth;
          values.set(this.#held(plane, row, head, this.lengths[sequence]), at);
        }
      });
      // The collector is in no hurry, since it does not see how large the old one is.
      (plane.values.buffer as ArrayBuffer).transfer(0);
      plane.values = values;
    }
    this.capacity = capacity;
  }

  /** Moves as few of these sequences as it takes to make their rows one run, and gives that run. */
  gather(sequences: readonly number[]): { first: number; order: number[] } {
    const run = (first: number) => this.#rows.slice(first, first + sequences.length);
    const strangers = (first: number) => run(first).filter((each) => !sequences.includes(each));
    let first = Math.min(
      this.#rows.length - sequences.length,
      ...sequences.map((sequence) => this.#rows.indexOf(sequence)),
    );
    for (let next = first + 1; strangers(first).length; next++) {
      if (next + sequences.length > this.#rows.length) break;
      if (strangers(next).length < strangers(first).length) first = next;
    }
    const outside = sequences.filter((sequence) => !run(first).includes(sequence));
    strangers(first).forEach((stranger, index) => this.#swap(stranger, outside[index]));
    return { first, order: run(first) };
  }

  tensors(first: number, rows: number): [string, Tensor][] {
    return this.#planes.map(({ name, kvHeads, values }) => {
      const rowValues = kvHeads * this.capacity * this.headWidth;
      const run = values.subarray(first * rowValues, (first + rows) * rowValues);
      return [name, [run, [rows, kvHeads, this.capacity, this.headWidth]]];
    });
  }

  fork(from: number, to: number, tokens: number): void {
    this.lengths[to] = Math.min(tokens, this.lengths[from]);
    const [source, target] = [from, to].map((sequence) => this.#rows.indexOf(sequence));
    for (const plane of this.#planes) {
      for (let head = 0; head < plane.kvHeads; head++) {
        this.#held(plane, target, head, this.lengths[to])
          .set(this.#held(plane, source, head, this.lengths[to]));
      }
    }
  }

  #swap(a: number, b: number): void {
    const [short, long] = [a, b].sort((a, b) => this.lengths[a] - this.lengths[b]);
    const [shortRow, longRow] = [short, long].map((sequence) => this.#rows.indexOf(sequence));
    const spare = new Float32Array(this.lengths[short] * this.headWidth);
    for (const plane of this.#planes) {
      for (let head = 0; head < plane.kvHeads; head++) {
        const held = (row: number, of: number) => this.#held(plane, row, head, this.lengths[of]);
        spare.set(held(shortRow, short));
        held(shortRow, long).set(held(longRow, long));
        held(longRow, short).set(spare);
      }
    }
    [this.#rows[shortRow], this.#rows[longRow]] = [long, short];
  }

  #held({ kvHeads, values }: Plane, row: number, head: number, tokens: number): Float32Array {
    const start = (row * kvHeads + head) * this.capacity * this.headWidth;
    return values.subarray(start, start + tokens * this.headWidth);
  }
}
