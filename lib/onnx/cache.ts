import type { Shape } from "../model/transformer.ts";

const MIN_CELLS = 64;

/**
 * Keys and values for all sequences, one cell a token, in the order that they came.
 * Any run of cells is a view that the graph reads in place, and sequences may share cells.
 */
export class CellCache {
  /** For each sequence, its cells by position. They ascend. */
  readonly cellsOf: number[][];
  /** Keys, then values, for each layer. */
  #planes: { values: Float32Array; cellWidth: number }[];
  #holders = new Uint16Array(MIN_CELLS);
  #end = 0;
  #live = 0;

  constructor({ layers, headWidth }: Shape, sequences: number) {
    this.cellsOf = Array.from({ length: sequences }, () => []);
    this.#planes = layers.flatMap(({ kvHeads }) => [kvHeads * headWidth, kvHeads * headWidth])
      .map((cellWidth) => ({ cellWidth, values: new Float32Array(MIN_CELLS * cellWidth) }));
  }

  /** The shortest run that holds these sequences. Never empty, since the graph needs a cell. */
  span(sequences: readonly number[]): { first: number; count: number } {
    // A step pays for the holes in its run, so close them once they are a fifth of the cache.
    if (this.#end - this.#live > Math.max(MIN_CELLS / 2, this.#live / 4)) this.#compact();
    const held = sequences.map((sequence) => this.cellsOf[sequence]).filter(({ length }) => length);
    if (!held.length) return { first: 0, count: 1 };
    const first = Math.min(...held.map((cells) => cells[0]));
    return { first, count: Math.max(...held.map((cells) => cells.at(-1)!)) + 1 - first };
  }

  view(plane: number, first: number, count: number): Float32Array {
    const { values, cellWidth } = this.#planes[plane];
    return values.subarray(first * cellWidth, (first + count) * cellWidth);
  }

  /** `cell` is one token's row of every plane, end to end. */
  append(sequence: number, cell: Float32Array): void {
    if (this.#end === this.#holders.length) this.#grow();
    let offset = 0;
    for (const { values, cellWidth } of this.#planes) {
      values.set(cell.subarray(offset, offset += cellWidth), this.#end * cellWidth);
    }
    this.#holders[this.#end] = 1;
    this.#live++;
    this.cellsOf[sequence].push(this.#end++);
  }

  truncate(sequence: number, tokens: number): void {
    for (const cell of this.cellsOf[sequence].splice(tokens)) {
      if (--this.#holders[cell] === 0) this.#live--;
    }
    while (this.#end && !this.#holders[this.#end - 1]) this.#end--;
  }

  fork(from: number, to: number, tokens: number): void {
    const shared = this.cellsOf[from].slice(0, tokens);
    for (const cell of shared) this.#holders[cell]++;
    this.truncate(to, 0);
    this.cellsOf[to] = shared;
  }

  /** Pages that are never written are never resident, so doubling wastes no memory. */
  #grow(): void {
    const holders = new Uint16Array(2 * this.#holders.length);
    holders.set(this.#holders);
    this.#holders = holders;
    for (const plane of this.#planes) {
      const values = new Float32Array(holders.length * plane.cellWidth);
      values.set(plane.values);
      plane.values = values;
    }
  }

  #compact(): void {
    const movedTo = new Int32Array(this.#end);
    let next = 0;
    for (let cell = 0; cell < this.#end; cell++) {
      if (!this.#holders[cell]) continue;
      if (cell !== next) {
        for (const { values, cellWidth } of this.#planes) {
          values.copyWithin(next * cellWidth, cell * cellWidth, (cell + 1) * cellWidth);
        }
      }
      this.#holders[next] = this.#holders[cell];
      movedTo[cell] = next++;
    }
    this.#end = next;
    for (const cells of this.cellsOf) cells.forEach((cell, i) => cells[i] = movedTo[cell]);
  }
}
