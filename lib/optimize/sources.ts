import { PruningError } from "../compress/prune/plan.ts";
import { RUNTIME_NAMES, type RuntimeName, RUNTIMES } from "../runtimes/registry.ts";
import { Compiler } from "../variant/compile.ts";
import { checkRecipe, expectedLayout, layoutOf, mixShare } from "../variant/recipe.ts";
import { requantized } from "../variant/requantized.ts";
import { resolveTarget } from "../variant/target.ts";
import { isVariantPath, type Recipe, type Variant } from "../variant/variant.ts";
import { isGgufTarget } from "../runtimes/gguf/source.ts";
import type { Shape } from "../model/transformer.ts";
import { klFromBits, type Rung, rungOf, SEARCHED_MIXES, SEARCHED_PRUNES } from "./ladder.ts";
import type { OptimizeRequest } from "./options.ts";
import { TIGHT_LOSS } from "./search.ts";

/** Something that the user named, and the variants that can be made of it. */
export interface ModelSource {
  model: string;
  /** Follows its contents. */
  fingerprint: string;
  /** A file that came ready, as opposed to a checkpoint. */
  given: boolean;
  /** The forms that could stand for it unchanged, most precise first. */
  anchors: Rung[];
  /** May calibrate, so it is asked only of a source that can win. */
  rungs(): Promise<Rung[]>;
  build(recipe: Recipe): Promise<Variant>;
}

/** The usual bits per weight of what a given file can be rounded to. */
const REQUANTIZED_BITS = { q8: 8.5, q6: 6.6, q5_k_m: 5.7, q4_k_m: 4.9, q4: 4.6, q3_k_m: 3.9 };

export async function openSource(name: string, request: OptimizeRequest): Promise<ModelSource> {
  if (isGgufTarget(name) || isVariantPath(name)) {
    return await givenSource(await resolveTarget(name));
  }
  const { method, calibration, calibration_tokens: calibrationTokens } = request;
  const compiler = await Compiler.open(name, { method, calibration, calibrationTokens });
  const { model, shape, fingerprint } = compiler.checkpoint;
  const calibrated = compiler.method === "calibrated";
  return {
    model,
    fingerprint: `${fingerprint} ${compiler.idOf({ runtime: "onnx", precision: "q4", prune: 0 })}`,
    given: false,
    anchors: anchorsOf(model, shape, request.runtime),
    build: (recipe) => compiler.compile(recipe),
    async rungs() {
      // Pruning without calibration loses far more than it saves.
      const { max_quality_loss = Infinity } = request.budget.limits;
      // Under a tight limit a typical loss stands in for the ranking.
      const ranks = calibrated && max_quality_loss > TIGHT_LOSS;
      const guessed = calibrated && !ranks ? expectedRungs(model, shape, request.runtime) : [];
      const rungs: (Rung | undefined)[] = guessed.filter(({ recipe }) => recipe.prune);
      for (const recipe of searchedRecipes(request.runtime, ranks)) {
        rungs.push(await calibratedRung(compiler, recipe).catch(unlessImpossible));
      }
      return rungs.filter((rung) => rung !== undefined);
    },
  };
}

/** A rung with the shapes and the costs that calibration gives it, if the method calibrates. */
export async function calibratedRung(compiler: Compiler, recipe: Recipe): Promise<Rung> {
  const compressor = await compiler.compressor();
  const calibrated = compiler.method === "calibrated";
  return rungOf(compiler.checkpoint.model, recipe, await compressor.layout(recipe), {
    siteCosts: calibrated ? await compressor.siteCosts(recipe) : undefined,
    pruningCost: (await compressor.plan(recipe))?.cost ?? 0,
    calibrated,
  });
}

/** The rungs of a model of which only the config is known. */
export function expectedRungs(model: string, shape: Shape, runtime?: RuntimeName): Rung[] {
  return searchedRecipes(runtime, true).filter(({ precision }) => mixShare(precision) === undefined)
    .flatMap((recipe) => {
      try {
        return rungOf(model, recipe, expectedLayout(shape, recipe), { calibrated: true });
      } catch (error) {
        return unlessImpossible(error) ?? [];
      }
    });
}

export function anchorsOf(model: string, shape: Shape, only?: RuntimeName): Rung[] {
  const runtime = only ?? "gguf";
  const recipes = RUNTIMES[runtime].format.precisions.map((precision) =>
    checkRecipe(!only && precision === "f32" ? {} : { runtime, precision })
  );
  return recipes.map((recipe) =>
    rungOf(model, recipe, expectedLayout(shape, recipe), { calibrated: true })
  );
}

function searchedRecipes(only: RuntimeName | undefined, prunes: boolean): Recipe[] {
  return (only ? [only] : RUNTIME_NAMES).flatMap((runtime) =>
    [...RUNTIMES[runtime].searchedPrecisions, ...SEARCHED_MIXES].flatMap((precision) =>
      (prunes && !precision.startsWith("f") ? SEARCHED_PRUNES : [0]).map((prune) => ({
        runtime,
        precision,
        prune,
      }))
    )
  );
}

/** A small model's shapes cannot hold every share of pruning. */
function unlessImpossible(error: unknown): undefined {
  if (!(error instanceof PruningError)) throw error;
}

async function givenSource(variant: Variant): Promise<ModelSource> {
  const { model, runtime, precision, prune, layout, bytes, bits_per_weight } = variant;
  const anchor = { model, recipe: { runtime, precision, prune }, layout, bytes, priorKl: 0 };
  const roundable = RUNTIMES[runtime].selfDescribing &&
    (await import("../runtimes/llama_cpp/requantize.ts")).canRequantize(precision);
  const lower = Object.entries(REQUANTIZED_BITS).filter(([name]) => roundable && name !== precision)
    .map(([precision, bits]): Rung => {
      const recipe = { runtime, precision, prune };
      if (!layout) {
        return { model, recipe, bytes: bytes * bits / bits_per_weight, priorKl: klFromBits(bits) };
      }
      const estimates = { calibrated: false, pruningCost: 0 };
      return rungOf(model, recipe, layoutOf(layout.shape, recipe, estimates), estimates);
    });
  return {
    model,
    fingerprint: `${variant.id} ${variant.path}`,
    given: true,
    anchors: [anchor, ...lower],
    rungs: () => Promise.resolve(lower),
    build: async (recipe) =>
      recipe.precision === precision ? variant : await requantized(variant, recipe.precision),
  };
}
