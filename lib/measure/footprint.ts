import { z } from "zod";
import { sum } from "../math/stats.ts";
import {
  cacheValuesPerToken,
  elementCount,
  headName,
  modelSpec,
  parameterCount,
  stateValues,
  tensorSpecs,
} from "../model/transformer.ts";
import type { Layout } from "../model/weights.ts";

const count = z.number().nonnegative();
const size = z.number().positive();

/** A layout boiled down to what its cost depends on, small enough to go in every stored row. */
export const FOOTPRINT = z.object({
  family: z.string(),
  layers: size,
  width: size,
  head_width: size,
  vocab_size: size,
  context_tokens: size,
  /** These three are means over the layers. Heads count as `head_width` wide. */
  heads: size,
  kv_heads: size,
  mlp_width: size,
  /** Counts of weights by type: in the layers, in the output head, and those not read whole. */
  weights: z.array(
    z.object({ type: z.string(), bits: size, layers: count, head: count, tables: count }),
  ).min(1),
  tied_head: z.boolean(),
  /** What recurrent layers carry from one token of a sequence to the next. */
  state_values: count.optional(),
  /** The share of the layers' weights that follows the last layer with a cache of its own. */
  sharing_share: count.max(1).optional(),
});
export type Footprint = z.infer<typeof FOOTPRINT>;

export function footprintOf({ shape, types }: Layout): Footprint {
  const weights = new Map<string, Footprint["weights"][number]>();
  // Both engines read a row of per-layer embeddings from the file when they need it.
  for (const spec of tensorSpecs(shape).filter(({ kind }) => kind !== "layer_table")) {
    const { name: type, bitsPerWeight: bits } = types[spec.name];
    if (!weights.has(type)) weights.set(type, { type, bits, layers: 0, head: 0, tables: 0 });
    const use = ["matrix", "router", "layer_projection"].includes(spec.kind)
      ? "layers"
      : spec.name === headName(shape)
      ? "head"
      : "tables";
    const own = weights.get(type)!;
    const held = own.layers + own.head + own.tables;
    const count = elementCount(spec);
    // Padding makes the bits of one type differ between matrices.
    own.bits = rounded((own.bits * held + bits * count) / (held + count), 6);
    // The experts that a token passes by take memory and no time, as a table does.
    const idle = spec.experts ? count - count / spec.experts.count * spec.experts.used : 0;
    own[use] += count - idle;
    own.tables += idle;
  }
  const { layers, headWidth } = shape;
  const mean = (total: number) => rounded(total / layers.length, 6);
  const queries = sum(layers.map((layer) => layer.heads * (layer.headWidth ?? headWidth)));
  const states = sum(modelSpec(shape).sublayers.map(stateValues));
  const sharing = tensorSpecs(shape).filter(({ kind, layer }) =>
    kind === "matrix" && layers[layer!].cacheOf !== undefined
  );
  return {
    family: shape.family,
    layers: shape.layers.length,
    width: shape.width,
    head_width: shape.headWidth,
    vocab_size: shape.vocabSize,
    context_tokens: shape.contextTokens,
    heads: mean(queries / headWidth),
    kv_heads: mean(cacheValuesPerToken(shape) / 2 / headWidth),
    mlp_width: mean(sum(layers.map(({ mlpWidth }) => mlpWidth))) * (shape.experts?.used ?? 1),
    weights: [...weights.values()],
    tied_head: shape.tiedHead,
    ...states && { state_values: states },
    ...sharing.length &&
      { sharing_share: rounded(sum(sharing.map(elementCount)) / parameterCount(shape, "matrix")) },
  };
}

export function rounded(value: number, digits = 4): number {
  return Number(value.toPrecision(digits));
}
