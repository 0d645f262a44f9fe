import { FAMILIES } from "./families.ts";
import type { LayerShape, Shape } from "./transformer.ts";

/**
 * Half of a layer: a norm, matrices that widen its output, a mixing step, and a matrix back to the
 * residual stream. Names are those of modules, which take `.weight` and `.bias`.
 */
export interface Sublayer {
  kind: "attn" | "ffn";
  index: number;
  layer: LayerShape;
  norm: string;
  inputs: string[];
  output: string;
  /** The inputs of `output`. */
  hiddenWidth: number;
}

export function sublayersOf(shape: Shape): Sublayer[] {
  const widening = FAMILIES[shape.family].mlp === "swiglu" ? ["ffn_gate", "ffn_up"] : ["ffn_up"];
  return shape.layers.flatMap((layer, index) => {
    const half = (
      kind: Sublayer["kind"],
      inputs: string[],
      output: string,
      hiddenWidth: number,
    ) => ({
      kind,
      index,
      layer,
      norm: `blk.${index}.${kind}_norm`,
      inputs: inputs.map((name) => `blk.${index}.${name}`),
      output: `blk.${index}.${output}`,
      hiddenWidth,
    });
    return [
      half("attn", ["attn_q", "attn_k", "attn_v"], "attn_output", layer.heads * shape.headWidth),
      half("ffn", widening, "ffn_down", layer.mlpWidth),
    ];
  });
}

/**
 * Names the activations that a matrix reads: the norm before it, or the matrix's own module where
 * none is. Matrices of one site share statistics and a type.
 */
export function siteOf(tensorName: string): string {
  const module = tensorName.replace(/\.(weight|bias)$/, "");
  if (module === "output" || module === "token_embd") return "output_norm";
  return module.replace(/attn_[qkv]$/, "attn_norm").replace(/ffn_(gate|up)$/, "ffn_norm");
}
