// The file that llama.cpp's own tools make of a model: the yardstick of `optimize`.
import { basename } from "node:path";
import { requireDiskSpace, writeAtomically } from "../base/atomic.ts";
import { digest } from "../base/files.ts";
import { homePath } from "../base/paths.ts";
import { ALGORITHM_VERSION } from "../compress/method.ts";
import type { Checkpoint } from "../model/checkpoint.ts";
import { parameterCount, type Shape } from "../model/transformer.ts";
import type { Layout } from "../model/weights.ts";
import { RUNTIMES } from "../runtimes/registry.ts";
import { isCached } from "./integrity.ts";
import { layoutBytes, layoutOf } from "./recipe.ts";
import { readManifest, type Recipe, type Variant, writeManifest } from "./variant.ts";

export const STOCK_RECIPE: Recipe = { runtime: "gguf", precision: "q4_k_m", prune: 0 };
export const STOCK_METHOD = "stock";
export const IMPORTANCE_TOKENS = 2048;

export function stockLayout(shape: Shape): Layout {
  return layoutOf(shape, STOCK_RECIPE, { calibrated: false });
}

/** llama-quantize's types, rounded by ggml with importance weights, and nothing of Lathe's own. */
export async function stockVariant(checkpoint: Checkpoint): Promise<Variant> {
  const { model, shape, fingerprint, folder: tokenizerFolder } = checkpoint;
  const id = digest(ALGORITHM_VERSION, fingerprint, STOCK_METHOD);
  const folder = homePath("variants", id);
  if (!await isCached(folder)) {
    const layout = stockLayout(shape);
    await requireDiskSpace(homePath("variants"), layoutBytes(layout), `the stock file of ${model}`);
    const { inputSquares } = await import("../compress/calibrate/importance.ts");
    const squares = await inputSquares(checkpoint, IMPORTANCE_TOKENS);
    await writeAtomically(folder, async (scratch) => {
      await Deno.mkdir(scratch);
      const bytes = await RUNTIMES[STOCK_RECIPE.runtime].write(scratch, {
        shape,
        read: (name) => checkpoint.read(name),
        typeOf: ({ name }) => layout.types[name],
        blocks: () => Promise.resolve(undefined),
        importance: ({ input }) => squares.get(input!),
      }, { name: basename(model), precision: STOCK_RECIPE.precision, tokenizerFolder });
      const parameters = parameterCount(shape);
      const sizes = { bytes, parameters, bits_per_weight: 8 * layoutBytes(layout) / parameters };
      await writeManifest(scratch, {
        id,
        model,
        ...STOCK_RECIPE,
        method: STOCK_METHOD,
        ...sizes,
        layout,
      });
    });
  }
  return { ...await readManifest(folder), model };
}
