import { sum } from "../../math/stats.ts";
import { modelSpec } from "../../model/transformer.ts";
import { subGram } from "../../math/gram.ts";
import { columnSquares, indices } from "../../math/matrix.ts";
import { selectAlong } from "../axes.ts";
import { readMatrix } from "../calibrate/forward.ts";
import type { CalibratedModel } from "./balance.ts";

const BLOCK = 32;

/**
 * The same function with the residual stream's channels sorted by how loud they reach the head.
 * Where a tied table cannot be rescaled, this at least gathers the loud channels into one block,
 * rather than let each coarsen a block of quiet ones.
 */
export function withLoudChannelsTogether(model: CalibratedModel): CalibratedModel {
  const { sublayers, outputNorm, head, tensors } = modelSpec(model.shape);
  const order = orderOf(model.squares(outputNorm.site), columnSquares([readMatrix(model, head)]));
  const residuals = [...order, ...order.map((channel) => order.length + channel)];
  const readsResidual = (site: string) =>
    site === outputNorm.site || sublayers.some(({ inputs }) => inputs[0].input === site);
  const sorted = (values: Float32Array) => Float32Array.from(order, (i) => values[i]);
  return {
    shape: model.shape,
    tokens: model.tokens,
    read: (name) =>
      selectAlong(tensors.get(name)!, model.read(name), { residual: order, residuals }),
    squares(site) {
      const squares = model.squares(site);
      return readsResidual(site) ? sorted(squares) : squares;
    },
    gradientSquares(spec) {
      const squares = model.gradientSquares(spec);
      return spec.axes[0] === "residual" ? sorted(squares) : squares;
    },
    gradientGram(spec) {
      const gram = model.gradientGram(spec);
      return gram && spec.axes[0] === "residual" ? subGram(gram, order) : gram;
    },
    get lookupCosts() {
      return sorted(model.lookupCosts);
    },
    gram: (site) => readsResidual(site) ? subGram(model.gram(site), order) : model.gram(site),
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
