// A tensor's weights and, if it is trained, its gradient and AdamW's two moments.
import { copyInto, copyOf, type View } from "../../math/gemm.ts";
import type { Matrix } from "../../math/matrix.ts";
import { floatsAt, type Rows } from "./arena.ts";
import { BLOCK_BYTES, BLOCK_VALUES, GRADIENT_ROWS, type Update } from "./kernels.ts";
import { type Operand, operand, type Tape } from "./tape.ts";

export interface Learning {
  /** Multiplies the learning rate. */
  rateFactor: number;
  /**
   * `table` moves only the rows that have a gradient. `matrix` puts its step off until the next
   * product with it, which hides the wait for memory.
   */
  kind: "table" | "matrix" | "head" | "vector";
}

/** An odd count of cache lines, so that the values of a column do not crowd a few cache sets. */
export function paddedColumns(columns: number): number {
  return (Math.ceil(columns / 16) | 1) * 16;
}

export async function quantized(tape: Tape, weights: Matrix): Promise<Operand> {
  const { rows, columns } = weights;
  const stride = Math.ceil(columns / BLOCK_VALUES);
  const at = tape.permanent.take(rows * stride * BLOCK_BYTES);
  tape.add("quantize", { ...operand(tape.holdRows(weights)), out: at });
  await tape.run();
  return { at, rows, columns, stride, quantized: true };
}

/** The memory of an operand that is not quantized. */
export function viewOf({ at, rows, columns, stride = columns }: Operand): View {
  return { rows, columns, stride, values: floatsAt(at, rows * stride) };
}

export function frozen(tape: Tape, weights: Matrix): Operand {
  const { rows, columns } = weights;
  const stride = paddedColumns(columns);
  const stored = { at: tape.permanent.take(4 * rows * stride), rows, columns, stride };
  copyInto(viewOf(stored), weights);
  return stored;
}

/** Each plane is a padded matrix. */
const [WEIGHTS, GRADIENT, MEANS, SQUARES] = [0, 1, 2, 3];

export class Parameter implements Operand {
  readonly at: number;
  readonly rows: number;
  readonly columns: number;
  readonly stride: number;
  #planeFloats: number;
  /** Of the gradient: one for each run of rows. */
  #sumsOfSquares: { at: number; values: Float32Array };
  #hasGradient = false;
  #touchedRows = new Set<number>();
  #owed?: Update;

  constructor(private tape: Tape, weights: Matrix, readonly learning: Learning) {
    ({ rows: this.rows, columns: this.columns } = weights);
    this.stride = paddedColumns(this.columns);
    // The gap keeps the planes of one weight in different cache sets.
    this.#planeFloats = this.rows * this.stride + 80;
    this.at = tape.permanent.take(4 * 4 * this.#planeFloats);
    const runs = Math.ceil(this.rows / GRADIENT_ROWS);
    const at = tape.permanent.take(4 * runs);
    this.#sumsOfSquares = { at, values: floatsAt(at, runs) };
    copyInto(this.#plane(WEIGHTS), weights);
  }

  get #gradientAt(): number {
    return this.at + 4 * GRADIENT * this.#planeFloats;
  }

  #plane(plane: number): View {
    const { at, rows, columns, stride } = this;
    return viewOf({ at: at + 4 * plane * this.#planeFloats, rows, columns, stride });
  }

  /** The caller's operation must write the gradient, or add to it. */
  #nextGradient(): { out: number; adds: boolean } {
    const adds = this.#hasGradient;
    this.#hasGradient = true;
    return { out: this.#gradientAt, adds };
  }

  /** Of a vector: the sums of the columns of `x · times`. */
  addColumnSums(x: number, count: number, times = 0): void {
    this.tape.add("sums", { x, times, count, columns: this.columns, ...this.#nextGradient() });
  }

  /** Of a matrix: from the gradient of its outputs, and its inputs as packed columns. */
  addOuterProduct(gradient: Rows, panels: number): void {
    this.tape.add("outer", {
      ...operand(gradient, true),
      ...this.#nextGradient(),
      ...{ panels, inputs: this.columns, outStride: this.stride, squares: this.#sumsOfSquares.at },
    });
  }

  /** Of a table. */
  addToRows(gradient: Rows, indices: Int32Array, factor = 1): void {
    const { rows, columns, stride } = this;
    const out = { at: this.#nextGradient().out, rows, columns, stride };
    this.tape.scatter(gradient, indices, out, true, factor);
    for (const row of indices) this.#touchedRows.add(row);
  }

  #rowsWithGradient(): { indices: number; count: number; stride: number } {
    const { rows, stride, learning } = this;
    if (learning.kind !== "table") return { indices: 0, count: rows, stride };
    const indices = Int32Array.from(this.#touchedRows);
    return { indices: this.tape.hold(indices), count: indices.length, stride };
  }

  /** Gives a function that has the gradient's sum of squares, once the tape has run. */
  measureGradient(): () => number {
    if (!this.#hasGradient) return () => 0;
    const { at: out, values } = this.#sumsOfSquares;
    const rows = this.#rowsWithGradient();
    if (this.learning.kind === "table" || this.learning.kind === "vector") {
      this.tape.add("squares", { at: this.#gradientAt, out, ...rows });
    }
    const runs = values.subarray(0, Math.ceil(rows.count / GRADIENT_ROWS));
    return () => runs.reduce((sum, each) => sum + each, 0);
  }

  step(update: Omit<Update, "plane">): void {
    if (!this.#hasGradient) return;
    this.#owed = { ...update, plane: this.#planeFloats };
    if (this.learning.kind !== "matrix") this.#settle();
    this.#hasGradient = false;
    this.#touchedRows.clear();
  }

  /** The caller's product must take this step first. */
  takeOwedStep(): Update | undefined {
    const owed = this.#owed;
    this.#owed = undefined;
    return owed;
  }

  #settle(): void {
    const owed = this.takeOwedStep();
    if (owed) this.tape.add("step", { at: this.at, ...this.#rowsWithGradient(), ...owed });
  }

  #current(plane: number): View {
    this.#settle();
    this.tape.runSync();
    return this.#plane(plane);
  }

  zeroGradient(): void {
    for (const row of this.#touchedRows) {
      this.#current(GRADIENT).values.fill(0, row * this.stride, (row + 1) * this.stride);
    }
    this.#hasGradient = false;
    this.#touchedRows.clear();
  }

  weights(): Matrix {
    return copyOf(this.#current(WEIGHTS));
  }

  gradient(): Float32Array {
    const { values } = copyOf(this.#current(GRADIENT));
    return this.#hasGradient ? values : values.fill(0);
  }

  /** The memory that later steps depend on. */
  state(): Float32Array[] {
    return [WEIGHTS, MEANS, SQUARES].map((plane) => this.#current(plane).values);
  }
}
