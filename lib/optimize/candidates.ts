// The variants that could be built, each with the loss that is predicted for it.
import { tradeOffLayouts } from "../compress/quantize/allocate.ts";
import { tensorMs, type TypeTimes } from "../measure/type_times.ts";
import type { TensorSpec } from "../model/block.ts";
import { sum } from "../math/stats.ts";
import { elementCount, parameterCount, type Shape, tensorSpecs } from "../model/transformer.ts";
import type { Layout, WeightType } from "../model/weights.ts";
import { type EngineName, FORMATS, type RuntimeName } from "../runtimes/registry.ts";
import { layoutBytes, possibleLayout, precisionWithin, targetBits } from "../variant/recipe.ts";
import type { Source } from "../variant/source.ts";
import type { Recipe } from "../variant/variant.ts";

export interface Candidate {
  model: string;
  recipe: Recipe;
  /** Absent for a GGUF file of an unknown architecture. */
  layout?: Layout;
  bytes: number;
  /** From its own model, before anything is measured. The search corrects it. */
  predictedKl: number;
  /** What will run it, if it is in GGUF. */
  engine?: EngineName;
}

const SOLVED = [7.5, 7, 6.5, 6, 5.5, 5.25, 5, 4.75, 4.5, 4.25, 4, 3.75, 3.5, 3.25, 3].map((
  bits,
) => `bpw${bits}`);
const PRUNES = Array.from({ length: 13 }, (_, step) => step / 20);
/** The KL of a model in compensated 4-bit blocks of 32, where nothing better is known. */
const TYPICAL_FOUR_BIT_KL = 0.09;
/** Damping overstates the errors. This held within 0.02 for GPT-2 and for SmolLM2-1.7B. */
const MEASURED_OVER_PREDICTED = 0.72;

/** `roundingKl` is by default what is typical of the layout's types. */
export function candidateOf(
  model: string,
  recipe: Recipe,
  layout: Layout,
  roundingKl = typicalRoundingKl(layout),
): Candidate {
  const pruningKl = 0.3 * recipe.prune + 2 * recipe.prune ** 2;
  return { model, recipe, layout, bytes: layoutBytes(layout), predictedKl: roundingKl + pruningKl };
}

/** The candidates of a model of which only the config is known. */
export function typicalCandidates(
  model: string,
  shape: Shape,
  runtime: RuntimeName,
  prunes = PRUNES,
): Candidate[] {
  return FORMATS[runtime].searchedPrecisions.flatMap((precision) =>
    (precision.startsWith("f") ? [0] : prunes).flatMap((prune) => {
      const recipe = { runtime, precision, prune };
      const layout = possibleLayout(shape, recipe);
      return layout ? candidateOf(model, recipe, layout) : [];
    })
  );
}

/**
 * With the types and the losses that calibration gives.
 * @param times Has a checkpoint's types chosen for the least loss in their time, and not their size.
 */
export async function calibratedCandidates(
  source: Source,
  runtime: RuntimeName,
  times?: TypeTimes,
): Promise<Candidate[]> {
  const { model, shape } = source;
  const [plain] = source.recipesFor({ runtime, precision: "f32" });
  const { parameters, leastBytes } = await source.room(plain);
  const named = (precision: string) => ({ ...plain, precision });
  const solved = shape && times
    ? await timedRecipes(source, plain, times)
    : SOLVED.filter((name) => targetBits(name)! * parameters / 8 >= leastBytes).map(named);
  const whole = new Map<string, Candidate>();
  for (
    const recipe of [...shape ? FORMATS[runtime].searchedPrecisions.map(named) : [], ...solved]
  ) {
    const { layout, bytes, predictedKl } = await source.predict(recipe);
    const expectedKl = (shape ? MEASURED_OVER_PREDICTED : 1) * predictedKl;
    whole.set(recipe.precision, { model, recipe, layout, bytes, predictedKl: expectedKl });
  }
  if (!shape) return [...whole.values()];
  // Ranking what to prune is slow, so it waits until a pruned variant is built.
  const pruned = typicalCandidates(model, shape, runtime).filter(({ recipe }) => recipe.prune)
    .map(({ recipe, layout }) =>
      candidateOf(model, recipe, layout!, whole.get(recipe.precision)!.predictedKl)
    );
  return [...whole.values(), ...pruned];
}

async function timedRecipes(source: Source, plain: Recipe, times: TypeTimes): Promise<Recipe[]> {
  const [format, losses] = [FORMATS[plain.runtime], await source.tensorLosses!(plain)];
  const costOf = (spec: TensorSpec, type: WeightType) => tensorMs(times, spec, type);
  return tradeOffLayouts(source.shape!, format, losses, costOf).map((layout) => ({
    ...plain,
    precision: precisionWithin(source.parameters, layoutBytes(layout)),
    types: Object.fromEntries(Object.entries(layout.types).map(([key, { name }]) => [key, name])),
  }));
}

function typicalRoundingKl({ shape, types }: Layout): number {
  const read = tensorSpecs(shape).filter(({ input }) => input);
  return TYPICAL_FOUR_BIT_KL *
    sum(read.map((spec) => elementCount(spec) * relativeKl(types[spec.name]))) /
    parameterCount(shape);
}

/** For a file of which only the size is known. */
export function klFromBits(bitsPerWeight: number): number {
  return TYPICAL_FOUR_BIT_KL * relativeKl({ name: "", bitsPerWeight });
}

/** Over that of compensated 4-bit blocks of 32. The kernels' own rounding sets a floor. */
function relativeKl({ bitsPerWeight, grid }: WeightType): number {
  if (bitsPerWeight >= 16) return 0;
  const bits = grid?.bits ?? bitsPerWeight - 1;
  return Math.max(0.02, 4 ** (4 - bits) * ((grid?.blockSize ?? 32) / 32) ** 0.25);
}
