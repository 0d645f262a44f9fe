import type { Blocks, Grid } from "../../model/weights.ts";
import { type Matrix, matrix, rowRange } from "../../math/matrix.ts";

/** The least and greatest code. The integer kernels cannot take -128. */
export function codeRange(bits: number): [number, number] {
  const half = 2 ** (bits - 1);
  return [bits === 8 ? -127 : -half, half - 1];
}

/** Each block's largest weight gets the least code, whatever its sign, so that no code is wasted. */
export function nearestScales({ values }: Matrix, { bits, blockSize }: Grid): Float32Array {
  const [least] = codeRange(bits);
  const scales = new Float32Array(values.length / blockSize);
  for (let block = 0, at = 0; block < scales.length; block++) {
    let [low, high] = [0, 0];
    for (const end = at + blockSize; at < end; at++) {
      low = Math.min(low, values[at]);
      high = Math.max(high, values[at]);
    }
    scales[block] = toHalf((high > -low ? high : low) / least);
  }
  return scales;
}

/** Multiples of the nearest-rounding scale to try. Clipping a few weights refines all the others. */
const SHRINKS = [1.06, 1, 0.94, 0.88, 0.82, 0.76];

/** For each block, the scale with the least rounding error. */
export function searchScales(weight: Matrix, grid: Grid): Float32Array {
  const { values } = weight;
  const { blockSize } = grid;
  const [least, greatest] = codeRange(grid.bits);
  const scales = nearestScales(weight, grid);
  for (let block = 0; block < scales.length; block++) {
    const start = block * blockSize;
    const nearest = scales[block];
    let bestGain = 0;
    for (let tried = 0; nearest && tried < SHRINKS.length; tried++) {
      const inverse = 1 / (nearest * SHRINKS[tried]);
      let [along, squares] = [0, 0];
      for (let i = 0; i < blockSize; i++) {
        const code = toCode(values[start + i] * inverse, least, greatest);
        along += code * values[start + i];
        squares += code * code;
      }
      // With these codes the best scale is along / squares, and it removes this much of the error.
      if (along * along > bestGain * squares) {
        bestGain = along * along / squares;
        scales[block] = along / squares;
      }
    }
    scales[block] = toHalf(scales[block]);
  }
  return scales;
}

export function roundToGrid({ values }: Matrix, grid: Grid, scales: Float32Array): Blocks {
  const [least, greatest] = codeRange(grid.bits);
  const codes = new Int8Array(values.length);
  for (let block = 0, at = 0; block < scales.length; block++) {
    const inverse = scales[block] ? 1 / scales[block] : 0;
    for (const end = at + grid.blockSize; at < end; at++) {
      codes[at] = toCode(values[at] * inverse, least, greatest);
    }
  }
  return { ...grid, codes, scales };
}

function toCode(value: number, least: number, greatest: number): number {
  const code = Math.floor(value + 0.5);
  return code < least ? least : code > greatest ? greatest : code;
}

function toHalf(value: number): number {
  return Math.f16round(Math.max(-65504, Math.min(65504, value)));
}

/** The blocks that GPTQ keeps together. All of GGUF's grids share one size, and so one factor. */
export function factorBlockSize({ blockSize, scaleBits }: Grid): number {
  return scaleBits ? 32 : blockSize;
}

/** With zeros, to this size. */
export function padded(from: Matrix, rows: number, columns: number): Matrix {
  if (rows === from.rows && columns === from.columns) return from;
  const result = matrix(rows, columns);
  for (let row = 0; row < from.rows; row++) {
    result.values.set(rowRange(from, row, row + 1).values, row * columns);
  }
  return result;
}
