import { compile } from "../variant/compile.ts";
import { resolveTarget } from "../variant/target.ts";
import type { Variant } from "../variant/variant.ts";

/** The targets, or without any, the model in `precision` on both runtimes. */
export async function variantsToServe(
  targets: string[],
  model = "distilbert/distilgpt2",
  precision = "q4",
): Promise<Variant[]> {
  const variants = [];
  for (const target of targets) variants.push(await resolveTarget(target));
  for (const runtime of targets.length ? [] : ["onnx", "gguf"] as const) {
    variants.push(await compile(model, { runtime, precision }));
  }
  return variants;
}
