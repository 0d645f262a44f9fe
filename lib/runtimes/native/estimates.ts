// Estimates a head's logits from a 4-bit copy of it, and says how far each may be off.
import { median } from "../../math/stats.ts";
import { alignUp } from "../gguf/header.ts";
import { ggmlType } from "../gguf/types.ts";
import { TILE_ROWS } from "./abi.ts";
import { Matrix } from "./matrix.ts";
import { type Operation, product, type Rows } from "./operations.ts";
import type { Workspace } from "./workspace.ts";

export const ESTIMATE_TYPE = ggmlType("Q4_0");
/** The rows from which the columns' means and spreads are taken. */
const SAMPLED_ROWS = 256;

/**
 * A head's rows have much in common, and a few values of a hidden state are far larger than the
 * rest. So the copy leaves out the mean row, and scales up the columns that meet large inputs, as
 * AWQ does (Lin et al. 2023).
 */
export class Estimates {
  /** A row's standard error is its own of these, times the length that `score` gives. */
  readonly errors: Rows;
  readonly #means: Rows;
  readonly #factors: Rows;
  readonly #multiply: Operation;
  /** The inputs that share a scale in the head's own product, or 1 where they are not rounded. */
  readonly #span: number;

  /** Takes the matrix's first `rows` rows, and the usual square of each input. */
  constructor(workspace: Workspace, matrix: Matrix, rows: number, inputSquares: Float64Array) {
    const { means, variances } = columnMoments(matrix, rows);
    const [floor, leastVariance] = [median([...inputSquares]) / 2, median([...variances]) / 100];
    const factors = [...inputSquares]
      .map((square, i) => ((square + floor) / (variances[i] + leastVariance)) ** 0.25);
    const usual = median(factors);
    this.#factors = Float32Array.from(
      factors,
      (each) => isFinite(each / usual) && each ? each / usual : 1,
    );
    this.#means = means;
    this.#span = matrix.type.blockSize;
    this.errors = new Float32Array(alignUp(rows, TILE_ROWS));
    const copy = new Matrix(workspace, ESTIMATE_TYPE, rows, matrix.columns);
    const { struct } = matrix.rowRange(0, rows);
    workspace.library.coarsen(
      workspace.pool,
      struct,
      copy.struct,
      means,
      this.#factors,
      this.errors,
    );
    this.#multiply = product(workspace, [copy]);
  }

  /** For each token: its logits all lack `shift`, and their errors grow with `length`. */
  score(hidden: Rows, logits: Rows, tokens: number): { shift: number; length: number }[] {
    const [means, factors, span] = [this.#means, this.#factors, this.#span];
    const columns = means.length;
    const inputs = hidden.slice(0, tokens * columns);
    // Or the head's own rounding of them would add to the errors.
    for (let i = 0; span > 1 && i < inputs.length; i += span) roundTo8Bits(inputs, i, i + span);
    const terms = Array.from({ length: tokens }, (_, token) => {
      let [shift, squares] = [0, 0];
      for (let i = 0, at = token * columns; i < columns; i++, at++) {
        shift += means[i] * inputs[at];
        inputs[at] /= factors[i];
        squares += inputs[at] * inputs[at];
      }
      return { shift, length: Math.sqrt(squares) };
    });
    this.#multiply(inputs, logits, tokens);
    return terms;
  }
}

function roundTo8Bits(values: Rows, first: number, end: number): void {
  let largest = 0;
  for (let i = first; i < end; i++) largest = Math.max(largest, Math.abs(values[i]));
  const step = largest / 127 || 1;
  for (let i = first; i < end; i++) values[i] = Math.round(values[i] / step) * step;
}

function columnMoments(matrix: Matrix, rows: number): { means: Rows; variances: Float64Array } {
  const values = new Float32Array(matrix.columns);
  const [means, squares] = [values, values].map(({ length }) => new Float64Array(length));
  for (let sample = 0; sample < SAMPLED_ROWS; sample++) {
    matrix.readRow(Math.floor(sample * rows / SAMPLED_ROWS), values);
    for (let i = 0; i < values.length; i++) {
      means[i] += values[i] / SAMPLED_ROWS;
      squares[i] += values[i] ** 2 / SAMPLED_ROWS;
    }
  }
  const variances = squares.map((square, i) => Math.max(0, square - means[i] ** 2));
  return { means: Float32Array.from(means), variances };
}
