// Gives each tensor the type that loses least within a budget.
import { leastLossWithin, tradeOffPicks } from "../../math/knapsack.ts";
import { sum } from "../../math/stats.ts";
import type { TensorSpec } from "../../model/block.ts";
import { elementCount, modelSpec, type Shape, tensorSpecs } from "../../model/transformer.ts";
import type { FileFormat, Layout, WeightType } from "../../model/weights.ts";

/** By tensor and then by the name of a type: the KL that it is predicted to cost, in nats a token. */
export type TensorLosses = Record<string, Record<string, number>>;

function tensorBytes(spec: TensorSpec, type: WeightType): number {
  return elementCount(spec) * type.bitsPerWeight / 8;
}

/** Neighbours among `tradeOffLayouts` differ in cost by this share or more. */
const SPACING = 0.015;

/** The layout with the least loss that takes no more than `bytes`, or nothing if there is none. */
export function allocate(
  shape: Shape,
  format: FileFormat,
  losses: TensorLosses,
  bytes: number,
): Layout | undefined {
  const picks = leastLossWithin(optionsOf(shape, format, losses, tensorBytes), bytes);
  return picks && layoutFrom(shape, picks);
}

/** Ever cheaper layouts, each with the least loss for its cost. A cost of `Infinity` is never taken. */
export function tradeOffLayouts(
  shape: Shape,
  format: FileFormat,
  losses: TensorLosses,
  costOf: typeof tensorBytes,
): Layout[] {
  return tradeOffPicks(optionsOf(shape, format, losses, costOf), SPACING)
    .map((picks) => layoutFrom(shape, picks));
}

/** For each group of tensors that must share a type, the types that it can have. */
function optionsOf(
  shape: Shape,
  format: FileFormat,
  losses: TensorLosses,
  costOf: typeof tensorBytes,
) {
  const groups = Map.groupBy(tensorSpecs(shape), (spec) => format.groupOf(shape, spec));
  return [...groups.values()].map((specs) =>
    format.choices(shape, specs[0]).map((type) => ({
      specs,
      type,
      cost: sum(specs.map((spec) => costOf(spec, type))),
      loss: sum(specs.map((spec) => lossOf(losses, spec, type))),
    })).filter(({ cost, loss }) => Number.isFinite(cost + loss))
  );
}

function layoutFrom(shape: Shape, picks: { specs: TensorSpec[]; type: WeightType }[]): Layout {
  const types = picks.flatMap(({ specs, type }) => specs.map(({ name }) => [name, type]));
  return { shape, types: Object.fromEntries(types) };
}

/** The KL of a layout from the unquantized model of its shape. */
export function predictedLoss({ shape, types }: Layout, losses: TensorLosses): number {
  return sum(tensorSpecs(shape).map((spec) => lossOf(losses, spec, types[spec.name])));
}

/** Infinite for a type that was not measured. */
function lossOf(losses: TensorLosses, { name, kind }: TensorSpec, type: WeightType): number {
  return !type.grid || kind === "draft" ? 0 : losses[name]?.[type.name] ?? Infinity;
}

/** Calibration gathers nothing for a draft head or for the table of per-layer embeddings. */
export function isCalibrated({ kind }: Pick<TensorSpec, "kind">): boolean {
  return kind !== "draft" && kind !== "layer_table";
}

/**
 * Each value of the table of per-layer embeddings multiplies one input of a matrix, so an error in it
 * is taken to cost what the same relative error in that matrix does.
 */
export function withTableLosses(shape: Shape, losses: TensorLosses): TensorLosses {
  const { layerInputs, sublayers } = modelSpec(shape);
  const readers = sublayers.filter((each) => each.kind === "mlp" && each.readsLayerInput)
    .map(({ output }) => losses[output.weight.name] ?? {});
  const parts = (layerInputs?.table ?? []).map(({ name }, _, { length }) => {
    const lossIn = (type: string) => sum(readers.map((own) => own[type])) / length;
    return [name, Object.fromEntries(Object.keys(readers[0]).map((type) => [type, lossIn(type)]))];
  });
  return { ...losses, ...Object.fromEntries(parts) };
}

/** The size of the smallest layout. */
export function leastBytes(shape: Shape, format: FileFormat): number {
  return sum(
    tensorSpecs(shape).map((spec) =>
      Math.min(...format.choices(shape, spec).map((type) => tensorBytes(spec, type)))
    ),
  );
}

/** About the share of its energy that a normal weight loses. Every bit quarters it. */
function relativeError({ grid }: WeightType): number {
  if (!grid) return 0;
  const fit = grid.hasMin ? 0.77 : grid.nonlinear ? 0.85 : 1;
  return 0.0068 * 4 ** (4 - grid.bits) * fit * (grid.blockSize / 32) ** 0.25;
}

/** For a model that has not been calibrated, every tensor counts alike. These foretell no KL. */
export function typicalLosses(shape: Shape, format: FileFormat): TensorLosses {
  return Object.fromEntries(
    tensorSpecs(shape).map((spec) => {
      // The head does the work of many layers, unlike a table that is only looked up.
      const weight = spec.layer === undefined && spec.input ? shape.layers.length : 1;
      const losses = format.choices(shape, spec).map((
        type,
      ) => [type.name, weight * relativeError(type)]);
      return [spec.name, Object.fromEntries(losses)];
    }),
  );
}
