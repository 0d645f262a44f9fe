// How much memory training takes.
import { InputError } from "../../base/errors.ts";
import { formatBytesApart } from "../../base/units.ts";
import { availableMemoryBytes } from "../../host/limits.ts";
import { sum } from "../../math/stats.ts";
import type { EncoderShape } from "../../model/encoder.ts";
import type { Shape } from "../../model/transformer.ts";
import { type Architecture, architectureOf, type Tensor } from "./architecture.ts";
import { BLOCK_BYTES, BLOCK_VALUES } from "./kernels.ts";
import { paddedColumns } from "./parameter.ts";
import type { NetworkOptions } from "./types.ts";
import { SCORED_ROWS } from "./vocabulary.ts";
import { treatmentOf } from "./weights.ts";

/** Adapters are there to save memory, so above this their activations are computed twice. */
const MOST_ADAPTER_ACTIVATION_BYTES = 2 ** 30;

function tensorBytes(tensor: Tensor, options: NetworkOptions): number {
  const { rows, columns } = tensor;
  // The weights, the gradient, two moments, and the copy that `model` gives.
  const trained = (rows: number, columns: number) => 5 * 4 * rows * paddedColumns(columns);
  const quantized = rows * Math.ceil(columns / BLOCK_VALUES) * BLOCK_BYTES;
  const rank = options.adapterRank ?? 0;
  return {
    trained: trained(rows, columns),
    frozen: 2 * 4 * rows * paddedColumns(columns),
    quantized,
    adapted: quantized + trained(rank, columns) + trained(rows, rank),
  }[treatmentOf(tensor, options)];
}

function bytesOf(model: Architecture, options: NetworkOptions) {
  const { width, vocabSize, tensors, sublayers, head } = model;
  const { maxTokens, trainsTables, frozenLayers = 0 } = options;
  const saved = sublayers.map(({ inputs, output, headNorms }) => {
    const widened = sum(inputs.map((name) => tensors.get(`${name}.weight`)!.rows));
    const hidden = tensors.get(`${output}.weight`)!.columns;
    return 4 * maxTokens * (3 * width + (headNorms.length ? 2 : 1) * widened + hidden);
  });
  const all = [...tensors.values()];
  const reading = 4 * Math.max(...all.map(({ rows, columns }) => rows * columns));
  const scoring = head ? 6 * Math.min(maxTokens, SCORED_ROWS) * vocabSize : 0;
  const residuals = 4 * maxTokens * width * (sublayers.length + 8);
  const working = 3 * Math.max(0, ...saved) + scoring + residuals;
  return {
    least: sum(all.map((tensor) => tensorBytes(tensor, options))) + reading + working,
    activations: sum(saved.slice(trainsTables ? 0 : 2 * frozenLayers)),
  };
}

/** The least that a network needs. With room for its activations too, it computes them once. */
export function trainingBytes(shape: Shape | EncoderShape, options: NetworkOptions): number {
  return bytesOf(architectureOf(shape), options).least;
}

/** Whether the way back must compute each sublayer again. Refuses what cannot fit even so. */
export function mustRecompute(model: Architecture, options: NetworkOptions): boolean {
  const { least, activations } = bytesOf(model, options);
  const { memoryBytes = availableMemoryBytes(), adapterRank } = options;
  if (least > memoryBytes) {
    const [needed, free] = formatBytesApart(least, memoryBytes);
    throw new InputError(
      `Not enough memory to train this model: it needs ${needed} and ${free} are free. ` +
        "Start from a smaller model, or free some memory",
    );
  }
  return least + activations > memoryBytes ||
    Boolean(adapterRank) && activations > MOST_ADAPTER_ACTIVATION_BYTES;
}
