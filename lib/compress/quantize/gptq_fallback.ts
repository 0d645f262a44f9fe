// GPTQ for a host with no C compiler: plain grids only, with scales that are fixed beforehand.
import { indices, type Matrix, matrix, rowRange, select, transpose } from "../../math/matrix.ts";
import { multiply } from "../../math/products.ts";
import type { Blocks, Grid } from "../../model/weights.ts";
import type { GptqFactor } from "./gptq.ts";
import { codeRange, searchScales, toCode } from "./grid.ts";

/** Inputs that JavaScript rounds between two matrix products. */
const RUN = 16;
/** Bounds the working memory on a matrix as tall as the head. */
const MAX_ROWS = 4096;

export async function roundInJavaScript(
  weight: Matrix,
  grid: Grid,
  factor: GptqFactor,
): Promise<Blocks> {
  const { columns } = weight;
  const costs = new Float32Array(columns);
  factor.order.forEach((input, at) => costs[input] = factor.costs[at]);
  const scales = searchScales(weight, grid, costs);
  const codes = new Int8Array(weight.values.length);
  for (let from = 0; from < weight.rows; from += MAX_ROWS) {
    const part = rowRange(weight, from, Math.min(weight.rows, from + MAX_ROWS));
    const partScales = scales.subarray(from * columns / grid.blockSize);
    await roundRows(part, grid, factor, partScales, codes.subarray(from * columns));
  }
  return { ...grid, codes, scales };
}

async function roundRows(
  { rows, columns, values }: Matrix,
  { bits, blockSize }: Grid,
  { order, coupling }: GptqFactor,
  scales: Float32Array,
  codes: Int8Array,
): Promise<void> {
  // A row for each input, so that finished inputs are one view. Weights turn into their errors.
  const work = select(matrix(columns, rows, transpose(values, rows, columns)), order);
  const steps = transpose(scales, rows, columns / blockSize);
  for (let to = columns; to > 0; to -= RUN) {
    const from = Math.max(0, to - RUN);
    const run = rowRange(work, from, to);
    const couplings = rowRange(coupling!, from, to);
    const wanted = to === columns ? select(run) : await multiply(
      select(couplings, undefined, indices(to, columns)),
      rowRange(work, to, columns),
      { plus: run },
    );
    for (let i = run.rows - 1; i >= 0; i--) {
      const input = order[from + i];
      const target = wanted.values.subarray(i * rows, (i + 1) * rows);
      for (let later = i + 1; later < run.rows; later++) {
        addScaled(target, run.values, later * rows, couplings.values[i * columns + from + later]);
      }
      const inputSteps = steps.subarray(Math.floor(input / blockSize) * rows);
      roundInput(
        target,
        inputSteps,
        bits,
        run.values.subarray(i * rows),
        codes.subarray(input),
        columns,
      );
    }
  }
}

function addScaled(
  target: Float32Array,
  source: Float32Array,
  offset: number,
  factor: number,
): void {
  for (let i = 0; i < target.length; i++) target[i] += factor * source[offset + i];
}

function roundInput(
  target: Float32Array,
  steps: Float32Array,
  bits: number,
  errors: Float32Array,
  codes: Int8Array,
  stride: number,
): void {
  const [least, greatest] = codeRange(bits);
  for (let row = 0; row < target.length; row++) {
    const code = steps[row] ? toCode(target[row] / steps[row], least, greatest) : 0;
    codes[row * stride] = code;
    errors[row] -= code * steps[row];
  }
}
