// A mixture of experts, forward and back. Each expert runs on its own tokens only.
import {
  addTo,
  indices,
  type Matrix,
  matrix,
  rowRange,
  scaleRows,
  select,
} from "../../math/matrix.ts";
import { multiply } from "../../math/gemm.ts";

/** Sees the gradient of what a matrix wrote. Matrices count a sublayer's inputs, then its output. */
export type GradientObserver = (linear: number, gradient: Matrix, expert: number) => unknown;

/** A run of a sublayer's matrices on normed tokens. */
export interface Mixing {
  /** What the last matrix reads. */
  hidden: Matrix;
  /** The token of each row of `hidden`, where a token has several. */
  tokens?: number[];
  output(): Promise<Matrix>;
  /** From a gradient of `output` to one of the normed tokens. */
  back(gradient: Matrix, observe: GradientObserver): Promise<Matrix>;
}

export async function mixExperts(
  normed: Matrix,
  router: Matrix,
  used: number,
  run: (expert: number, rows: Matrix) => Promise<Mixing>,
): Promise<Mixing> {
  const weights = keepBest(await multiply(normed, router, { transposeB: true }), used);
  const branches: { expert: number; tokens: number[]; shares: number[]; mixing: Mixing }[] = [];
  for (let expert = 0; expert < router.rows; expert++) {
    const weightOf = (token: number) => weights.values[token * router.rows + expert];
    const tokens = indices(0, normed.rows).filter(weightOf);
    if (!tokens.length) continue;
    const mixing = await run(expert, select(normed, tokens));
    branches.push({ expert, tokens, shares: tokens.map(weightOf), mixing });
  }
  const tokens = branches.flatMap((branch) => branch.tokens);
  const hidden = matrix(tokens.length, branches[0].mixing.hidden.columns);
  let filled = 0;
  for (const { mixing: { hidden: { values } } } of branches) {
    hidden.values.set(values, filled);
    filled += values.length;
  }

  async function output(): Promise<Matrix> {
    const sum = matrix(normed.rows, normed.columns);
    for (const { tokens, shares, mixing } of branches) {
      addToTokens(sum, tokens, scaleRows(await mixing.output(), shares));
    }
    return sum;
  }

  async function back(gradient: Matrix, observe: GradientObserver): Promise<Matrix> {
    const sum = matrix(normed.rows, normed.columns);
    const byScore = matrix(weights.rows, weights.columns);
    for (const { expert, tokens, shares, mixing } of branches) {
      const [weighted, written] = [
        scaleRows(select(gradient, tokens), shares),
        await mixing.output(),
      ];
      tokens.forEach((token, row) => {
        const [a, b] = [weighted, written].map((of) => rowRange(of, row, row + 1).values);
        const along = a.reduce((sum, value, i) => sum + value * b[i], 0);
        // Through the softmax: the expert's own score gains, and all the token's scores pay.
        const scores = addTo(
          rowRange(byScore, token, token + 1),
          rowRange(weights, token, token + 1),
          -along,
        );
        scores.values[expert] += along;
      });
      addToTokens(sum, tokens, await mixing.back(weighted, observe));
    }
    return await multiply(byScore, router, { plus: sum });
  }
  return { hidden, tokens, output, back };
}

/** In each row, a softmax over the `count` best scores, and zeros for the others. */
function keepBest(scores: Matrix, count: number): Matrix {
  const weights = matrix(scores.rows, scores.columns);
  for (let token = 0; token < scores.rows; token++) {
    const own = rowRange(scores, token, token + 1).values;
    const best = indices(0, own.length).sort((a, b) => own[b] - own[a]).slice(0, count);
    const odds = best.map((expert) => Math.exp(own[expert] - own[best[0]]));
    const total = odds.reduce((sum, each) => sum + each);
    best.forEach((expert, i) => weights.values[token * own.length + expert] = odds[i] / total);
  }
  return weights;
}

function addToTokens(sum: Matrix, tokens: number[], rows: Matrix): void {
  tokens.forEach((token, row) =>
    addTo(rowRange(sum, token, token + 1), rowRange(rows, row, row + 1))
  );
}
