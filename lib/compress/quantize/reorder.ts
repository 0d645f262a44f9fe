import { sum } from "../../math/stats.ts";
import { headName, tensorSpecs } from "../../model/transformer.ts";
import { columnSquares, indices, matrix, select } from "../../math/matrix.ts";
import { type CalibratedModel } from "./balance.ts";

const BLOCK = 32;

/**
 * The same function with the residual stream's channels sorted by how loud they reach the head.
 * Where a tied table cannot be rescaled, this at least gathers the loud channels into one block,
 * rather than let each coarsen a block of quiet ones.
 */
export function withLoudChannelsTogether(model: CalibratedModel): CalibratedModel {
  const { vocabSize, width } = model.shape;
  const head = matrix(vocabSize, width, model.read(headName(model.shape)));
  const order = orderOf(model.squares("output_norm"), columnSquares([head]));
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

/** From quiet to loud, except that the loudest few share their block with the smallest weights. */
function orderOf(loudness: Float32Array, weightSquares: Float32Array): number[] {
  const sorted = indices(0, loudness.length).sort((a, b) => loudness[a] - loudness[b]);
  const orders = indices(1, BLOCK + 1).map((loud) => {
    const others = sorted.slice(0, -loud);
    const mates = others.toSorted((a, b) => weightSquares[a] - weightSquares[b]).slice(
      0,
      BLOCK - loud,
    );
    return [...others.filter((each) => !mates.includes(each)), ...mates, ...sorted.slice(-loud)];
  });
  // Each side of a product is rounded to steps that follow the largest value in its block.
  const errors = orders.map((order) =>
    sum([...Map.groupBy(order, (_, at) => Math.floor(at / BLOCK)).values()].map((block) => {
      const [x, w] = [loudness, weightSquares].map((of) => block.map((channel) => of[channel]));
      return Math.max(...x) * sum(w) + Math.max(...w) * sum(x);
    }))
  );
  return orders[errors.indexOf(Math.min(...errors))];
}
