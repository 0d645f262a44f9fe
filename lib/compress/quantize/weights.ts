import { paddedGram } from "../../math/gram.ts";
import type { TensorSpec } from "../../model/block.ts";
import type { Shape, Transformer } from "../../model/transformer.ts";
import {
  type Blocks,
  isPlain,
  type Layout,
  paddedColumns,
  type Weights,
  type WeightType,
} from "../../model/weights.ts";
import { readMatrix } from "../calibrate/forward.ts";
import { gradientTokens } from "../method.ts";
import { isCalibrated } from "./allocate.ts";
import type { CalibratedModel } from "./balance.ts";
import {
  diagonalFactor,
  type GptqFactor,
  gptqFactor,
  outputFactor,
  roundWithGptq,
} from "./gptq.ts";
import { factorBlockSize, nearestScales, padded, roundToGrid, searchScales } from "./grid.ts";

/** GPT-2's head reads a few channels far louder than the rest, and GGUF cannot rescale a tied table. */
export function hasLoudHead({ family, tiedHead }: Shape): boolean {
  return family === "gpt2" && tiedHead;
}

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
  let latest: { key: string; factor: Promise<GptqFactor> } | undefined;

  async function blocks(spec: TensorSpec): Promise<Blocks | undefined> {
    const { grid } = types[spec.name];
    if (!grid || !isCalibrated(spec)) return undefined;
    // Only calibration fills the other grids. Without it, ggml's quantizer does.
    if (!isPlain(grid) && !("gram" in model)) return undefined;
    const [rows, columns] = spec.dims;
    const weight = padded(readMatrix(model, spec), rows, paddedColumns(columns, grid));
    if (nearest || !needsGptq(model.shape, spec, types[spec.name])) {
      return roundToGrid(weight, grid, nearestScales(weight, grid));
    }
    if (!("gram" in model)) {
      return roundToGrid(weight, grid, searchScales(weight, grid));
    }
    const inputs = await factorOf(model, spec, weight.columns, factorBlockSize(grid));
    const gram = model.gradientGram(spec);
    const outputs = gram && await outputFactor(gram, gradientTokens(model.tokens));
    return (await roundWithGptq(weight, grid, inputs, outputs)).blocks;
  }

  async function factorOf(
    model: CalibratedModel,
    { input }: TensorSpec,
    size: number,
    blockSize: number,
  ): Promise<GptqFactor> {
    if (!input) {
      return diagonalFactor(
        Float32Array.from({ length: size }, (_, i) => model.lookupCosts[i] ?? 0),
      );
    }
    const key = `${input} ${blockSize}`;
    if (latest?.key !== key) {
      // The old factor may be as large as the new one.
      latest = undefined;
      const gram = paddedGram(model.gram(input), size);
      latest = { key, factor: gptqFactor(gram, blockSize, size / model.tokens) };
    }
    return await latest.factor;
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
