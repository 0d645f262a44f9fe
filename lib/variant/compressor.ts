// Applies the algorithms of compress/ as a recipe asks.
import { readText } from "../base/files.ts";
import { userPath } from "../base/paths.ts";
import type { Checkpoint } from "../model/checkpoint.ts";
import { defaultText } from "../model/corpus.ts";
import { loadTokenizer } from "../model/tokenizer.ts";
import { modelSpec, parameterCount, tensorSpecs, type Transformer } from "../model/transformer.ts";
import type { Layout, Weights } from "../model/weights.ts";
import { RUNTIMES } from "../runtimes/registry.ts";
import { withOwnText } from "./own_text.ts";
import { Calibration } from "../compress/calibrate/statistics.ts";
import { type ArrayStore, cachedStore } from "../compress/calibrate/store.ts";
import { calibrationWindows } from "../compress/calibrate/windows.ts";
import {
  type CompressionSettings,
  LARGE_MODEL_PARAMETERS,
  type Method,
} from "../compress/method.ts";
import { cut } from "../compress/prune/cut.ts";
import {
  planPruning,
  prunedShape,
  type PruningPlan,
  type Ranking,
} from "../compress/prune/plan.ts";
import { rankByEffect, rankByMagnitude } from "../compress/prune/rank.ts";
import { repair } from "../compress/prune/repair.ts";
import { BalancedModel } from "../compress/quantize/balance.ts";
import { withLoudChannelsTogether } from "../compress/quantize/reorder.ts";
import { fourBitCosts } from "../compress/quantize/sensitivity.ts";
import { needsGptq, quantizedWeights } from "../compress/quantize/weights.ts";
import { layoutOf, mixShare, pruneRules } from "./recipe.ts";
import type { Recipe } from "./variant.ts";

/** Turns one checkpoint into the weights of any recipe, sharing calibration among them. */
export class Compressor {
  #windows?: Promise<number[][]>;
  #rankings?: Promise<Ranking[]>;
  #plans = new Map<string, PruningPlan>();
  #wholeCosts?: Promise<(site: string) => number>;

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
      if (quantizes) {
        const { rescalesTiedTable } = RUNTIMES[recipe.runtime];
        const even = await balanced(prepared, rescalesTiedTable);
        model = even.shape.tiedHead && !rescalesTiedTable ? withLoudChannelsTogether(even) : even;
      }
    }
    return { weights: quantizedWeights(model, layout.types, this.method === "nearest"), layout };
  }

  /** The shapes and types that `weights` will have, at a fraction of its cost. */
  async layout(recipe: Recipe): Promise<Layout> {
    const plan = await this.plan(recipe);
    const shape = plan ? prunedShape(this.checkpoint.shape, plan) : this.checkpoint.shape;
    const calibrated = this.method === "calibrated";
    const mixed = mixShare(recipe.precision) !== undefined;
    return layoutOf(shape, recipe, {
      calibrated,
      gains: calibrated && mixed ? await this.siteCosts(recipe) : undefined,
    });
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

  /** The KL that each site of the recipe's model is predicted to cost at 4 bits. */
  async siteCosts(recipe: Recipe): Promise<Record<string, number>> {
    const costOf = await (this.#wholeCosts ??= this.#measureSites());
    const plan = await this.plan(recipe);
    const { shape } = this.checkpoint;
    const { sublayers: whole, outputNorm: { site } } = modelSpec(shape);
    const costs = { [site]: costOf(site) };
    for (const kept of modelSpec(plan ? prunedShape(shape, plan) : shape).sublayers) {
      const source = plan?.layers[kept.layer].source ?? kept.layer;
      const original = whole.find(({ layer, kind }) => layer === source && kind === kept.kind)!;
      // A site that has lost units has lost their rounding errors too.
      const share = kept.hiddenWidth / original.hiddenWidth;
      costs[kept.norm.site] = share * costOf(original.norm.site);
      costs[kept.output.input] = share * costOf(original.output.input);
    }
    return costs;
  }

  async #measureSites(): Promise<(site: string) => number> {
    const calibration = await this.#calibration(true);
    const store = await cachedStore(`${calibration.key}-sites`, 0, async (store) => {
      const gradients = await calibration.gradients();
      const whole = {
        model: this.checkpoint,
        statistics: await calibration.activations(),
        calibration,
      };
      const costs = await fourBitCosts(
        await balanced(whole, true),
        (name) => gradients.load(`${name}.gradient`),
      );
      for (const [site, cost] of Object.entries(costs)) store.save(site, Float32Array.of(cost));
    });
    const costs = new Map(store.names().map((site) => [site, store.load(site)[0]]));
    return (site) => costs.get(site)!;
  }

  async #prepare(recipe: Recipe, plan?: PruningPlan): Promise<Prepared> {
    const { shape, types } = layoutOf(this.checkpoint.shape, recipe);
    // A small model's Gram matrices are cheap, and the next variant will want them.
    const withGrams = !!plan || parameterCount(shape) <= LARGE_MODEL_PARAMETERS ||
      tensorSpecs(shape).some((spec) => needsGptq(shape, spec, types[spec.name]));
    const calibration = await this.#calibration(withGrams);
    if (plan) return { ...await repair(calibration, plan), calibration };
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
    const { calibration: path, calibrationTokens } = this.settings;
    const text = path === undefined ? defaultText("calibration") : await readText(userPath(path));
    const tokenizer = await loadTokenizer(this.checkpoint.folder);
    const windows = calibrationWindows(
      text,
      path ?? "the default text",
      tokenizer,
      this.checkpoint.shape,
      calibrationTokens,
    );
    return path === undefined ? await withOwnText(this.checkpoint, windows) : windows;
  }
}

interface Prepared {
  model: Transformer;
  statistics: ArrayStore;
  calibration: Calibration;
}

async function balanced(
  { model, statistics, calibration }: Prepared,
  rescalesTiedTable: boolean,
): Promise<BalancedModel> {
  const gradients = model.shape.tiedHead && calibration.withGrams
    ? await calibration.gradients()
    : undefined;
  return new BalancedModel(
    model,
    statistics,
    rescalesTiedTable,
    gradients?.load("embedding.gradient"),
  );
}
