// What the user named, be it a checkpoint or a ready file, as the search sees it.
import { parameterCount, type Shape } from "../model/transformer.ts";
import type { EngineName } from "../runtimes/engine.ts";
import { isGgufTarget } from "../runtimes/gguf/source.ts";
import { type RuntimeName, RUNTIMES } from "../runtimes/registry.ts";
import { Compiler } from "../variant/compile.ts";
import { expectedLayout, layoutOf, runtimesFor, targetBits } from "../variant/recipe.ts";
import { GgufCompiler } from "../variant/requantized.ts";
import { STOCK_RECIPE, stockLayout, stockVariant } from "../variant/stock.ts";
import { resolveTarget, withEngine } from "../variant/target.ts";
import { isVariantPath, type Variant } from "../variant/variant.ts";
import {
  calibratedCandidates,
  type Candidate,
  candidateOf,
  klFromBits,
  SOLVED,
  typicalCandidates,
} from "./candidates.ts";
import { compressionSettingsOf } from "./inputs.ts";
import type { OptimizeRequest } from "./options.ts";

export interface ModelSource extends SearchScope {
  /** As it was named, which for a variant's folder is not its model. */
  name: string;
  model: string;
  /** Follows its contents. */
  fingerprint: string;
  /** Absent for a file that came ready. */
  compiler?: Compiler;
  /** For a GGUF file that is precise enough to be rounded again. */
  ggufCompiler?: GgufCompiler;
  /** The forms that could stand for it unchanged, most precise first. */
  anchors: Candidate[];
  /** Absent if GGUF cannot hold the model, or a given file is too coarse to be rounded again. */
  stock?: Candidate;
  /** May calibrate, so it is asked only of a source that can win. */
  candidates(): Promise<Candidate[]>;
  build(candidate: Candidate): Promise<Variant>;
}

export interface SearchScope {
  runtimes: RuntimeName[];
  /** What runs its GGUF variants. */
  engine: EngineName | undefined;
}

/** Above this, f32 takes too much memory and time to be the baseline, and f16 loses next to nothing. */
const MOST_F32_PARAMETERS = 1e9;
/** The usual bits per weight of what a given file can be rounded to. */
const REQUANTIZED_BITS = { q8: 8.5, q6: 6.6, q5_k_m: 5.7, q4_k_m: 4.9, q4: 4.6, q3_k_m: 3.9 };

export async function openSource(name: string, request: OptimizeRequest): Promise<ModelSource> {
  if (isGgufTarget(name) || isVariantPath(name)) {
    return { name, ...await givenSource(await resolveTarget(name), request) };
  }
  const compiler = await Compiler.open(name, compressionSettingsOf(request));
  const { model, shape, fingerprint } = compiler.checkpoint;
  const scope = await scopeOf(shape, request);
  const onEngine = (each: Candidate) => ({ ...each, engine: engineIn(scope, each.recipe.runtime) });
  return {
    ...scope,
    name,
    model,
    fingerprint: `${fingerprint} ${compiler.idOf(STOCK_RECIPE)}`,
    compiler,
    anchors: anchorsOf(model, shape, request.runtime).map(onEngine),
    stock: runtimesFor(shape).includes(STOCK_RECIPE.runtime)
      ? onEngine({ ...candidateOf(model, STOCK_RECIPE, stockLayout(shape)), stock: true })
      : undefined,
    build: ({ recipe, stock }) =>
      stock ? stockVariant(compiler.checkpoint) : compiler.compile(recipe),
    async candidates() {
      const all = [];
      for (const runtime of scope.runtimes) {
        all.push(
          compiler.method === "calibrated"
            ? await calibratedCandidates(compiler, runtime)
            // Pruning without calibration loses far more than it saves.
            : typicalCandidates(model, shape, runtime).filter(({ recipe }) => !recipe.prune),
        );
      }
      return all.flat().map(onEngine);
    },
  };
}

/** Where Lathe's own engine runs a model, no other runtime is searched unless it is asked for. */
export async function scopeOf(shape: Shape, request: OptimizeRequest): Promise<SearchScope> {
  const { runtime } = STOCK_RECIPE;
  const runtimes = runtimesFor(shape, request.runtime);
  if (!runtimes.includes(runtime)) return { engine: undefined, runtimes };
  const settings = { threads: 1, engine: request.engine };
  const { engine } = await withEngine({ runtime, layout: stockLayout(shape) }, settings);
  return { engine, runtimes: engine === "lathe" ? [runtime] : runtimes };
}

export function engineIn({ engine }: SearchScope, runtime: RuntimeName): EngineName | undefined {
  return runtime === STOCK_RECIPE.runtime ? engine : undefined;
}

export function anchorsOf(model: string, shape: Shape, only?: RuntimeName): Candidate[] {
  const runtimes = runtimesFor(shape, only);
  const runtime = runtimes.includes(STOCK_RECIPE.runtime) ? STOCK_RECIPE.runtime : runtimes[0];
  const { precisions } = RUNTIMES[runtime].format;
  const halves = parameterCount(shape) > MOST_F32_PARAMETERS && precisions.includes("f16");
  return precisions.filter((precision) => !halves || precision !== "f32").map((precision) => {
    const recipe = { runtime: precision === "f32" ? runtimes[0] : runtime, precision, prune: 0 };
    return candidateOf(model, recipe, expectedLayout(shape, recipe));
  });
}

async function givenSource(
  variant: Variant,
  request: OptimizeRequest,
): Promise<Omit<ModelSource, "name">> {
  const { model, runtime, precision, prune, layout, bytes, bits_per_weight } = variant;
  const { engine } = await withEngine(variant, { threads: 1, engine: request.engine });
  const anchor = {
    model,
    recipe: { runtime, precision, prune },
    layout,
    bytes,
    predictedKl: 0,
    engine,
  };
  const roundable = runtime === STOCK_RECIPE.runtime &&
    (await import("../runtimes/llama_cpp/requantize.ts")).canRequantize(precision);
  const lower = Object.entries(REQUANTIZED_BITS).filter(([name]) => roundable && name !== precision)
    .map(([precision, bits]): Candidate => {
      const recipe = { runtime, precision, prune };
      const predictedKl = klFromBits(bits);
      if (!layout) {
        return { model, recipe, bytes: bytes * bits / bits_per_weight, predictedKl, engine };
      }
      const rounded = layoutOf(layout.shape, recipe, { calibrated: false });
      return { ...candidateOf(model, recipe, rounded), predictedKl, engine };
    });
  const compiler = roundable
    ? await GgufCompiler.open(variant, compressionSettingsOf(request))
    : undefined;
  const stock = [anchor, ...lower].find(({ recipe }) =>
    recipe.precision === STOCK_RECIPE.precision
  );
  return {
    model,
    fingerprint: `${variant.id} ${variant.path} ${compiler?.method} ${compiler?.calibrationKey}`,
    ggufCompiler: compiler,
    runtimes: [runtime],
    engine,
    anchors: [anchor, ...lower],
    stock: stock && compiler ? { ...stock, stock: true } : stock,
    async candidates() {
      if (compiler?.method !== "calibrated") return lower;
      const compressor = await compiler.compressor();
      const leastBits = 8 * await compressor.leastBytes() / variant.parameters;
      const all = lower.filter(({ recipe }) => recipe.precision === "q8");
      for (const precision of SOLVED.filter((each) => targetBits(each)! >= leastBits)) {
        const { layout, bytes, predictedKl } = await compressor.solve(precision);
        all.push({ ...anchor, recipe: { runtime, precision, prune }, layout, bytes, predictedKl });
      }
      return all;
    },
    build: async ({ recipe, stock }) =>
      recipe.precision === precision
        ? variant
        : await (stock ? compiler!.stock() : compiler!.compile(recipe.precision)),
  };
}
