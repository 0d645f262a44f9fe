// From what a user names to a variant, and from a variant to a loaded model.
import { InputError } from "../base/errors.ts";
import { noteOnce } from "../base/progress.ts";
import type { EngineSettings, LoadedModel } from "../runtimes/engine.ts";
import { openGguf } from "../runtimes/gguf/file.ts";
import { engineOf, ENGINES, enginesFor, runtimeAskedBy } from "../runtimes/registry.ts";
import type { Compiler } from "./compile.ts";
import { readyVariant } from "./given.ts";
import { expectedLayout } from "./recipe.ts";
import type { Recipe, Variant } from "./variant.ts";

/** The variant that a `TARGET` names. A model means the form that loses nothing with `settings`. */
export async function resolveTarget(
  target: string,
  settings: Partial<EngineSettings> = {},
): Promise<Variant> {
  const ready = await readyVariant(target);
  if (ready) return ready;
  const compiler = await (await import("./compile.ts")).Compiler.open(target);
  return await compiler.compile(await losslessRecipe(compiler, settings));
}

/** For a checkpoint: its own float type, unless the engine would then round the activations too. */
export async function losslessRecipe(
  compiler: Compiler,
  settings: Partial<EngineSettings> & Partial<Pick<Recipe, "runtime">>,
): Promise<Recipe> {
  const { gpu_layers, flash_attention, cache_type, context_tokens } = settings;
  // Only the default format's engines have these settings, so they outweigh a longer context.
  const contextTokens = gpu_layers || flash_attention || cache_type ? 0 : context_tokens;
  const recipe = await compiler.recipeFor({ runtime: runtimeAskedBy(settings), contextTokens });
  const model = { ...recipe, layout: expectedLayout(compiler.source.shape!, recipe) };
  const engine = engineOf(recipe.runtime, await withEngine(model, { threads: 1, ...settings }));
  const rounds = ENGINES[engine].roundsActivations && !gpu_layers;
  return rounds ? { ...recipe, precision: "f32" } : recipe;
}

/** The settings, with the first engine that can honour them. A format's only one goes unnamed. */
export async function withEngine(
  variant: Pick<Variant, "runtime"> & Partial<Pick<Variant, "path" | "layout" | "task">>,
  { engine: asked, ...settings }: EngineSettings,
): Promise<EngineSettings> {
  if (variant.task?.kind === "encoder") {
    const { encoderEngineFor } = await import("../runtimes/encoder.ts");
    return { ...settings, engine: await encoderEngineFor(openGguf(variant.path!), asked) };
  }
  const all = enginesFor(runtimeAskedBy({ runtime: variant.runtime, engine: asked })!);
  let passed: { engine: string; reason: string } | undefined;
  for (const engine of asked ? [asked] : all) {
    const reason = await ENGINES[engine].whyNot(variant, settings);
    if (reason) {
      passed = { engine, reason };
      continue;
    }
    if (passed) noteOnce(`Using ${engine}, and not the ${passed.engine} engine: ${passed.reason}`);
    return all.length > 1 ? { ...settings, engine } : settings;
  }
  throw new InputError(
    `The ${passed!.engine} engine cannot run ${variant.path ?? "this model"}: ${passed!.reason}`,
  );
}

/** Loads a variant on its engine, and only that engine. */
export async function loadVariant(variant: Variant, asked: EngineSettings): Promise<LoadedModel> {
  const settings = await withEngine(variant, asked);
  const loaded = await ENGINES[engineOf(variant.runtime, settings)].load(variant, settings);
  return Object.assign(loaded, { task: variant.task });
}
