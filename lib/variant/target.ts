// From what a user names to a variant, and from a variant to a loaded model.
import { existsSync } from "node:fs";
import { basename, dirname } from "node:path";
import { userPath } from "../base/paths.ts";
import type { EngineSettings, LoadedModel } from "../runtimes/engine.ts";
import { isGgufTarget } from "../runtimes/gguf/source.ts";
import { RUNTIMES } from "../runtimes/registry.ts";
import { givenVariant } from "./given.ts";
import { isVariantPath, readManifest, type Variant } from "./variant.ts";

/**
 * The variant that a `TARGET` names: a compiled path, a GGUF file, or a model, which means its f32
 * form. A model that is to run on a GPU means its f16 form.
 */
export async function resolveTarget(
  target: string,
  { gpu_layers = 0 }: Pick<EngineSettings, "gpu_layers"> = {},
): Promise<Variant> {
  const path = userPath(target);
  const folder = basename(path) === "model.gguf" && existsSync(path) ? dirname(path) : path;
  if (isVariantPath(folder)) return await readManifest(folder);
  if (isGgufTarget(target)) return await givenVariant(target);
  const { compile } = await import("./compile.ts");
  return await compile(target, gpu_layers === 0 ? {} : { runtime: "gguf", precision: "f16" });
}

/** Loads a variant on its runtime, and only that runtime. */
export async function loadVariant(
  variant: Variant,
  settings: EngineSettings,
): Promise<LoadedModel> {
  RUNTIMES[variant.runtime].checkSettings(settings);
  return await RUNTIMES[variant.runtime].load(variant, settings);
}
