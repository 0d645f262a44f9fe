import { InputError } from "../base/errors.ts";
import type { Runtime } from "../runtimes/engine.ts";
import { canonicalPrecision, GGUF_FORMAT, weightType } from "../runtimes/gguf/format.ts";
import { siteOf } from "../model/sublayers.ts";
import {
  elementCount,
  headName,
  type Shape,
  type TensorSpec,
  tensorSpecs,
} from "../model/transformer.ts";
import { type FileFormat, storedBytes, type WeightType } from "../model/weights.ts";
import { inTwoStages, ONNX_FORMAT } from "../runtimes/onnx/format.ts";
import {
  planPruning,
  prunedShape,
  type PruneRules,
  uniformRankings,
} from "../compress/prune/plan.ts";
import type { Layout, Recipe } from "./variant.ts";

export const FORMATS: Record<Runtime, FileFormat> = {
  onnx: ONNX_FORMAT,
  gguf: GGUF_FORMAT,
};
export const MAX_PRUNE = 0.9;

/** ONNX Runtime's 4-bit kernel beats its 8-bit one only on large blocks. */
const MIXED_WITH: Record<Runtime, string> = { onnx: "q4_b128", gguf: "q4" };

/** Fills in defaults and spells the precision as Lathe does, or says what is wrong. */
export function checkRecipe(
  { runtime = "onnx", precision = "f32", prune = 0 }: Partial<Recipe>,
): Recipe {
  if (!Object.hasOwn(FORMATS, runtime)) {
    throw new InputError(`There is no runtime "${runtime}": use onnx or gguf`);
  }
  const name = canonicalPrecision(precision);
  const { precisions } = FORMATS[runtime];
  if (!precisions.includes(name) && mixShare(name) === undefined) {
    throw new InputError(
      `The ${runtime} runtime has no precision "${precision}": use ${
        precisions.join(", ")
      }, or mix1 to mix99`,
    );
  }
  if (!(prune >= 0 && prune <= MAX_PRUNE)) {
    throw new InputError(`--prune must be from 0 to ${MAX_PRUNE}, not ${prune}`);
  }
  return { runtime, precision: name, prune };
}

/**
 * `mix25` keeps 25% of the weights at 8 bits, those that gain most from it, and the rest at 4. On
 * ONNX the head is not among them: it runs in two stages.
 */
export function mixShare(precision: string): number | undefined {
  const percent = /^mix([1-9]\d?)$/.exec(precision)?.[1];
  return percent ? Number(percent) / 100 : undefined;
}

export function pruneRules(shape: Shape, { runtime, precision }: Recipe): PruneRules {
  const format = FORMATS[runtime];
  const { mlpWidth } = shape.layers[0];
  // One step for all of a runtime's plain precisions lets them share a pruned model.
  const usual = mlpWidth < 1024 ? 32 : format.unevenLayers ? 128 : 64;
  const needs256 = /^q6$|_k/.test(precision) && mlpWidth % 256 === 0 && mlpWidth >= 1024;
  return {
    unevenLayers: format.unevenLayers,
    heads: format.prunesHeads(shape),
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

/** `gains` is the KL that each site saves at 8 bits rather than 4. Without it, small sites win. */
export function layoutOf(
  shape: Shape,
  { runtime, precision }: Recipe,
  { calibrated = true, gains }: { calibrated?: boolean; gains?: Record<string, number> } = {},
): Layout {
  const share = mixShare(precision);
  const twoStage = share !== undefined && runtime === "onnx" ? "output_norm" : undefined;
  const precise = share === undefined ? undefined : preciseSites(shape, share, gains, twoStage);
  function typeOf(spec: TensorSpec): WeightType {
    const own = !precise
      ? precision
      : precise.has(mixedSite(shape, spec) ?? "")
      ? "q8"
      : MIXED_WITH[runtime];
    const type = FORMATS[runtime].typeOf(shape, own, spec);
    if (twoStage && spec.name === headName(shape)) return inTwoStages(type);
    // Compensated Q5_0 takes loud channels far better than Q6_K, which is also larger.
    const loudHead = hasLoudHead(shape) && spec.name === headName(shape) && type.name === "Q6_K";
    return calibrated && loudHead && /^q[45]$/.test(own) ? weightType("Q5_0") : type;
  }
  return {
    shape,
    types: Object.fromEntries(tensorSpecs(shape).map((spec) => [spec.name, typeOf(spec)])),
  };
}

/** The site of a matrix that every step reads whole. */
export function mixedSite(shape: Shape, spec: TensorSpec): string | undefined {
  return spec.kind === "matrix" || spec.name === headName(shape) ? siteOf(spec.name) : undefined;
}

/**
 * A step's time grows by the same amount for each weight that is read at 8 bits rather than 4, so the
 * most KL per millisecond is the most KL per weight. A larger share only ever adds sites.
 */
export function preciseSites(
  shape: Shape,
  share: number,
  gains?: Record<string, number>,
  except?: string,
): Set<string> {
  const sizes = new Map<string, number>();
  for (const spec of tensorSpecs(shape)) {
    const site = mixedSite(shape, spec);
    if (site && site !== except) sizes.set(site, (sizes.get(site) ?? 0) + elementCount(spec));
  }
  const rate = (site: string) => gains ? gains[site] / sizes.get(site)! : 1 / sizes.get(site)!;
  let room = share * [...sizes.values()].reduce((sum, size) => sum + size);
  const chosen = new Set<string>();
  for (const site of [...sizes.keys()].sort((a, b) => rate(b) - rate(a))) {
    if (sizes.get(site)! / 2 > room) break;
    room -= sizes.get(site)!;
    chosen.add(site);
  }
  return chosen;
}

export function describeRecipe({ runtime, precision, prune }: Recipe): string {
  return `${runtime} ${precision}${prune ? ` pruned ${+(100 * prune).toFixed(1)}%` : ""}`;
}

export function layoutBytes({ shape, types }: Layout): number {
  return storedBytes(shape, ({ name }) => types[name]);
}

/** GPT-2's head reads a few channels far louder than the rest, and GGUF cannot rescale a tied table. */
export function hasLoudHead({ family, tiedHead }: Shape): boolean {
  return family === "gpt2" && tiedHead;
}
