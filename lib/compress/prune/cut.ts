import { subGram } from "../../math/gram.ts";
import { indices } from "../../math/matrix.ts";
import type { Axis, TensorSpec } from "../../model/block.ts";
import { modelSpec, type Shape, tensorSpecs, type Transformer } from "../../model/transformer.ts";
import { selectAlong } from "../axes.ts";
import type { Gradients } from "../calibrate/gradients.ts";
import { prunedShape, type PruningPlan } from "./plan.ts";

/** Where a tensor of the pruned model comes from, and which indices of each axis stay. */
export function originOf(
  whole: Shape,
  plan: PruningPlan,
  spec: TensorSpec,
): { source: TensorSpec; picks: Partial<Record<Axis, number[]>> } {
  if (spec.layer === undefined) return { source: spec, picks: {} };
  const { source: layer, kvHeads, channels } = plan.layers[spec.layer];
  const source = tensorSpecs(whole).find((each) =>
    each.layer === layer && each.role === spec.role && each.parameter === spec.parameter
  )!;
  const group = whole.layers[layer].heads / whole.layers[layer].kvHeads || 0;
  const spans = (width: number) =>
    kvHeads.flatMap((head) => indices(head * width, (head + 1) * width));
  const [queries, keys] = [spans(group * whole.headWidth), spans(whole.headWidth)];
  return { source, picks: { queries, keys, mlp: channels } };
}

/** The model without what the plan removes, and with the weights that stay unchanged. */
export function cut(model: Transformer, plan: PruningPlan): Transformer {
  const shape = prunedShape(model.shape, plan);
  function read(name: string): Float32Array {
    const { source, picks } = originOf(model.shape, plan, modelSpec(shape).tensors.get(name)!);
    return selectAlong(source, model.read(source.name), picks);
  }
  return { shape, read };
}

/** The whole model's gradients, for the outputs that stay. */
export function cutGradients(gradients: Gradients, whole: Shape, plan: PruningPlan): Gradients {
  const origin = (spec: TensorSpec) => {
    const { source, picks } = originOf(whole, plan, spec);
    return { source, rows: picks[spec.axes[0]] ?? indices(0, spec.dims[0]) };
  };
  return {
    lookup: gradients.lookup,
    firstTokenWeight: (spec) => gradients.firstTokenWeight(origin(spec).source),
    squares(spec) {
      const { source, rows } = origin(spec);
      const squares = gradients.squares(source);
      return Float32Array.from(rows, (row) => squares[row]);
    },
    gram(spec) {
      const { source, rows } = origin(spec);
      const gram = gradients.gram(source);
      return gram && subGram(gram, rows);
    },
  };
}
