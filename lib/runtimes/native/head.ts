// The head, whole or cut down to the tokens that a draft or a task needs.
import { bytesOf } from "../../base/files.ts";
import { ggmlType } from "../gguf/types.ts";
import { PASS_TOKENS } from "./abi.ts";
import { Matrix } from "./matrix.ts";
import { type Operation, product, type Rows } from "./operations.ts";
import type { Workspace } from "./workspace.ts";

/** Finite, so that a grammar can still choose among tokens that are all cut. */
const CUT_LOGIT = -1e4;

export class Head {
  #first: { tokens: number; score: Operation };
  #others?: { tokens: readonly number[]; score: Operation; logits: Rows };
  readonly #row: Rows;

  constructor(private readonly workspace: Workspace, private readonly matrix: Matrix) {
    this.#first = { tokens: matrix.rows, score: product(workspace, [matrix]) };
    this.#row = new Float32Array(matrix.columns);
  }

  /** As `Engine.cutHead`. */
  cut(first: number, others: readonly number[] = []): void {
    const { workspace, matrix, matrix: { columns } } = this;
    const tokens = Math.min(first, matrix.rows);
    this.#first = { tokens, score: product(workspace, [matrix.firstRows(tokens)]) };
    this.#others = undefined;
    if (!others.length) return;
    const values = new Float32Array(others.length * columns);
    others.forEach((token, row) => matrix.readRow(token, values.subarray(row * columns)));
    const packed = new Matrix(workspace, ggmlType("F32"), others.length, columns);
    packed.fill(0, bytesOf(values) as Uint8Array<ArrayBuffer>, Int32Array.from(others.keys()));
    const logits = workspace.floats(PASS_TOKENS * others.length);
    this.#others = { tokens: others, score: product(workspace, [packed]), logits };
  }

  /** Writes a whole row of `logits` for each row of `hidden`. Each has its `Feed.headTokens`. */
  score(hidden: Rows, logits: Rows, extras: readonly (readonly number[] | undefined)[]): void {
    const [cut, others, weights] = [this.#first.tokens, this.#others, this.#row];
    const { rows: whole, columns } = this.matrix;
    this.#first.score(hidden, logits, extras.length);
    if (cut === whole) return;
    others?.score(hidden, others.logits, extras.length);
    // The short rows lie end to end, so the last must move first.
    for (let row = extras.length - 1; row >= 0; row--) {
      const start = row * whole;
      logits.copyWithin(start, row * cut, (row + 1) * cut)
        .fill(CUT_LOGIT, start + cut, start + whole);
      others?.tokens.forEach((token, at, { length }) =>
        logits[start + token] = others.logits[row * length + at]
      );
      for (const token of extras[row] ?? []) {
        if (logits[start + token] !== CUT_LOGIT) continue;
        this.matrix.readRow(token, weights);
        let sum = 0;
        for (let i = 0; i < columns; i++) sum += weights[i] * hidden[row * columns + i];
        logits[start + token] = sum;
      }
    }
  }
}
