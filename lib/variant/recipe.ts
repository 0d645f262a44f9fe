// Checks a recipe, and finds the shapes and weight types that it leads to.
import { InputError } from "../base/errors.ts";
import { readJson } from "../base/files.ts";
import { findConfig } from "../model/checkpoint.ts";
import {
  allocate,
  leastBytes,
  type TensorLosses,
  typicalLosses,
} from "../compress/quantize/allocate.ts";
import { hasLoudHead } from "../compress/quantize/weights.ts";
import { DEFAULT_CONTEXT_TOKENS } from "../runtimes/engine.ts";
import { canonicalPrecision, weightType } from "../runtimes/gguf/format.ts";
import type { TensorSpec } from "../model/block.ts";
import { headName, parameterCount, type Shape, tensorSpecs } from "../model/transformer.ts";
import { type Layout, storedBytes, type WeightType } from "../model/weights.ts";
import {
  planPruning,
  prunedShape,
  type PruneRules,
  PruningError,
  uniformRankings,
  whyNotPruned,
} from "../compress/prune/plan.ts";
import { FORMATS, RUNTIME_NAMES, type RuntimeName } from "../runtimes/registry.ts";
import type { Recipe, Variant, Wanted } from "./variant.ts";

const MAX_PRUNE = 0.9;

function hasPrecision(runtime: RuntimeName, precision = "f32"): boolean {
  const name = canonicalPrecision(precision);
  return FORMATS[runtime].precisions.includes(name) || !!targetBits(name);
}

/** Fills in defaults and spells the precision as Lathe does, or says what is wrong. */
export function checkRecipe(given: Partial<Recipe>): Recipe {
  const { precision = "f32", prune = 0 } = given;
  const runtime = given.runtime ?? RUNTIME_NAMES.find((each) => hasPrecision(each, precision)) ??
    RUNTIME_NAMES[0];
  if (!RUNTIME_NAMES.includes(runtime)) {
    throw new InputError(`There is no runtime "${runtime}": use ${RUNTIME_NAMES.join(" or ")}`);
  }
  if (!hasPrecision(runtime, precision)) {
    throw new InputError(
      `The ${runtime} runtime has no precision "${precision}": use ` +
        `${FORMATS[runtime].precisions.join(", ")}, or bits per weight like bpw4.5`,
    );
  }
  if (!(prune >= 0 && prune <= MAX_PRUNE)) {
    throw new InputError(`--prune must be from 0 to ${MAX_PRUNE}, not ${prune}`);
  }
  return { runtime, precision: canonicalPrecision(precision), prune };
}

/** The runtimes that can hold a model, the default first. Refuses if `only`, or every one, cannot. */
export function runtimesFor(shape: Shape, only?: RuntimeName): RuntimeName[] {
  const whyNot = (runtime: RuntimeName) => FORMATS[runtime].whyNot(shape);
  const able = RUNTIME_NAMES.filter((runtime) => !whyNot(runtime));
  if (only ? able.includes(only) : able.length) return only ? [only] : able;
  const refusals = (only && able.length ? [only] : RUNTIME_NAMES)
    .map((runtime) =>
      `The ${runtime} runtime cannot take this ${shape.family} model: ${whyNot(runtime)}.`
    );
  throw new InputError(
    [...refusals, ...able.map((runtime) => `Use --runtime ${runtime}`)].join(" "),
  );
}

/**
 * As `checkRecipe`, in each format that can hold the model and has the precision. With no precision
 * nothing is rounded, so `floatType` is the one in which the checkpoint is stored.
 */
export function recipesFor(shape: Shape, given: Wanted, floatType = "f32"): Recipe[] {
  const { prune } = checkRecipe(given);
  const room = (runtime: RuntimeName) =>
    Math.min(FORMATS[runtime].contextTokens(shape), given.contextTokens ?? DEFAULT_CONTEXT_TOKENS);
  const able = runtimesFor(shape, given.runtime).sort((a, b) => room(b) - room(a));
  const obstacle = prune && whyNotPruned(shape);
  if (obstacle) throw new PruningError(`${obstacle}: leave out --prune`);
  const faults: unknown[] = [];
  const recipes = able.flatMap((runtime) => {
    // A repair computes new weights, which the checkpoint's type does not hold.
    const exact = !prune && hasPrecision(runtime, floatType) ? floatType : "f32";
    try {
      const recipe = checkRecipe({ runtime, precision: given.precision ?? exact, prune });
      if (prune) expectedLayout(shape, recipe);
      return recipe;
    } catch (error) {
      faults.push(error);
      return [];
    }
  });
  if (!recipes.length) throw faults[0];
  return recipes;
}

/** The float type that a checkpoint's config declares, for where its weights are not at hand. */
export async function declaredFloatType(model: string): Promise<string> {
  const config = await readJson((await findConfig(model)).path) as Record<string, unknown>;
  return { bfloat16: "bf16", float16: "f16" }[`${config.dtype ?? config.torch_dtype}`] ?? "f32";
}

export function recipeFor(...question: Parameters<typeof recipesFor>): Recipe {
  return recipesFor(...question)[0];
}

/** `bpw4.5` gives each tensor the type that loses least, within 4.5 bits a weight for the whole model. */
export function targetBits(precision: string): number | undefined {
  return Number(/^bpw([1-9]\d?(\.\d{0,2}[1-9])?)$/.exec(precision)?.[1]) || undefined;
}

/** The `bpw` precision for tensors of no more than `bytes` in all. */
export function precisionWithin(parameters: number, bytes: number): string {
  return `bpw${Math.min(32, Math.floor(8000 * bytes / parameters) / 1000)}`;
}

export function pruneRules(shape: Shape, { runtime, precision }: Recipe): PruneRules {
  const format = FORMATS[runtime];
  const { mlpWidth } = shape.layers[0];
  // One step for all of a runtime's plain precisions lets them share a pruned model.
  const usual = mlpWidth < 1024 ? 32 : format.unevenLayers ? 128 : 64;
  const needs256 = /^q6$|_k|^bpw/.test(precision) && mlpWidth % 256 === 0 && mlpWidth >= 1024;
  return {
    unevenLayers: format.unevenLayers,
    heads: format.prunesHeads(shape),
    layers: format.unevenLayers ||
      shape.layers.every(({ rope, heads }) => heads && rope === undefined),
    channelStep: needs256 ? 256 : usual,
  };
}

/** A variant's layout from its model's config alone. Calibration may prune and choose otherwise. */
export function expectedLayout(whole: Shape, recipe: Recipe): Layout {
  const shape = recipe.prune
    ? prunedShape(
      whole,
      planPruning(whole, uniformRankings(whole), recipe.prune, pruneRules(whole, recipe)),
    )
    : whole;
  return layoutOf(shape, recipe);
}

/** As `expectedLayout`, but none where a small model's shapes cannot hold that share of pruning. */
export function possibleLayout(whole: Shape, recipe: Recipe): Layout | undefined {
  try {
    return expectedLayout(whole, recipe);
  } catch (error) {
    if (error instanceof PruningError) return undefined;
    throw error;
  }
}

/** Without `losses`, a `bpw` precision goes by typical ones. */
export function layoutOf(
  shape: Shape,
  { runtime, precision }: Recipe,
  { calibrated = true, losses }: { calibrated?: boolean; losses?: TensorLosses } = {},
): Layout {
  const format = FORMATS[runtime];
  const bits = targetBits(precision);
  if (bits) {
    const bytesPerBit = parameterCount(shape) / 8;
    const layout = allocate(
      shape,
      format,
      losses ?? typicalLosses(shape, format),
      bits * bytesPerBit,
    );
    if (layout) return layout;
    const least = Math.ceil(100 * leastBytes(shape, format) / bytesPerBit) / 100;
    throw new InputError(
      `On ${runtime} this model needs ${least} bits a weight or more, not ${bits}`,
    );
  }
  function typeOf(spec: TensorSpec): WeightType {
    const type = format.typeOf(shape, precision, spec);
    // Compensated Q5_0 takes loud channels far better than Q6_K, which is also larger.
    const loudHead = hasLoudHead(shape) && spec.name === headName(shape) && type.name === "Q6_K";
    return calibrated && loudHead && /^q[45]$/.test(precision) ? weightType("Q5_0") : type;
  }
  return {
    shape,
    types: Object.fromEntries(tensorSpecs(shape).map((spec) => [spec.name, typeOf(spec)])),
  };
}

/** For a recipe that names each tensor's type. */
export function layoutWithTypes(shape: Shape, { runtime, types: names }: Recipe): Layout {
  const types = tensorSpecs(shape).map((spec) => {
    const wanted = names![spec.name];
    const type = FORMATS[runtime].choices(shape, spec).find(({ name }) => name === wanted);
    if (!type) throw new RangeError(`On ${runtime}, ${spec.name} cannot have the type ${wanted}`);
    return [spec.name, type];
  });
  return { shape, types: Object.fromEntries(types) };
}

/** The flags that are nearest to those that made a variant, and that lose less. */
export function gentlerFlags(variant: Variant, given: { max_size?: number }): string[] {
  const { runtime, precision, method, prune, bits_per_weight: bits } = variant;
  const finer = [4, 5, 6, 8].filter((each) => each + 0.25 > bits).map((each) => `q${each}`)
    .find((name) => !precision.startsWith(name) && hasPrecision(runtime, name)) ?? "f32";
  return [
    ...method === "calibrated" || (bits >= 16 && !prune) ? [] : ["--method calibrated"],
    ...prune ? [`--prune ${+(50 * prune).toFixed(1)}%`] : [],
    ...given.max_size
      ? ["a larger --max-size"]
      : precision === "f32"
      ? []
      : [`--precision ${finer}`],
  ];
}

export function describeRecipe({ runtime, precision, prune }: Recipe): string {
  return `${runtime} ${precision}${prune ? ` pruned ${+(100 * prune).toFixed(1)}%` : ""}`;
}

export function layoutBytes({ shape, types }: Layout): number {
  return storedBytes(shape, ({ name }) => types[name]);
}
