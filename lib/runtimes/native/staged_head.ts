// A head in two stages, for steps that need only their best logits. A 4-bit copy scores the whole
// vocabulary, and the head itself then scores the tiles of rows that could be among the best.
import { TILE_ROWS } from "./abi.ts";
import { ESTIMATE_TYPE, Estimates } from "./estimates.ts";
import type { Matrix } from "./matrix.ts";
import { type Operation, product, type Rows } from "./operations.ts";
import type { Workspace } from "./workspace.ts";

/**
 * An estimate's error is a sum of many small roundings. A row is passed over only if its estimate
 * is this many standard deviations of that sum below the best logits.
 */
const MARGIN_DEVIATIONS = 7;
/** A smaller head stays in the CPU's cache, or is too little of a step. */
const LEAST_ROWS = 8192;
/** The second stage would take all the gain from a head of fewer bits a weight. */
const LEAST_BITS = 6;
/** The copy is fitted to the hidden states of the first tokens, which get the whole head. */
const FITTED_TOKENS = 16;
/** One tile at a time is slow, so past this share of them a token gets the whole head. */
const MOST_TILE_SHARE = 1 / 8;
/** So do this many tokens after it, so that text with no clear best token costs little more. */
const RESTING_TOKENS = 8;

export class StagedHead {
  #estimates?: Estimates;
  readonly #inputSquares: Float64Array;
  /** How many more tokens get the whole head. */
  #wholeTokens = FITTED_TOKENS;
  readonly #tiles: Operation[] = [];
  /** For each tile, the most that a logit of it can be. */
  readonly #bounds: Float32Array;

  static pays({ columns, rowBytes }: Matrix, rows: number): boolean {
    return rows >= LEAST_ROWS && columns % ESTIMATE_TYPE.blockSize === 0 &&
      8 * rowBytes >= LEAST_BITS * columns;
  }

  /** Takes the first `rows` rows of the matrix, and their `whole` product. */
  constructor(
    private readonly workspace: Workspace,
    private readonly matrix: Matrix,
    private readonly rows: number,
    private readonly whole: Operation,
  ) {
    this.#inputSquares = new Float64Array(matrix.columns);
    this.#bounds = new Float32Array(Math.ceil(rows / TILE_ROWS));
  }

  /** `counts` has each token's `Feed.bestLogits`. */
  score(hidden: Rows, logits: Rows, counts: readonly number[]): void {
    const { rows, matrix: { columns } } = this;
    if (this.#wholeTokens > 0) {
      this.#wholeTokens -= counts.length;
      for (let i = 0; !this.#estimates && i < counts.length * columns; i++) {
        this.#inputSquares[i % columns] += hidden[i] ** 2;
      }
      return this.whole(hidden, logits, counts.length);
    }
    this.#estimates ??= new Estimates(this.workspace, this.matrix, rows, this.#inputSquares);
    const terms = this.#estimates.score(hidden, logits, counts.length);
    const isDone = terms.every(({ shift, length }, token) => {
      const own = logits.subarray(token * rows, (token + 1) * rows);
      this.#findBounds(own, shift, MARGIN_DEVIATIONS * length);
      return this.#refine(hidden.subarray(token * columns), own, counts[token]);
    });
    if (isDone) return;
    this.#wholeTokens = RESTING_TOKENS;
    this.whole(hidden, logits, counts.length);
  }

  /** Adds `shift` to the logits on its way. */
  #findBounds(logits: Rows, shift: number, reach: number): void {
    const [{ errors }, bounds] = [this.#estimates!, this.#bounds];
    for (let tile = 0, row = 0; tile < bounds.length; tile++) {
      let most = -Infinity;
      for (const end = Math.min(row + TILE_ROWS, logits.length); row < end; row++) {
        const bound = (logits[row] += shift) + reach * errors[row];
        if (bound > most) most = bound;
      }
      bounds[tile] = most;
    }
  }

  /** Scores the likeliest tiles first. Says whether few were enough. */
  #refine(input: Rows, logits: Rows, count: number): boolean {
    const [bounds, best] = [this.#bounds, [] as number[]];
    for (let left = bounds.length * MOST_TILE_SHARE; left > 0; left--) {
      let tile = 0;
      for (let i = 1, most = bounds[0]; i < bounds.length; i++) {
        if (bounds[i] > most) most = bounds[tile = i];
      }
      if (bounds[tile] < best[count - 1]) return true;
      // A NaN must reach the caller as the whole head gives it.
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
}
