import { RUNTIME_NAMES } from "../../../lib/runtimes/registry.ts";
import { compile } from "../../../lib/variant/compile.ts";
import { resolveTarget } from "../../../lib/variant/target.ts";
import type { Variant } from "../../../lib/variant/variant.ts";

/** The targets, or without any, the model in `precision` on both runtimes. */
export async function variantsToServe(
  targets: string[],
  model = "distilbert/distilgpt2",
  precision = "q4",
): Promise<Variant[]> {
  const variants = [];
  for (const target of targets) variants.push(await resolveTarget(target));
  for (const runtime of targets.length ? [] : RUNTIME_NAMES) {
    variants.push(await compile(model, { runtime, precision }));
  }
  return variants;
}
