import { indices } from "../../math/matrix.ts";
import { modelSpec, tensorSpecs, type Transformer } from "../../model/transformer.ts";
import { selectAlong } from "../axes.ts";
import { prunedShape, type PruningPlan } from "./plan.ts";

/** The model without what the plan removes, and with the weights that stay unchanged. */
export function cut(model: Transformer, plan: PruningPlan): Transformer {
  const shape = prunedShape(model.shape, plan);
  function read(name: string): Float32Array {
    const { layer, role, parameter } = modelSpec(shape).tensors.get(name)!;
    if (layer === undefined) return model.read(name);
    const { source, kvHeads, channels } = plan.layers[layer];
    const whole = tensorSpecs(model.shape)
      .find((spec) => spec.layer === source && spec.role === role && spec.parameter === parameter)!;
    const group = shape.layers[layer].heads / kvHeads.length;
    const spans = (width: number) =>
      kvHeads.flatMap((head) => indices(head * width, (head + 1) * width));
    return selectAlong(whole, model.read(whole.name), {
      queries: spans(group * shape.headWidth),
      keys: spans(shape.headWidth),
      mlp: channels,
    });
  }
  return { shape, read };
}
