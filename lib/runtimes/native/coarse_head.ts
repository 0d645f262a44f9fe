// A head in two stages, for steps that need only their best logits. A 3-bit copy scores the whole
// vocabulary, and the head itself then scores the tiles of rows that could be among the best.
import { alignUp } from "../gguf/header.ts";
import { BLOCK_COLUMNS, COARSE, MATRIX, TILE_ROWS } from "./abi.ts";
import type { Matrix } from "./matrix.ts";
import { type Operation, product, type Rows } from "./operations.ts";
import type { Workspace } from "./workspace.ts";

/**
 * An estimate's error is a sum of many small roundings. A row is passed over only if its estimate
 * is this many standard deviations of that sum below the best logits.
 */
const MARGIN_DEVIATIONS = 8;
/** A smaller head stays in the CPU's cache, or is too little of a step. */
const LEAST_ROWS = 8192;
/** The second stage takes what is left of the gain from a head of fewer bits a weight. */
const LEAST_BITS = 5.5;
/** One tile at a time is slow, so past this share of them the whole head is scored. */
const MOST_TILE_SHARE = 1 / 8;

export class CoarseHead {
  readonly #estimate: Operation;
  readonly #errors: Float32Array<ArrayBuffer>;
  readonly #tiles: Operation[] = [];
  /** For each tile, the most that a logit of it can be. */
  readonly #bounds: Float32Array;

  static pays({ columns, tileBytes }: Matrix, rows: number): boolean {
    return rows >= LEAST_ROWS && columns % BLOCK_COLUMNS === 0 &&
      8 * tileBytes >= LEAST_BITS * TILE_ROWS * columns;
  }

  /** Takes the first `rows` rows of the matrix, and their `exact` product. */
  constructor(
    private readonly workspace: Workspace,
    private readonly matrix: Matrix,
    private readonly rows: number,
    private readonly exact: Operation,
  ) {
    const [{ library, pool }, { columns }] = [workspace, matrix];
    this.#errors = new Float32Array(alignUp(rows, TILE_ROWS));
    this.#bounds = new Float32Array(this.#errors.length / TILE_ROWS);
    const tile_bytes = library.tile_bytes(COARSE, columns);
    const tiles = workspace.allocate(this.#bounds.length * tile_bytes);
    const struct = MATRIX.fill({ tiles, type: COARSE, rows, columns, tile_bytes, bias: null });
    library.coarsen(pool, matrix.rowRange(0, rows).struct, struct, this.#errors);
    this.#estimate = product(workspace, [{ struct, rows, columns }]);
  }

  /** `counts` has each row's `Feed.bestLogits`. */
  score(hidden: Rows, logits: Rows, counts: readonly number[]): void {
    const { rows, matrix: { columns } } = this;
    this.#estimate(hidden, logits, counts.length);
    counts.forEach((count, at) => {
      const input = hidden.subarray(at * columns, (at + 1) * columns);
      const output = logits.subarray(at * rows, (at + 1) * rows);
      if (!this.#refine(input, output, count)) this.exact(input, output, 1);
    });
  }

  /** Says whether few tiles were enough. */
  #refine(input: Rows, logits: Rows, count: number): boolean {
    const bounds = this.#findBounds(input, logits);
    const best: number[] = [];
    let left = bounds.length * MOST_TILE_SHARE;
    for (; left > 0; left--) {
      let tile = 0;
      for (let i = 1; i < bounds.length; i++) if (bounds[i] > bounds[tile]) tile = i;
      if (bounds[tile] < best[count - 1]) return true;
      // A NaN must reach the caller as it is.
      if (!Number.isFinite(bounds[tile])) return false;
      bounds[tile] = -Infinity;
      const own = logits.subarray(tile * TILE_ROWS, (tile + 1) * TILE_ROWS);
      this.#tiles[tile] ??= product(this.workspace, [
        this.matrix.rowRange(tile * TILE_ROWS, own.length),
      ]);
      this.#tiles[tile](input, own, 1);
      for (const logit of own) if (!(logit <= best[count - 1])) best.push(logit);
      best.sort((a, b) => b - a).splice(count);
    }
    return false;
  }

  #findBounds(input: Rows, logits: Rows): Float32Array {
    const [errors, bounds] = [this.#errors, this.#bounds];
    let squares = 0;
    for (let i = 0; i < input.length; i++) squares += input[i] * input[i];
    const reach = MARGIN_DEVIATIONS * Math.sqrt(squares);
    for (let tile = 0, row = 0; tile < bounds.length; tile++) {
      let most = -Infinity;
      for (const end = Math.min(row + TILE_ROWS, logits.length); row < end; row++) {
        const bound = logits[row] + reach * errors[row];
        if (bound > most) most = bound;
      }
      bounds[tile] = most;
    }
    return bounds;
  }
}
