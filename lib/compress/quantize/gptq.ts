// Rounding with error compensation: GPTQ along a matrix's inputs, and again across its outputs.
import { aligned } from "../../host/allocator.ts";
import { cKernels, kernelThreads, onAllCores } from "../../math/c_kernels.ts";
import { cholesky, damp, invertTransposed } from "../../math/cholesky.ts";
import { addProduct, copyOf, view } from "../../math/gemm.ts";
import type { Gram } from "../../math/gram.ts";
import { diagonal, indices, type Matrix, matrix, rowRange, scaleRows } from "../../math/matrix.ts";
import { sum } from "../../math/stats.ts";
import { type Blocks, type Grid, NONLINEAR_LEVELS, SUPERBLOCK } from "../../model/weights.ts";

/** Rows are rounded in about this many batches, each of which makes up for those before it. */
const BATCHES = 16;
/** The fewest and the most rows that a thread takes at a time. */
const TASK_ROWS = [16, 64];

/**
 * How an error in one weight is best made up by the weights of other inputs. With the Gram matrix
 * factored as RᵀR, a row's output error is Σᵢ (Rᵢ · error)². Rounding from the last input to the
 * first, each term can be brought within half a step of zero. This is GPTQ (Frantar et al. 2022) in
 * the form of Babai's nearest plane, which needs no inverse.
 */
export interface GptqFactor {
  /** The inputs, block by block. The loudest are last, and so go first, while most can still adapt. */
  order: Int32Array;
  /** R in that order, with a unit diagonal. Without it, errors are only weighted. */
  coupling?: Matrix;
  /** In that order: what a unit of an input's squared error still costs once it is made up for. */
  costs: Float32Array;
}

/**
 * The factor serves every grid whose blocks divide `blockSize`.
 * @param inputsPerToken The site's width over the tokens that were read. The nearer that is to 1,
 * the more of the Gram matrix is chance, and the more it is damped.
 */
export async function gptqFactor(
  gram: Gram,
  blockSize: number,
  inputsPerToken: number,
): Promise<GptqFactor> {
  const order = Int32Array.from(byLoudness(gram.diagonal, blockSize));
  // An input that was quiet on this text may be as loud as any on another.
  const { r, undamping } = await dampedFactor(
    await gram.upper(order),
    0.1 + inputsPerToken / 2,
    inputsPerToken,
  );
  const pivots = diagonal(r);
  const coupling = scaleRows(r, pivots.map((pivot) => 1 / pivot));
  return { order, coupling, costs: pivots.map((pivot) => undamping * pivot ** 2) };
}

/** `undamping` takes out what damping added to every cost, so that those of all tensors compare. */
async function dampedFactor(gram: Matrix, share: number, medianShare = 0) {
  const trace = () => sum([...diagonal(gram)]);
  const before = trace();
  damp(gram, share, medianShare);
  return { undamping: before / trace(), r: await cholesky(gram, { rounded: true }) };
}

/** For inputs that have nothing in common. */
export function diagonalFactor(costs: Float32Array): GptqFactor {
  return { order: Int32Array.from(costs.keys()), costs };
}

/** Keeps each block together, and each half of one, so that its scale can wait for its turn. */
function byLoudness(loudness: Float32Array, blockSize: number): number[] {
  const peak = (inputs: number[]) => Math.max(...inputs.map((input) => loudness[input]));
  const sorted = (from: number, to: number, size: number): number[] =>
    indices(0, (to - from) / size).map((part) => from + part * size)
      .map((start) => size === 1 ? [start] : sorted(start, start + size, size > 16 ? size / 2 : 1))
      .map((inputs) => ({ inputs, peak: peak(inputs) }))
      .sort((a, b) => a.peak - b.peak).flatMap(({ inputs }) => inputs);
  return sorted(0, loudness.length, blockSize);
}

/**
 * The same for a matrix's outputs, from the Gram matrix of their gradients. The model's KL is about
 * ½ tr(G E H Eᵀ) for an error E, so a row can make up for the rows before it too (YAQA, Tseng et al.
 * 2025). Rows go in batches, which keeps the work in matrix products.
 */
export interface OutputFactor {
  order: Int32Array;
  r: Matrix;
  batchRows: number;
  /** By row: what a unit of its squared error costs once later batches have made up for it. */
  costs: Float32Array;
}

/** As in `gptqFactor`, the fewer `tokens` gave the gradients, the more they are damped. */
export async function outputFactor(gram: Gram, tokens: number): Promise<OutputFactor> {
  const { diagonal: loudness, diagonal: { length: rows } } = gram;
  const order = Int32Array.from(loudness.keys()).sort((a, b) => loudness[a] - loudness[b]);
  const { r, undamping } = await dampedFactor(await gram.upper(order), 0.7 + 3 * rows / tokens);
  const batchRows = 2 * TASK_ROWS[0] * Math.ceil(rows / BATCHES / (2 * TASK_ROWS[0]));
  const costs = new Float32Array(rows);
  order.forEach((row, at) => {
    for (let i = at - at % batchRows; i <= at; i++) {
      costs[row] += undamping * r.values[i * rows + at] ** 2;
    }
  });
  return { order, r, batchRows, costs };
}

const kernels = cKernels("compress/quantize/gptq.c", {
  coupling_words: "i",
  pack_coupling: "b b i b",
  round_rows: "b b b i b i i b b b b b b b b b b b",
});

/** The matrices that read one site share its coupling. */
const packedCouplings = new WeakMap<Matrix, Promise<Float32Array>>();

async function packCoupling(coupling: Matrix): Promise<Float32Array> {
  const { coupling_words, pack_coupling } = await kernels();
  const packed = aligned(new Float32Array(coupling_words.here(coupling.columns) + 16));
  await onAllCores((counter) => pack_coupling(counter, coupling, coupling.columns, packed));
  return packed;
}

/** `rowLosses` has each row's Σ cost × error², for the errors that nothing made up for. */
export async function roundWithGptq(
  weight: Matrix,
  grid: Grid,
  { order, coupling, costs }: GptqFactor,
  outputs?: OutputFactor,
): Promise<{ blocks: Blocks; rowLosses: Float32Array }> {
  const { rows, columns, values } = weight;
  const { bits, blockSize, hasMin, scaleBits = 0, nonlinear } = grid;
  if (columns !== order.length || columns % (scaleBits ? SUPERBLOCK : blockSize)) {
    throw new RangeError(
      `Cannot round ${columns} inputs to this grid with a factor of ${order.length}`,
    );
  }
  const { round_rows } = await kernels();
  const packed = coupling && await packedCouplings.getOrInsertComputed(coupling, packCoupling);
  const each = (size: number) => new Float32Array(values.length / size);
  const blocks: Blocks = {
    ...grid,
    codes: new Int8Array(values.length),
    scales: each(blockSize),
    ...hasMin && { mins: each(blockSize) },
    ...scaleBits && { scaleUnits: each(SUPERBLOCK), ...hasMin && { minUnits: each(SUPERBLOCK) } },
  };
  const { codes, scales, mins, scaleUnits, minUnits } = blocks;
  const rowLosses = new Float32Array(rows);
  const described = Int32Array.of(
    bits,
    blockSize,
    +!!hasMin,
    scaleBits,
    +!!nonlinear,
    ...NONLINEAR_LEVELS,
  );

  async function round(rowIds: Int32Array, errors?: Matrix): Promise<void> {
    const [least, most] = TASK_ROWS;
    const taskRows = Math.min(most, least * Math.ceil(rowIds.length / kernelThreads() / least));
    const work = [described, values, columns, rowIds, rowIds.length, taskRows, order, coupling];
    const results = [errors, codes, scales, mins, scaleUnits, minUnits, rowLosses];
    const fitted = await onAllCores((counter) =>
      round_rows(counter, ...work, packed, costs, ...results)
    );
    if (!fitted.every(Boolean)) throw new Error("Not enough memory to round a matrix");
  }

  if (!outputs) {
    await round(Int32Array.from(rowLosses.keys()));
    return { blocks, rowLosses };
  }
  const { r, batchRows } = outputs;
  const errors = matrix(rows, columns);
  for (let from = rows - 1 - (rows - 1) % batchRows; from >= 0; from -= batchRows) {
    const to = Math.min(rows, from + batchRows);
    const [batch, done] = [[from, to], [to, rows]];
    // The shift that cancels most of what the finished rows cost: R₁₁⁻¹ R₁₂ E₂.
    const shares = matrix(to - from, rows - to);
    const inverse = invertTransposed(copyOf(view(r, batch, batch)));
    await addProduct(shares, inverse, view(r, batch, done), { transposeA: true });
    const shifts = rowRange(errors, from, to);
    await addProduct(shifts, shares, rowRange(errors, to, rows), { rounded: true });
    await round(outputs.order.subarray(from, to), shifts);
  }
  return { blocks, rowLosses };
}
