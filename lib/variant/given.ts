import { existsSync } from "node:fs";
import { userPath } from "../base/paths.ts";
import { isGgufTarget, locateGguf } from "../runtimes/gguf/source.ts";
import { checkVariant } from "./integrity.ts";
import { type Variant, variantFolder } from "./variant.ts";

/** The variant that a compiled path or a GGUF file is. Nothing for a checkpoint. */
export async function readyVariant(target: string): Promise<Variant | undefined> {
  const folder = variantFolder(target);
  if (folder) return (await checkVariant(folder, { allowEdits: true })).variant;
  return isGgufTarget(target) ? await givenVariant(target) : undefined;
}

/** A GGUF file that Lathe did not make, as a variant. It stays where it is. */
export async function givenVariant(target: string): Promise<Variant> {
  const path = await locateGguf(target);
  const described = await (await import("../runtimes/gguf/describe.ts")).describeGguf(path);
  return {
    bits_per_weight: 8 * described.bytes / described.parameters,
    ...described,
    path,
    model: existsSync(userPath(target)) ? path : target,
    runtime: "gguf",
    prune: 0,
    method: "given",
  };
}
