// What `lathe predict` answers for a model or a built variant.
import { existsSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { InputError } from "../base/errors.ts";
import { userPath } from "../base/paths.ts";
import { engineOf } from "../runtimes/registry.ts";
import { expectedLayout, mixShare, recipeFor, targetBits } from "../variant/recipe.ts";
import { resolveTarget, withEngine } from "../variant/target.ts";
import { MANIFEST, type Recipe } from "../variant/variant.ts";
import type { EngineSettings } from "../runtimes/engine.ts";
import { isGgufTarget } from "../runtimes/gguf/source.ts";
import { usableThreads } from "../host/limits.ts";
import { DEFAULT_WORKLOAD, type Workload } from "../measure/workload.ts";
import { modelName, readShape } from "../model/checkpoint.ts";
import { parameterCount } from "../model/transformer.ts";
import { loadPredictor, type Prediction, type Provenance } from "./predictor.ts";

export interface PredictOptions {
  /** For a model. A variant that is built already has its own. */
  recipe?: Partial<Recipe>;
  settings?: EngineSettings;
  workload?: Workload;
  /** Whether a new host may be probed first. Default true. */
  probe?: boolean;
}

export interface ModelPrediction extends Prediction, Recipe, Workload {
  model: string;
  engine: string;
  parameters: number;
  threads: number;
  usable_memory_bytes: number;
  provenance: Provenance;
}

/** Predicts for a model from its config alone, or for a built variant. */
export async function predictModel(
  model: string,
  options: PredictOptions = {},
): Promise<ModelPrediction> {
  const { settings: asked = { threads: usableThreads() }, workload = DEFAULT_WORKLOAD } = options;
  const { name, recipe, layout, path, estimatedShape } = await describe(
    model,
    options.recipe,
    asked,
  );
  const { runtime } = recipe;
  const settings = await withEngine({ runtime, layout, path }, asked);
  const question = { layout, runtime, settings, workload, estimatedShape };
  let predictor = await loadPredictor();
  // The speed of a model that cannot run here is not worth a wait.
  if (options.probe !== false && predictor.predict(question).verdict !== "does not fit") {
    predictor = await loadPredictor({ probe: [{ runtime, engine: settings.engine }] });
  }
  return {
    ...predictor.predict(question),
    model: name,
    ...recipe,
    engine: engineOf(runtime, settings),
    parameters: parameterCount(layout.shape),
    threads: settings.threads,
    ...workload,
    usable_memory_bytes: predictor.host.memory_bytes,
    provenance: predictor.provenance,
  };
}

async function describe(
  model: string,
  given: Partial<Recipe> | undefined,
  { engine }: EngineSettings,
) {
  const path = userPath(model);
  if (!existsSync(join(path, MANIFEST)) && !isGgufTarget(model)) {
    const source = basename(path) === "config.json" && existsSync(path) ? dirname(path) : model;
    const shape = await readShape(source);
    const recipe = recipeFor(shape, { ...given, runtime: given?.runtime ?? (engine && "gguf") });
    const layout = expectedLayout(shape, recipe);
    const estimatedShape = recipe.prune > 0 ||
      !!(mixShare(recipe.precision) ?? targetBits(recipe.precision));
    return { name: modelName(source), recipe, layout, estimatedShape };
  }
  if (given) {
    throw new InputError(`${model} is built already: leave out --runtime, --precision and --prune`);
  }
  const { model: name, runtime, precision, prune, layout, path: file } = await resolveTarget(model);
  if (!layout) {
    throw new InputError(`Cannot predict for the architecture of ${model}: use \`lathe measure\``);
  }
  return { name, recipe: { runtime, precision, prune }, layout, path: file, estimatedShape: false };
}
