import { existsSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { z } from "zod";
import { InputError } from "../base/errors.ts";
import { optionsIn, parseOptions, toggle } from "../base/options.ts";
import { userPath } from "../base/paths.ts";
import {
  SETTING_OPTIONS,
  settingsOf,
  WORKLOAD_OPTIONS,
  workloadOf,
} from "../measure/run_options.ts";
import { modelName, readShape } from "../model/checkpoint.ts";
import { parameterCount } from "../model/transformer.ts";
import { keptSettings } from "../optimize/serving.ts";
import { findTarget } from "../optimize/target.ts";
import { loadPredictor } from "../policy/predictor.ts";
import type { EngineSettings } from "../runtimes/engine.ts";
import { isGgufTarget } from "../runtimes/gguf/source.ts";
import { engineOf, ENGINES, runtimeAskedBy } from "../runtimes/registry.ts";
import { RECIPE_OPTIONS } from "../variant/options.ts";
import { declaredFloatType, expectedLayout, recipeFor, targetBits } from "../variant/recipe.ts";
import { resolveTarget, withEngine } from "../variant/target.ts";
import { MANIFEST, type Recipe } from "../variant/variant.ts";

export const PREDICT = z.strictObject({
  ...RECIPE_OPTIONS,
  ...WORKLOAD_OPTIONS,
  ...SETTING_OPTIONS,
  probe: toggle("on a new host, skip the few seconds of timing that adapt the policy")
    .default(true),
});

/** Predicts for a model from its config alone, or for a built variant. A choice keeps its settings. */
export async function predict(target: string, given: z.input<typeof PREDICT> = {}) {
  const options = parseOptions(PREDICT, given);
  const { name, serving } = await findTarget(target);
  const asked = settingsOf(options, serving && keptSettings(serving));
  const { model, recipe, layout, path, estimatedShape } = await describe(
    name,
    optionsIn(RECIPE_OPTIONS, options),
    asked,
  );
  const { runtime } = recipe;
  const settings = await withEngine({ runtime, layout, path }, asked);
  const workload = workloadOf(options);
  const question = { layout, runtime, settings, workload, estimatedShape };
  let predictor = await loadPredictor();
  // The speed of a model that cannot run here is not worth a wait.
  if (options.probe && predictor.predict(question).verdict !== "does not fit") {
    predictor = await loadPredictor({ probe: [{ runtime, engine: settings.engine }] });
  }
  return {
    ...predictor.predict(question),
    model,
    ...recipe,
    engine: engineOf(runtime, settings),
    parameters: parameterCount(layout.shape),
    threads: settings.threads,
    ...workload,
    usable_memory_bytes: predictor.host.memory_bytes,
    provenance: predictor.provenance,
  };
}

async function describe(name: string, given: Partial<Recipe>, { engine }: EngineSettings) {
  const path = userPath(name);
  if (!existsSync(join(path, MANIFEST)) && !isGgufTarget(name)) {
    const source = basename(path) === "config.json" && existsSync(path) ? dirname(path) : name;
    const shape = await readShape(source);
    const runtime = runtimeAskedBy({ ...given, engine });
    const floatType = engine && ENGINES[engine].roundsActivations
      ? "f32"
      : await declaredFloatType(source);
    const recipe = recipeFor(shape, { ...given, runtime }, floatType);
    const estimatedShape = recipe.prune > 0 || !!targetBits(recipe.precision);
    return {
      model: modelName(source),
      recipe,
      layout: expectedLayout(shape, recipe),
      estimatedShape,
    };
  }
  if (Object.keys(given).length) {
    throw new InputError(`${name} is built already: leave out --runtime, --precision and --prune`);
  }
  const { model, runtime, precision, prune, layout, path: file } = await resolveTarget(name);
  if (!layout) {
    throw new InputError(`Cannot predict for the architecture of ${name}: use \`lathe measure\``);
  }
  return {
    model,
    recipe: { runtime, precision, prune },
    layout,
    path: file,
    estimatedShape: false,
  };
}
