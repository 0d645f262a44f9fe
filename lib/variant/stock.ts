// The yardstick of `optimize`: what llama.cpp's own tools make of a model.
import type { Shape } from "../model/transformer.ts";
import type { Layout } from "../model/weights.ts";
import { layoutOf } from "./recipe.ts";
import type { Recipe } from "./variant.ts";

export const STOCK_METHOD = "stock";
export const STOCK_RECIPE: Recipe = {
  runtime: "gguf",
  precision: "q4_k_m",
  prune: 0,
  method: STOCK_METHOD,
};

export function stockLayout(shape: Shape): Layout {
  return layoutOf(shape, STOCK_RECIPE, { calibrated: false });
}
