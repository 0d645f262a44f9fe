import { tensorSpecs } from "../../model/transformer.ts";
import { indices, matrix, select } from "../../onnx/algebra.ts";
import type { CalibratedModel } from "./balance.ts";

/**
 * The same function with the residual stream's channels sorted by how loud they reach the head.
 * Where a tied table cannot be rescaled, this at least gathers the loud channels into one block,
 * rather than let each coarsen a block of quiet ones.
 */
export function withLoudChannelsTogether(model: CalibratedModel): CalibratedModel {
  const loudness = model.squares("output_norm");
  const order = indices(0, loudness.length).sort((a, b) => loudness[a] - loudness[b]);
  const rowCounts = new Map(tensorSpecs(model.shape).map(({ name, dims }) => [name, dims[0]]));
  const byColumn = (values: Float32Array) =>
    select(matrix(values.length / order.length, order.length, values), undefined, order).values;
  const readsResidual = (site: string) => site.endsWith("_norm");
  return {
    shape: model.shape,
    read(name) {
      const values = model.read(name);
      if (/(attn_output|ffn_down)\./.test(name)) {
        const rows = rowCounts.get(name)!;
        return select(matrix(rows, values.length / rows, values), order).values;
      }
      const hidden = /attn_[qk]_norm|(attn_[qkv]|ffn_gate|ffn_up)\.bias/.test(name);
      return hidden ? values : byColumn(values);
    },
    squares: (site) => readsResidual(site) ? byColumn(model.squares(site)) : model.squares(site),
    gram: (site) => readsResidual(site) ? select(model.gram(site), order, order) : model.gram(site),
  };
}
