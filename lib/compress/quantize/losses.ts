// Predicts the KL that each tensor would cost under each type.
import { progress } from "../../base/progress.ts";
import { overlapped } from "../../math/c_kernels.ts";
import { type Gram, paddedGram, subGram } from "../../math/gram.ts";
import { indices, type Matrix, matrix, select } from "../../math/matrix.ts";
import { sum } from "../../math/stats.ts";
import type { TensorSpec } from "../../model/block.ts";
import { type Grid, paddedColumns, SUPERBLOCK, type WeightType } from "../../model/weights.ts";
import { rowSquares } from "../calibrate/moments.ts";
import { gradientTokens } from "../method.ts";
import { type TensorLosses } from "./allocate.ts";
import type { CalibratedModel } from "./balance.ts";
import { diagonalFactor, gptqFactor, outputFactor, roundWithGptq } from "./gptq.ts";
import { factorBlockSize, padded } from "./grid.ts";

const SAMPLE_ROWS = 64;
/** A wider site is judged by this many of its inputs, since factoring takes time by the cube. */
const SAMPLE_COLUMNS = 2048;

type MatrixSpec = Pick<TensorSpec, "name" | "dims" | "input">;

/** As much of a `CalibratedModel` as can be known of a model that has no description. */
interface WeighedModel<Spec>
  extends Pick<CalibratedModel, "tokens" | "read" | "gram" | "squares" | "lookupCosts"> {
  gradientSquares(spec: Spec): Float32Array;
  gradientGram(spec: Spec): Gram | undefined;
}

/**
 * Rounds a sample of each tensor to each of its types. An error costs what compensation leaves of it
 * along the inputs, times what the gradients say of its row. Losses are taken to add up.
 */
export async function measureLosses<Spec extends MatrixSpec>(
  model: WeighedModel<Spec>,
  all: readonly Spec[],
  typesOf: (spec: Spec) => WeightType[],
): Promise<TensorLosses> {
  const quantized = all.filter((spec) => typesOf(spec).some(({ grid }) => grid));
  using bar = progress("Weighing each tensor", quantized.length);
  const losses: TensorLosses = Object.fromEntries(quantized.map(({ name }) => [name, {}]));
  async function weigh(specs: Spec[]): Promise<void> {
    const [{ input: site, dims: [, width] }] = specs;
    const grids = specs.flatMap(typesOf).flatMap(({ grid }) => grid ?? []);
    const blockSize = Math.max(...grids.map(factorBlockSize));
    const columns = sampleColumns(width);
    const size = paddedColumns(columns.length, { bits: 0, blockSize });
    const { order, costs } = site
      ? await gptqFactor(
        paddedGram(subGram(model.gram(site), columns), size),
        blockSize,
        width / model.tokens,
      )
      : diagonalFactor(
        Float32Array.from(indices(0, size), (at) => model.lookupCosts[columns[at]] ?? 0),
      );
    const squares = site ? model.squares(site) : undefined;
    for (const spec of specs) {
      const { sample, rowCosts } = await sampleRows(model, spec);
      const narrow = padded(select(sample, undefined, columns), sample.rows, size);
      const kl = (rowLosses: Float32Array) =>
        sum(rowCosts.map((cost, row) => cost * rowLosses[row])) / 2;
      for (const type of typesOf(spec)) {
        const { grid } = type;
        losses[spec.name][type.name] = !grid
          ? 0
          : kl((await roundWithGptq(narrow, grid, { order, costs })).rowLosses) * width /
              columns.length +
            (squares ? kl(activationErrors(sample, grid, squares)) : 0);
      }
      bar.advance();
    }
  }
  const bySite = Map.groupBy(quantized, ({ input, name }) => input ?? name).values();
  for await (const _ of overlapped(bySite, weigh));
  return losses;
}

/** Whole superblocks, evenly spaced. */
function sampleColumns(width: number): number[] {
  if (width <= SAMPLE_COLUMNS) return indices(0, width);
  const [available, wanted] = [Math.floor(width / SUPERBLOCK), SAMPLE_COLUMNS / SUPERBLOCK];
  return indices(0, wanted).map((i) => Math.ceil((i + 1) * available / wanted - 1) * SUPERBLOCK)
    .flatMap((start) => indices(start, start + SUPERBLOCK));
}

/** Draws rows in proportion to what they are likely to lose, each with the cost that it stands for. */
async function sampleRows<Spec extends MatrixSpec>(
  model: WeighedModel<Spec>,
  spec: Spec,
): Promise<{ sample: Matrix; rowCosts: number[] }> {
  const weight = matrix(spec.dims[0], spec.dims[1], model.read(spec.name));
  const gram = model.gradientGram(spec);
  const costs = gram
    ? (await outputFactor(gram, gradientTokens(model.tokens))).costs
    : model.gradientSquares(spec);
  const glimpse = select(
    weight,
    undefined,
    indices(0, 32).map((i) => Math.floor(i * weight.columns / 32)),
  );
  const shares = [...rowSquares(glimpse)].map((square, row) => square * costs[row] + 1e-30);
  const step = sum(shares) / SAMPLE_ROWS;
  const rows: number[] = [];
  let reached = step / 2;
  shares.forEach((share, row) => {
    for (reached += share; reached >= step; reached -= step) rows.push(row);
  });
  return {
    sample: select(weight, rows),
    rowCosts: rows.map((row) => costs[row] * step / shares[row]),
  };
}

/** The kernels round activations to 8 bits, in steps that follow the loudest value of a block. */
function activationErrors(sample: Matrix, grid: Grid, squares: Float32Array): Float32Array {
  const size = grid.scaleBits ? SUPERBLOCK : grid.blockSize;
  const errors = new Float32Array(sample.rows);
  for (let from = 0; from < squares.length; from += size) {
    const block = [...squares.subarray(from, from + size)];
    const peak = Math.max(...block) + 2 * Math.log(size) * sum(block) / block.length;
    rowSquares(select(sample, undefined, indices(from, from + block.length)))
      .forEach((square, row) => errors[row] += square * peak / (12 * 127 ** 2));
  }
  return errors;
}
