// What the user named, be it a checkpoint or a ready file, as the search sees it.
import { InputError } from "../base/errors.ts";
import { LARGE_MODEL_PARAMETERS } from "../compress/method.ts";
import type { TypeTimes } from "../measure/type_times.ts";
import { parameterCount, type Shape } from "../model/transformer.ts";
import { type EngineName, FORMATS, type RuntimeName } from "../runtimes/registry.ts";
import { Compiler } from "../variant/compile.ts";
import { canRound } from "../variant/gguf_source.ts";
import { refuseTrained } from "../variant/student.ts";
import { readyVariant } from "../variant/given.ts";
import { expectedLayout, layoutOf, runtimesFor } from "../variant/recipe.ts";
import { STOCK_RECIPE, stockLayout } from "../variant/stock.ts";
import { losslessRecipe, withEngine } from "../variant/target.ts";
import type { Recipe, Variant } from "../variant/variant.ts";
import {
  calibratedCandidates,
  type Candidate,
  candidateOf,
  klFromBits,
  typicalCandidates,
} from "./candidates.ts";
import { compressionSettingsOf } from "./inputs.ts";
import type { OptimizeRequest } from "./options.ts";

export interface ModelSource extends Forms {
  /** As it was named, which for a variant's folder is not its model. */
  name: string;
  model: string;
  /** Follows its contents, and how it is compressed. */
  fingerprint: string;
  /** Absent for a file that is too coarse to be rounded again. */
  compiler?: Compiler;
  /** May calibrate, so it is asked only of a source that can win. */
  candidates(times?: TypeTimes): Promise<Candidate[]>;
  build(candidate: Candidate): Promise<Variant>;
}

interface Forms extends SearchScope {
  /** The forms that could stand for it unchanged, most precise first. */
  anchors: Candidate[];
  /** What can be made with no calibration. */
  plain: Candidate[];
  /** Absent if GGUF cannot hold the model, or a given file is too coarse to be rounded again. */
  stock?: Candidate;
}

export interface SearchScope {
  runtimes: RuntimeName[];
  /** What runs its GGUF variants. */
  engine: EngineName | undefined;
}

/** The usual bits per weight of what a given file can be rounded to. */
const REQUANTIZED_BITS = { q8: 8.5, q6: 6.6, q5_k_m: 5.7, q4_k_m: 4.9, q4: 4.6, q3_k_m: 3.9 };

export async function openSource(name: string, request: OptimizeRequest): Promise<ModelSource> {
  const ready = await readyVariant(name);
  if (ready) refuseTrained(ready);
  const compiler = ready && !canRound(ready)
    ? undefined
    : await Compiler.open(name, compressionSettingsOf(request));
  const { model, fingerprint } = compiler?.source ?? { ...ready!, fingerprint: ready!.id };
  const forms = await (ready ? givenForms(ready, request) : checkpointForms(compiler!, request));
  return {
    ...{ ...forms, name, model, compiler },
    fingerprint: `${fingerprint} ${ready?.path} ${compiler?.method} ${compiler?.calibrationKey}`,
    async candidates(times) {
      if (compiler?.method !== "calibrated") return forms.plain;
      // Only the solver can tell what a ready file will lose, and it stops short of 8 bits.
      const all = ready ? forms.plain.filter(({ recipe }) => recipe.precision === "q8") : [];
      for (const runtime of forms.runtimes) {
        const isTimed = runtime === STOCK_RECIPE.runtime && forms.engine === "lathe";
        all.push(
          ...await calibratedCandidates(compiler.source, runtime, isTimed ? times : undefined),
        );
      }
      return all.map((each) => onEngine(forms, each));
    },
    build: async ({ recipe }) =>
      recipe.precision === ready?.precision ? ready : await compiler!.compile(recipe),
  };
}

/** Where Lathe's own engine runs a model, another format is not worth fetching an engine for. */
export async function scopeOf(
  shape: Shape,
  request: OptimizeRequest,
  runtimes = runtimesFor(shape, request.runtime),
): Promise<SearchScope> {
  const { runtime } = STOCK_RECIPE;
  if (!runtimes.includes(runtime)) return { engine: undefined, runtimes };
  const settings = { threads: 1, engine: request.engine };
  const { engine } = await withEngine({ runtime, layout: stockLayout(shape) }, settings);
  return { engine, runtimes: engine === "lathe" ? [runtime] : runtimes };
}

export function onEngine(scope: SearchScope, candidate: Candidate): Candidate {
  return {
    ...candidate,
    engine: candidate.recipe.runtime === STOCK_RECIPE.runtime ? scope.engine : undefined,
  };
}

/** In f32, a large model takes too much memory and time to be the baseline. */
export function anchorsOf(model: string, shape: Shape, lossless: Recipe): Candidate[] {
  const { precisions } = FORMATS[lossless.runtime];
  const halves = parameterCount(shape) > LARGE_MODEL_PARAMETERS && precisions.includes("f16");
  const smaller = precisions.filter((name) => name !== "f32" && name !== "bf16");
  return [...new Set([lossless.precision, ...smaller])]
    .filter((precision) => !halves || precision !== "f32")
    .map((precision) => ({ ...lossless, precision }))
    .map((recipe) => candidateOf(model, recipe, expectedLayout(shape, recipe)));
}

async function checkpointForms(compiler: Compiler, request: OptimizeRequest): Promise<Forms> {
  const [{ model }, shape] = [compiler.source, compiler.source.shape!];
  const { runtime, engine, workload } = request;
  const context_tokens = request.context_tokens ?? workload.prompt_tokens + workload.output_tokens;
  const lossless = await losslessRecipe(compiler, { runtime, engine, context_tokens });
  // Any format before the lossless form's has turned out not to hold the tokenizer or the context.
  const able = runtimesFor(shape, runtime);
  const scope = await scopeOf(shape, request, able.slice(able.indexOf(lossless.runtime)));
  const running = (each: Candidate) => onEngine(scope, each);
  return {
    ...scope,
    anchors: anchorsOf(model, shape, lossless).map(running),
    // Pruning without calibration loses far more than it saves.
    plain: scope.runtimes.flatMap((runtime) => typicalCandidates(model, shape, runtime, [0]))
      .map(running),
    stock: FORMATS[STOCK_RECIPE.runtime].contextTokens(shape) >=
          Math.min(context_tokens, shape.contextTokens) &&
        runtimesFor(shape).includes(STOCK_RECIPE.runtime)
      ? running(candidateOf(model, STOCK_RECIPE, stockLayout(shape)))
      : undefined,
  };
}

async function givenForms(variant: Variant, request: OptimizeRequest): Promise<Forms> {
  const { model, runtime, precision, prune, layout, bytes, bits_per_weight, path } = variant;
  const { engine } = await withEngine(variant, { threads: 1, engine: request.engine });
  if ((request.runtime ?? runtime) !== runtime) {
    throw new InputError(
      `--runtime ${request.runtime} needs a checkpoint, and ${path} is ${runtime}`,
    );
  }
  const own = { runtime, precision, prune };
  const anchor = { model, recipe: own, layout, bytes, predictedKl: 0, engine };
  const plain = Object.entries(canRound(variant) ? REQUANTIZED_BITS : {})
    .filter(([name]) => name !== precision).map(([precision, bits]): Candidate => {
      const recipe = { ...own, precision };
      const sized = layout
        ? candidateOf(model, recipe, layoutOf(layout.shape, recipe, { calibrated: false }))
        : { model, recipe, bytes: bytes * bits / bits_per_weight };
      return { ...sized, predictedKl: klFromBits(bits), engine };
    });
  const made = plain.find(({ recipe }) => recipe.precision === STOCK_RECIPE.precision);
  const stock = precision === STOCK_RECIPE.precision
    ? anchor
    : made && { ...made, recipe: { ...STOCK_RECIPE, prune } };
  return { runtimes: [runtime], engine, anchors: [anchor, ...plain], plain, stock };
}
