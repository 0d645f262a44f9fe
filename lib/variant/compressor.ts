// Applies the algorithms of compress/ as a recipe asks.
import { reuseFreedMemory } from "../host/allocator.ts";
import type { Checkpoint } from "../model/checkpoint.ts";
import type { TensorSpec } from "../model/block.ts";
import { loadTokenizer } from "../model/tokenizer.ts";
import {
  elementCount,
  parameterCount,
  type Shape,
  tensorSpecs,
  type Transformer,
} from "../model/transformer.ts";
import { isPlain, type Layout, type Weights } from "../model/weights.ts";
import { RUNTIMES } from "../runtimes/registry.ts";
import { Calibration } from "../compress/calibrate/statistics.ts";
import { type ArrayStore, cachedStore } from "../compress/calibrate/store.ts";
import {
  type CompressionSettings,
  LARGE_MODEL_PARAMETERS,
  type Method,
} from "../compress/method.ts";
import { cut, cutGradients, originOf } from "../compress/prune/cut.ts";
import {
  planPruning,
  prunedShape,
  type PruningPlan,
  type Ranking,
} from "../compress/prune/plan.ts";
import { rankByEffect, rankByMagnitude } from "../compress/prune/rank.ts";
import { repair } from "../compress/prune/repair.ts";
import type { TensorLosses } from "../compress/quantize/allocate.ts";
import { BalancedModel, type CalibratedModel } from "../compress/quantize/balance.ts";
import { withLoudChannelsTogether } from "../compress/quantize/reorder.ts";
import { measureLosses } from "../compress/quantize/losses.ts";
import { needsGptq, quantizedWeights } from "../compress/quantize/weights.ts";
import { windowsFor } from "./calibration_windows.ts";
import { layoutOf, mixShare, pruneRules, targetBits } from "./recipe.ts";
import type { Recipe } from "./variant.ts";

/** Turns one checkpoint into the weights of any recipe, sharing calibration among them. */
export class Compressor {
  #windows?: Promise<number[][]>;
  #rankings?: Promise<Ranking[]>;
  #plans = new Map<string, PruningPlan>();
  #losses = new Map<string, Promise<TensorLosses>>();

  constructor(
    readonly checkpoint: Checkpoint,
    readonly method: Method,
    private settings: CompressionSettings,
  ) {}

  async weights(recipe: Recipe): Promise<{ weights: Weights; layout: Layout }> {
    const layout = await this.layout(recipe);
    const plan = await this.plan(recipe);
    const quantizes = Object.values(layout.types).some(({ bitsPerWeight }) => bitsPerWeight < 16);
    let model: Transformer = plan ? cut(this.checkpoint, plan) : this.checkpoint;
    if (this.method === "calibrated" && (plan || quantizes)) {
      const prepared = await this.#prepare(recipe, plan);
      model = prepared.model;
      if (quantizes) model = await balanced(prepared, recipe.runtime);
    }
    return { weights: quantizedWeights(model, layout.types, this.method === "nearest"), layout };
  }

  /** The shapes and types that `weights` will have, at a fraction of its cost. */
  async layout(recipe: Recipe): Promise<Layout> {
    const { precision } = recipe;
    const calibrated = this.method === "calibrated";
    return layoutOf(await this.shape(recipe), recipe, {
      calibrated,
      gains: calibrated && mixShare(precision) ? await this.#siteCosts(recipe) : undefined,
      losses: calibrated && targetBits(precision) ? await this.tensorLosses(recipe) : undefined,
    });
  }

  async shape(recipe: Recipe): Promise<Shape> {
    const plan = await this.plan(recipe);
    return plan ? prunedShape(this.checkpoint.shape, plan) : this.checkpoint.shape;
  }

  async plan(recipe: Recipe): Promise<PruningPlan | undefined> {
    if (!recipe.prune) return undefined;
    const { checkpoint } = this;
    const rankings =
      await (this.#rankings ??= this.method === "calibrated"
        ? this.#calibration(true).then(rankByEffect)
        : Promise.resolve(rankByMagnitude(checkpoint)));
    const rules = pruneRules(checkpoint.shape, recipe);
    const key = JSON.stringify([recipe.prune, rules]);
    if (!this.#plans.has(key)) {
      this.#plans.set(key, planPruning(checkpoint.shape, rankings, recipe.prune, rules));
    }
    return this.#plans.get(key);
  }

  /**
   * The KL that each tensor of the recipe's shape is predicted to cost under each type that its
   * runtime offers. Of the precision, only the pruning that it allows counts.
   */
  async tensorLosses(recipe: Recipe): Promise<TensorLosses> {
    const { runtime } = recipe;
    if (!this.#losses.has(runtime)) this.#losses.set(runtime, this.#measureLosses(runtime));
    const [whole, plan] = [await this.#losses.get(runtime)!, await this.plan(recipe)];
    if (!plan) return whole;
    return Object.fromEntries(
      tensorSpecs(await this.shape(recipe)).map((spec) => {
        const { source } = originOf(this.checkpoint.shape, plan, spec);
        // A tensor that has lost weights has lost their rounding errors too.
        const share = elementCount(spec) / elementCount(source);
        const losses = Object.entries(whole[source.name] ?? {});
        return [spec.name, Object.fromEntries(losses.map(([type, loss]) => [type, share * loss]))];
      }),
    );
  }

  /** The KL that each site of the recipe's model is predicted to cost at 4 bits. */
  async #siteCosts(recipe: Recipe): Promise<Record<string, number>> {
    const [shape, losses] = [await this.shape(recipe), await this.tensorLosses(recipe)];
    const costs: Record<string, number> = {};
    for (const spec of tensorSpecs(shape)) {
      const type = RUNTIMES[recipe.runtime].format.choices(shape, spec)
        .find(({ grid }) => isPlain(grid) && grid?.bits === 4);
      const loss = type && losses[spec.name]?.[type.name];
      if (spec.input) costs[spec.input] = (costs[spec.input] ?? 0) + (loss ?? 0);
    }
    return costs;
  }

  async #measureLosses(runtime: Recipe["runtime"]): Promise<TensorLosses> {
    const { shape } = this.checkpoint;
    const typesOf = (spec: TensorSpec) => RUNTIMES[runtime].format.choices(shape, spec);
    using _ = reuseFreedMemory();
    const calibration = await this.#calibration(true);
    const key = `${calibration.key}-losses-${runtime}`;
    const store = await cachedStore(key, 0, async (store) => {
      const model = await balanced({
        model: this.checkpoint,
        statistics: await calibration.activations(),
        calibration,
      }, runtime);
      const losses = await measureLosses(model, tensorSpecs(shape), typesOf);
      store.save("losses", new TextEncoder().encode(JSON.stringify(losses)));
    });
    return JSON.parse(new TextDecoder().decode(store.bytes("losses")));
  }

  async #prepare(recipe: Recipe, plan?: PruningPlan): Promise<Prepared> {
    const { shape, types } = layoutOf(this.checkpoint.shape, recipe);
    // A small model's Gram matrices are cheap, and the next variant will want them.
    const withGrams = !!plan || !!targetBits(recipe.precision) ||
      parameterCount(shape) <= LARGE_MODEL_PARAMETERS ||
      tensorSpecs(shape).some((spec) => needsGptq(shape, spec, types[spec.name]));
    const calibration = await this.#calibration(withGrams);
    if (plan) return { ...await repair(calibration, plan), calibration, plan };
    return { model: this.checkpoint, statistics: await calibration.activations(), calibration };
  }

  async #calibration(withGrams: boolean): Promise<Calibration> {
    return new Calibration(
      this.checkpoint,
      await (this.#windows ??= this.#readWindows()),
      withGrams,
    );
  }

  async #readWindows(): Promise<number[][]> {
    const { shape, folder } = this.checkpoint;
    return await windowsFor(this.settings, await loadTokenizer(folder), shape);
  }
}

interface Prepared {
  model: Transformer;
  statistics: ArrayStore;
  calibration: Calibration;
  plan?: PruningPlan;
}

/** The same function, in the weights that the runtime's types hold best. */
async function balanced(
  { model, statistics, calibration, plan }: Prepared,
  runtime: Recipe["runtime"],
): Promise<CalibratedModel> {
  const { rescalesTiedTable } = RUNTIMES[runtime];
  let gradients = calibration.withGrams ? await calibration.gradients() : undefined;
  if (gradients && plan) gradients = cutGradients(gradients, calibration.model.shape, plan);
  const tokens = calibration.windows.flat().length;
  const even = new BalancedModel(model, statistics, tokens, rescalesTiedTable, gradients);
  return model.shape.tiedHead && !rescalesTiedTable ? withLoudChannelsTogether(even) : even;
}
