import { statSync } from "node:fs";
import { join } from "node:path";
import { writeAtomically } from "../base/atomic.ts";
import { InputError } from "../base/errors.ts";
import { digest } from "../base/files.ts";
import { homePath } from "../base/paths.ts";
import { ALGORITHM_VERSION, type CompressionSettings } from "../compress/method.ts";
import { givenVariant } from "./given.ts";
import { isCached } from "./integrity.ts";
import { checkRecipe, mixShare, targetBits } from "./recipe.ts";
import { readManifest, type Recipe, type Variant, writeManifest } from "./variant.ts";

/** What `compile` makes of a GGUF file. It refuses the options that need a checkpoint. */
export async function compileGguf(
  target: string,
  { runtime = "gguf", precision, prune, method, calibration }:
    & Partial<Recipe>
    & CompressionSettings,
): Promise<Variant> {
  if (!precision) {
    throw new InputError(
      `${target} is a GGUF file: give the --precision to round it to, like q4_k_m`,
    );
  }
  const recipe = checkRecipe({ runtime, precision, prune });
  const refused = Object.entries({
    [`--runtime ${runtime}`]: runtime !== "gguf",
    "--prune": recipe.prune > 0,
    [`--precision ${precision}`]: !!(mixShare(recipe.precision) ?? targetBits(recipe.precision)),
    "--method calibrated": method === "calibrated",
    "--calibration": calibration !== undefined,
  }).find(([, given]) => given)?.[0];
  if (refused) throw new InputError(`${refused} needs a checkpoint, and ${target} is a GGUF file`);
  return await requantized(await givenVariant(target), recipe.precision);
}

/** A given GGUF file in a lower precision, built or found in the cache. */
export async function requantized(source: Variant, precision: string): Promise<Variant> {
  const id = digest(ALGORITHM_VERSION, source.id, precision);
  const folder = homePath("variants", id);
  if (!await isCached(folder)) {
    const { requantizeGguf } = await import("../runtimes/llama_cpp/requantize.ts");
    const { describeGguf } = await import("../runtimes/gguf/describe.ts");
    await writeAtomically(folder, async (scratch) => {
      await Deno.mkdir(scratch);
      const path = join(scratch, "model.gguf");
      await requantizeGguf(source.path, path, precision);
      const { parameters, layout } = await describeGguf(path);
      const bytes = statSync(path).size;
      const { model, runtime, prune } = source;
      const sizes = { bytes, parameters, bits_per_weight: 8 * bytes / parameters };
      await writeManifest(scratch, {
        id,
        model,
        runtime,
        precision,
        prune,
        method: "requantized",
        ...sizes,
        layout,
      });
    });
  }
  return { ...await readManifest(folder), model: source.model };
}
