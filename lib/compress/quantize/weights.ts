import type { TensorSpec } from "../../model/block.ts";
import type { Shape, Transformer } from "../../model/transformer.ts";
import {
  type Blocks,
  type Grid,
  type Layout,
  paddedColumns,
  REST_BITS,
  type Weights,
  type WeightType,
} from "../../model/weights.ts";
import { indices, type Matrix, matrix, rowRange, select } from "../../math/matrix.ts";
import type { CalibratedModel } from "./balance.ts";
import { type GptqFactor, gptqFactor, roundWithGptq } from "./gptq.ts";
import { nearestScales, roundToGrid, searchScales } from "./grid.ts";
import { hasLoudHead } from "./mix.ts";

/**
 * At 8 bits the kernels' rounding of activations costs as much as the weights', so compensation is
 * futile, except in a loud head that could not be balanced.
 */
export function needsGptq(shape: Shape, spec: TensorSpec, type: WeightType): boolean {
  const unbalanced = hasLoudHead(shape) && spec.kind === "embedding" && type.name === "Q8_0";
  return !!type.grid && (type.grid.bits < 8 || unbalanced);
}

/**
 * A model as a file writer takes it, quantized a tensor at a time. A calibrated one
 * gets error compensation; any other gets a scale search unless `nearest` is set.
 */
export function quantizedWeights(
  model: Transformer | CalibratedModel,
  types: Layout["types"],
  nearest = false,
): Weights {
  const calibrated = (spec: TensorSpec) => "gram" in model && spec.input ? model : undefined;
  let latest: { site: string; factor: GptqFactor } | undefined;

  async function blocks(spec: TensorSpec): Promise<Blocks | undefined> {
    const { grid, twoStage } = types[spec.name];
    if (!grid) return undefined;
    const [rows, columns] = spec.dims;
    const weight = padded(matrix(rows, columns, model.read(spec.name)), rows, grid);
    const first = await round(spec, weight, grid);
    return twoStage ? { ...first, rest: remainder(weight, columns, first) } : first;
  }

  async function round(spec: TensorSpec, weight: Matrix, grid: Grid): Promise<Blocks> {
    if (nearest || !needsGptq(model.shape, spec, types[spec.name])) {
      return roundToGrid(weight, grid, nearestScales(weight, grid));
    }
    const balanced = calibrated(spec);
    if (!balanced) return roundToGrid(weight, grid, searchScales(weight, grid));
    const site = spec.input!;
    if (latest?.site !== site) {
      latest = {
        site,
        factor: await gptqFactor(padded(balanced.gram(site), weight.columns, grid)),
      };
    }
    return await roundWithGptq(weight, grid, latest.factor);
  }

  return {
    shape: model.shape,
    read: (name) => model.read(name),
    typeOf: (spec) => types[spec.name],
    blocks,
    importance: (spec) => calibrated(spec)?.squares(spec.input!),
    embeddingRestore: "gram" in model ? model.embeddingRestore : undefined,
  };
}

/** With zeros, to so many rows and to whole blocks. */
function padded(from: Matrix, rows: number, grid: Grid): Matrix {
  const columns = paddedColumns(from.columns, grid);
  if (columns === from.columns) return from;
  const result = matrix(rows, columns);
  for (let row = 0; row < from.rows; row++) {
    result.values.set(rowRange(from, row, row + 1).values, row * columns);
  }
  return result;
}

function remainder(weight: Matrix, columns: number, { codes, scales, blockSize }: Blocks): Blocks {
  const rest = select(weight, undefined, indices(0, columns));
  for (let row = 0, to = 0; row < rest.rows; row++) {
    for (let at = row * weight.columns, end = at + columns; at < end; at++) {
      rest.values[to++] -= codes[at] * scales[at / blockSize | 0];
    }
  }
  const grid = { bits: REST_BITS, blockSize: columns };
  return roundToGrid(rest, grid, nearestScales(rest, grid));
}
