// The head, whole or cut down to the tokens that a draft or a task needs.
import { bytesOf } from "../../base/files.ts";
import type { Feed } from "../engine.ts";
import { ggmlType } from "../gguf/types.ts";
import { PASS_TOKENS } from "./abi.ts";
import { isCount, Matrix } from "./matrix.ts";
import { type Operation, product, type Rows } from "./operations.ts";
import { StagedHead } from "./staged_head.ts";
import type { Workspace } from "./workspace.ts";

/** Finite, so that a grammar can still choose among tokens that are all cut. */
export const CUT_LOGIT = -1e4;
/** With more rows than this a head is bound by arithmetic, and fewer bytes do not help. */
const MOST_STAGED_ROWS = 8;
/** Further down, logits lie so close together that too many rows are in doubt. */
const MOST_BEST_LOGITS = 8;

type Wants = Pick<Feed, "headTokens" | "bestLogits">;

export class Head {
  #first: { tokens: number; score: Operation; staged?: StagedHead };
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
    this.#first = { tokens, score: product(workspace, [matrix.rowRange(0, tokens)]) };
    this.#others = undefined;
    if (!others.length) return;
    const values = new Float32Array(others.length * columns);
    others.forEach((token, row) => matrix.readRow(token, values.subarray(row * columns)));
    const packed = new Matrix(workspace, ggmlType("F32"), others.length, columns);
    packed.fill(0, bytesOf(values) as Uint8Array<ArrayBuffer>, Int32Array.from(others.keys()));
    const logits = workspace.floats(PASS_TOKENS * others.length);
    this.#others = { tokens: others, score: product(workspace, [packed]), logits };
  }

  /** Writes a whole row of `logits` for each row of `hidden`. Each has its feed. */
  score(hidden: Rows, logits: Rows, feeds: readonly Wants[]): void {
    const [cut, others, weights] = [this.#first.tokens, this.#others, this.#row];
    const { rows: whole, columns } = this.matrix;
    this.#scoreFirst(hidden, logits, feeds);
    if (cut === whole) return;
    others?.score(hidden, others.logits, feeds.length);
    // The short rows lie end to end, so the last must move first.
    for (let row = feeds.length - 1; row >= 0; row--) {
      const start = row * whole;
      logits.copyWithin(start, row * cut, (row + 1) * cut)
        .fill(CUT_LOGIT, start + cut, start + whole);
      others?.tokens.forEach((token, at, { length }) =>
        logits[start + token] = others.logits[row * length + at]
      );
      for (const token of feeds[row].headTokens ?? []) {
        if (logits[start + token] !== CUT_LOGIT) continue;
        this.matrix.readRow(token, weights);
        let sum = 0;
        for (let i = 0; i < columns; i++) sum += weights[i] * hidden[row * columns + i];
        logits[start + token] = sum;
      }
    }
  }

  #scoreFirst(hidden: Rows, logits: Rows, feeds: readonly Wants[]): void {
    const [first, counts] = [this.#first, feeds.map(({ bestLogits = 0 }) => bestLogits)];
    const isStaged = counts.length <= MOST_STAGED_ROWS &&
      counts.every((count) => isCount(count, MOST_BEST_LOGITS)) &&
      StagedHead.pays(this.matrix, first.tokens);
    if (!isStaged) return first.score(hidden, logits, feeds.length);
    first.staged ??= new StagedHead(this.workspace, this.matrix, first.tokens, first.score);
    first.staged.score(hidden, logits, counts);
  }
}
