// From what a user names to a variant, and from a variant to a loaded model.
import type { EngineSettings, LoadedModel } from "../runtimes/engine.ts";
import { isGgufTarget } from "../runtimes/gguf/source.ts";
import { RUNTIMES } from "../runtimes/registry.ts";
import type { CompileOptions } from "./compile.ts";
import { givenVariant } from "./given.ts";
import { checkVariant } from "./integrity.ts";
import { type Variant, variantFolder } from "./variant.ts";

/**
 * The variant that a `TARGET` names: a compiled path, a GGUF file, or a model, which means its f32
 * form. A model that is to run on a GPU means its f16 form, and one for a GGUF engine is in GGUF.
 * A `recipe` says otherwise.
 */
export async function resolveTarget(
  target: string,
  { gpu_layers = 0, engine }: Pick<EngineSettings, "gpu_layers" | "engine"> = {},
  recipe?: CompileOptions,
): Promise<Variant> {
  const folder = variantFolder(target);
  if (folder) return (await checkVariant(folder, { allowEdits: true })).variant;
  if (isGgufTarget(target)) return await givenVariant(target);
  const { compile } = await import("./compile.ts");
  if (recipe) return await compile(target, recipe);
  if (gpu_layers !== 0) return await compile(target, { runtime: "gguf", precision: "f16" });
  return await compile(target, engine ? { runtime: "gguf" } : {});
}

/** The settings, checked, and with the name of the engine that will run the variant. */
export async function withEngine(
  variant: Pick<Variant, "runtime"> & Partial<Pick<Variant, "path" | "layout">>,
  settings: EngineSettings,
): Promise<EngineSettings> {
  RUNTIMES[variant.runtime].checkSettings(settings);
  return await RUNTIMES[variant.runtime].withEngine(variant, settings);
}

/** Loads a variant on its runtime, and only that runtime. */
export async function loadVariant(
  variant: Variant,
  settings: EngineSettings,
): Promise<LoadedModel> {
  return await RUNTIMES[variant.runtime].load(variant, await withEngine(variant, settings));
}
