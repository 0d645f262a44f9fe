// Checks a recipe, and finds the shapes and weight types that it leads to.
import { InputError } from "../base/errors.ts";
import {
  allocate,
  leastBytes,
  type TensorLosses,
  typicalLosses,
} from "../compress/quantize/allocate.ts";
import { hasLoudHead, preciseSites } from "../compress/quantize/mix.ts";
import { canonicalPrecision, weightType } from "../runtimes/gguf/format.ts";
import type { TensorSpec } from "../model/block.ts";
import {
  headName,
  modelSpec,
  parameterCount,
  type Shape,
  tensorSpecs,
} from "../model/transformer.ts";
import { type Layout, storedBytes, type WeightType } from "../model/weights.ts";
import {
  planPruning,
  prunedShape,
  type PruneRules,
  PruningError,
  uniformRankings,
  whyNotPruned,
} from "../compress/prune/plan.ts";
import { RUNTIME_NAMES, type RuntimeName, RUNTIMES } from "../runtimes/registry.ts";
import type { Recipe } from "./variant.ts";

const MAX_PRUNE = 0.9;

/** Fills in defaults and spells the precision as Lathe does, or says what is wrong. */
export function checkRecipe(
  { runtime = "onnx", precision = "f32", prune = 0 }: Partial<Recipe>,
): Recipe {
  if (!Object.hasOwn(RUNTIMES, runtime)) {
    throw new InputError(`There is no runtime "${runtime}": use ${RUNTIME_NAMES.join(" or ")}`);
  }
  const name = canonicalPrecision(precision);
  const { precisions } = RUNTIMES[runtime].format;
  if (!precisions.includes(name) && !mixShare(name) && !targetBits(name)) {
    throw new InputError(
      `The ${runtime} runtime has no precision "${precision}": use ${
        precisions.join(", ")
      }, mix1 to mix99, or bits per weight like bpw4.5`,
    );
  }
  if (!(prune >= 0 && prune <= MAX_PRUNE)) {
    throw new InputError(`--prune must be from 0 to ${MAX_PRUNE}, not ${prune}`);
  }
  return { runtime, precision: name, prune };
}

/** The runtimes that can hold a model, the default first. Refuses if `only`, or every one, cannot. */
export function runtimesFor(shape: Shape, only?: RuntimeName): RuntimeName[] {
  const whyNot = (runtime: RuntimeName) => RUNTIMES[runtime].format.whyNot(shape);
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

/** As `checkRecipe`, on a runtime that can hold the model. */
export function recipeFor(shape: Shape, given: Partial<Recipe>): Recipe {
  const recipe = checkRecipe({ ...given, runtime: given.runtime ?? runtimesFor(shape)[0] });
  runtimesFor(shape, recipe.runtime);
  const obstacle = recipe.prune && whyNotPruned(shape);
  if (obstacle) throw new PruningError(`${obstacle}: leave out --prune`);
  return recipe;
}

/**
 * `mix25` keeps 25% of the weights at 8 bits, those that gain most from it, and the rest at 4. On
 * ONNX the head is not among them: it runs in two stages.
 */
export function mixShare(precision: string): number | undefined {
  const percent = /^mix([1-9]\d?)$/.exec(precision)?.[1];
  return percent ? Number(percent) / 100 : undefined;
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
  const format = RUNTIMES[runtime].format;
  const { mlpWidth } = shape.layers[0];
  // One step for all of a runtime's plain precisions lets them share a pruned model.
  const usual = mlpWidth < 1024 ? 32 : format.unevenLayers ? 128 : 64;
  const needs256 = /^q6$|_k|^bpw/.test(precision) && mlpWidth % 256 === 0 && mlpWidth >= 1024;
  return {
    unevenLayers: format.unevenLayers,
    heads: format.prunesHeads(shape),
    layers: format.unevenLayers || shape.layers.every(({ rope }) => rope === undefined),
    channelStep: needs256 ? 256 : usual,
  };
}

/** A variant's layout from its model's config alone. Calibration may prune and mix otherwise. */
export function expectedLayout(whole: Shape, recipe: Recipe): Layout {
  const shape = recipe.prune
    ? prunedShape(
      whole,
      planPruning(whole, uniformRankings(whole), recipe.prune, pruneRules(whole, recipe)),
    )
    : whole;
  return layoutOf(shape, recipe);
}

/**
 * `gains` is the KL that each site saves at 8 bits rather than 4. Without it, small sites win a mix.
 * Without `losses`, a `bpw` precision goes by typical ones.
 */
export function layoutOf(
  shape: Shape,
  { runtime, precision }: Recipe,
  { calibrated = true, gains, losses }: {
    calibrated?: boolean;
    gains?: Record<string, number>;
    losses?: TensorLosses;
  } = {},
): Layout {
  const share = mixShare(precision);
  const { format, mixedWith, mixedHead } = RUNTIMES[runtime];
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
  const apart = mixedHead && modelSpec(shape).head.input;
  const precise = share === undefined ? undefined : preciseSites(shape, share, gains, apart);
  function typeOf(spec: TensorSpec): WeightType {
    const own = !precise ? precision : precise.has(spec.input ?? "") ? "q8" : mixedWith;
    const type = format.typeOf(shape, own, spec);
    if (precise && mixedHead && spec.name === headName(shape)) return mixedHead(type);
    // Compensated Q5_0 takes loud channels far better than Q6_K, which is also larger.
    const loudHead = hasLoudHead(shape) && spec.name === headName(shape) && type.name === "Q6_K";
    return calibrated && loudHead && /^q[45]$/.test(own) ? weightType("Q5_0") : type;
  }
  return {
    shape,
    types: Object.fromEntries(tensorSpecs(shape).map((spec) => [spec.name, typeOf(spec)])),
  };
}

export function describeRecipe({ runtime, precision, prune }: Recipe): string {
  return `${runtime} ${precision}${prune ? ` pruned ${+(100 * prune).toFixed(1)}%` : ""}`;
}

export function layoutBytes({ shape, types }: Layout): number {
  return storedBytes(shape, ({ name }) => types[name]);
}
