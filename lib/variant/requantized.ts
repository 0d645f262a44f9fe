import { existsSync, statSync } from "node:fs";
import { join } from "node:path";
import { writeAtomically } from "../base/atomic.ts";
import { digest } from "../base/files.ts";
import { homePath } from "../base/paths.ts";
import { ALGORITHM_VERSION } from "../compress/method.ts";
import { readManifest, type Variant, writeManifest } from "./variant.ts";

/** A given GGUF file in a lower precision, built or found in the cache. */
export async function requantized(source: Variant, precision: string): Promise<Variant> {
  const id = digest(ALGORITHM_VERSION, source.id, precision);
  const folder = homePath("variants", id);
  if (!existsSync(folder)) {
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
