// Removes an encoder's least important layers, and then channels of the MLPs that are left.
import { indices, matrix, select } from "../../math/matrix.ts";
import { sum } from "../../math/stats.ts";
import type { EncoderModel, EncoderShape } from "../../model/encoder.ts";
import type { LayerImportance } from "../network/types.ts";

/** Of what is removed, whole layers make up about this much. */
const DEPTH_SHARE = 2 / 3;
/** A layer goes whole before the MLPs are left with less than this. */
const LEAST_MLP_SHARE = 1 / 4;
/** The engine's block of weights. */
const CHANNEL_STEP = 32;

/** Those of the layers' matrices. */
export function blockWeights({ width, headWidth, layers }: EncoderShape): number {
  return sum(layers.map(({ heads, mlpWidth }) => width * (4 * heads * headWidth + 2 * mlpWidth)));
}

/** A model with at most `weights` in its blocks, or else the smallest that there is. */
export function pruneEncoder(
  model: EncoderModel,
  importance: readonly Pick<LayerImportance, "layer" | "channels">[],
  weights: number,
): EncoderModel {
  const { shape } = model;
  const ranked = indices(0, shape.layers.length)
    .sort((a, b) => importance[b].layer - importance[a].layer);
  const share = 1 - weights / blockWeights(shape);
  const planOf = (count: number) => {
    const kept = ranked.slice(0, count).sort((a, b) => a - b);
    const layers = kept.map((layer) => shape.layers[layer]);
    const excess = blockWeights({ ...shape, layers }) - weights;
    const mlpShare = 1 - excess / (2 * shape.width * sum(layers.map(({ mlpWidth }) => mlpWidth)));
    return { kept, mlpShare };
  };
  let count = Math.ceil(ranked.length * (1 - DEPTH_SHARE * share) - 1e-9);
  while (count > 1 && planOf(count).mlpShare < LEAST_MLP_SHARE) count--;
  const { kept, mlpShare } = planOf(count);
  const channels = kept.map((layer) => {
    const { mlpWidth } = shape.layers[layer], scores = importance[layer].channels;
    const steps = Math.max(1, Math.floor(mlpShare * mlpWidth / CHANNEL_STEP + 1e-9));
    return indices(0, mlpWidth).sort((a, b) => scores[b] - scores[a])
      .slice(0, steps * CHANNEL_STEP).sort((a, b) => a - b);
  });
  const layers = kept.map((layer, at) => ({
    ...shape.layers[layer],
    mlpWidth: channels[at].length,
  }));
  return {
    shape: { ...shape, layers },
    read(name) {
      const [, at, part] = /^blk\.(\d+)\.(.+)$/.exec(name) ?? [];
      if (!part) return model.read(name);
      const values = model.read(`blk.${kept[+at]}.${part}`);
      const { mlpWidth } = shape.layers[kept[+at]], other = values.length / mlpWidth;
      return part.startsWith("ffn_up.")
        ? select(matrix(mlpWidth, other, values), channels[+at]).values
        : part === "ffn_down.weight"
        ? select(matrix(other, mlpWidth, values), undefined, channels[+at]).values
        : values;
    },
  };
}
