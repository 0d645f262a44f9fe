// A checkpoint's way to a variant: prune and repair, balance, round, write.
import { requireDiskSpace } from "../base/atomic.ts";
import { InputError } from "../base/errors.ts";
import { digest } from "../base/files.ts";
import { homePath } from "../base/paths.ts";
import { progress } from "../base/progress.ts";
import { formatBytes } from "../base/units.ts";
import { reuseFreedMemory } from "../host/allocator.ts";
import { availableMemoryBytes } from "../host/limits.ts";
import { whyNoKernels } from "../math/gemm.ts";
import type { Matrix } from "../math/matrix.ts";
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
import type { Layout, Weights } from "../model/weights.ts";
import { FORMATS, type RuntimeName } from "../runtimes/registry.ts";
import { logitsOf } from "../compress/calibrate/logits.ts";
import { Calibration } from "../compress/calibrate/statistics.ts";
import { type ArrayStore, cachedJson } from "../compress/calibrate/store.ts";
import {
  ALGORITHM_VERSION,
  calibrationTokensFor,
  type CompressionSettings,
  DEFAULT_CALIBRATION_TOKENS,
  LARGE_MODEL_PARAMETERS,
  type Method,
  methodFor,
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
import {
  isCalibrated,
  leastBytes,
  predictedLoss,
  type TensorLosses,
  withTableLosses,
} from "../compress/quantize/allocate.ts";
import { BalancedModel, type CalibratedModel } from "../compress/quantize/balance.ts";
import { withLoudChannelsTogether } from "../compress/quantize/reorder.ts";
import { measureLosses } from "../compress/quantize/losses.ts";
import { stockWeights } from "../compress/quantize/stock.ts";
import { needsGptq, quantizedWeights } from "../compress/quantize/weights.ts";
import { windowsFor } from "./calibration_windows.ts";
import {
  describeRecipe,
  expectedLayout,
  layoutBytes,
  layoutOf,
  layoutWithTypes,
  pruneRules,
  recipesFor,
  targetBits,
} from "./recipe.ts";
import { roundedTensors } from "./rounded_tensors.ts";
import type { Source, Written } from "./source.ts";
import { STOCK_RECIPE, stockLayout } from "./stock.ts";
import type { Recipe, Wanted } from "./variant.ts";

/** What a file holds besides its tensors is mostly the vocabulary, at seldom more than this. */
const BYTES_PER_VOCABULARY_TOKEN = 64;

/** Its recipes share their calibration. */
export class CheckpointSource implements Source {
  readonly model: string;
  readonly fingerprint: string;
  readonly shape: Shape;
  readonly parameters: number;
  readonly #calibrates: boolean;
  #windows?: Promise<number[][]>;
  #rankings?: Promise<Ranking[]>;
  #plans = new Map<string, PruningPlan>();
  #losses = new Map<string, Promise<TensorLosses>>();
  #balanced = new Map<string, Promise<CalibratedModel>>();

  /** @param windows What calibration runs, in place of the text that `settings` name. */
  constructor(
    private checkpoint: Checkpoint,
    private settings: CompressionSettings,
    windows?: number[][],
  ) {
    this.#windows = windows && Promise.resolve(windows);
    ({ model: this.model, fingerprint: this.fingerprint, shape: this.shape } = checkpoint);
    this.parameters = parameterCount(checkpoint.shape);
    this.#calibrates = methodFor(settings) === "calibrated";
  }

  recipesFor(given: Wanted): Recipe[] {
    return recipesFor(this.shape, given, this.checkpoint.floatType.toLowerCase());
  }

  async whyNot(runtime: RuntimeName): Promise<string | undefined> {
    try {
      await FORMATS[runtime].checkTokenizer?.(this.checkpoint.folder, this.shape.vocabSize);
    } catch (error) {
      if (!(error instanceof InputError)) throw error;
      return error.message.replace(/: use --runtime \w+$/, "");
    }
  }

  methodOf({ runtime, precision, prune }: Recipe, method: Method): string {
    if (method === "stock" && (prune || runtime !== "gguf" || targetBits(precision))) {
      throw new InputError("--method stock takes one of GGUF's named precisions, and no --prune");
    }
    if (prune || !/^b?f\d+$/.test(precision)) return method;
    const isExact = ["f32", this.checkpoint.floatType.toLowerCase()].includes(precision);
    return isExact ? "exact" : "nearest";
  }

  async room(recipe: Recipe) {
    const shape = await this.#shapeOf(recipe);
    return {
      parameters: parameterCount(shape),
      leastBytes: leastBytes(shape, FORMATS[recipe.runtime]),
      otherBytes: BYTES_PER_VOCABULARY_TOKEN * shape.vocabSize,
    };
  }

  async predict(recipe: Recipe) {
    const layout = await this.#layoutOf(recipe);
    const predictedKl = predictedLoss(layout, await this.tensorLosses(recipe));
    return { layout, bytes: layoutBytes(layout), predictedKl };
  }

  async write(folder: string, recipe: Recipe, method: string): Promise<Written> {
    const { model, folder: tokenizerFolder } = this.checkpoint;
    const format = FORMATS[recipe.runtime];
    await this.#checkRoom(recipe, method === "calibrated");
    await loadTokenizer(tokenizerFolder);
    if (method === "calibrated" || method === "stock") {
      await format.checkTokenizer?.(tokenizerFolder, this.shape.vocabSize);
    }
    const layout = method === "stock" ? stockLayout(this.shape) : await this.#layoutOf(recipe);
    const { weights, rounding_key } = method === "stock"
      ? await this.#stockWeights(layout)
      : await this.#ownWeights(recipe, layout, method);
    const parameters = parameterCount(layout.shape);
    using bar = progress(`Writing ${describeRecipe(recipe)}`, parameters);
    const about = {
      name: model.split(/[\\/]/).at(-1)!,
      precision: recipe.precision,
      tokenizerFolder,
    };
    const bytes = await format.write(folder, watched(weights, bar.advance), about);
    return { bytes, parameters, layout, rounding_key };
  }

  async *logits(windows: readonly number[][]): AsyncIterable<Matrix> {
    using _ = reuseFreedMemory();
    yield* logitsOf(this.checkpoint, windows);
  }

  /** For the other precisions, llama-quantize picks other types once it has an importance matrix. */
  async writesStock({ precision }: Recipe): Promise<boolean> {
    return precision === STOCK_RECIPE.precision && !await whyNoKernels();
  }

  /** It reads the built-in text, whatever the user's own variants are calibrated on. */
  async #stockWeights({ types }: Layout): Promise<{ weights: Weights; rounding_key?: string }> {
    const { checkpoint, shape } = this;
    const calibrationTokens = calibrationTokensFor({}, this.parameters);
    const windows = await windowsFor(
      { calibrationTokens },
      await loadTokenizer(checkpoint.folder),
      shape,
    );
    const ofSite = await new Calibration(checkpoint, windows, true).importance();
    return { weights: stockWeights(checkpoint, types, ofSite) };
  }

  async #ownWeights(recipe: Recipe, layout: Layout, method: string) {
    const { model, statisticsKey } = await this.#prepared(recipe, layout);
    const weights = quantizedWeights(model, layout.types, method === "nearest");
    if (recipe.runtime !== "gguf" || !statisticsKey) return { weights };
    const rounding_key = digest(ALGORITHM_VERSION, statisticsKey);
    const encoded = await roundedTensors(rounding_key, layout.types);
    return { weights: { ...weights, encoded }, rounding_key };
  }

  /** The steps before rounding. `statisticsKey` is set where nothing else shapes the model. */
  async #prepared(
    recipe: Recipe,
    { types }: Layout,
  ): Promise<{ model: Transformer | CalibratedModel; statisticsKey?: string }> {
    const { checkpoint, shape } = this;
    const plan = await this.#plan(recipe);
    const quantizes = Object.values(types).some(({ bitsPerWeight }) => bitsPerWeight < 16);
    if (!this.#calibrates || !(plan || quantizes)) {
      return { model: plan ? cut(checkpoint, plan) : checkpoint };
    }
    // A small model's Gram matrices are cheap, and the next variant will want them.
    const calibration = await this.#calibration(
      !!plan || !!targetBits(recipe.precision) || this.parameters <= LARGE_MODEL_PARAMETERS ||
        tensorSpecs(shape).some((spec) => needsGptq(shape, spec, types[spec.name])),
    );
    if (!plan) {
      const model = await this.#balancedWhole(calibration, recipe.runtime);
      return { model, statisticsKey: await calibration.fingerprint() };
    }
    const { model, statistics } = await repair(calibration, plan);
    if (!quantizes) return { model };
    return { model: await balanced({ model, statistics, calibration, plan }, recipe.runtime) };
  }

  /** Kept, since finding the scales reads every weight. */
  async #balancedWhole(calibration: Calibration, runtime: RuntimeName): Promise<CalibratedModel> {
    const statistics = await calibration.activations();
    return await this.#balanced.getOrInsertComputed(
      `${await calibration.fingerprint()} ${runtime}`,
      () => balanced({ model: this.checkpoint, statistics, calibration }, runtime),
    );
  }

  async #layoutOf(recipe: Recipe): Promise<Layout> {
    if (recipe.types) return layoutWithTypes(await this.#shapeOf(recipe), recipe);
    const solved = this.#calibrates && targetBits(recipe.precision);
    return layoutOf(await this.#shapeOf(recipe), recipe, {
      calibrated: this.#calibrates,
      losses: solved ? await this.tensorLosses(recipe) : undefined,
    });
  }

  async #shapeOf(recipe: Recipe): Promise<Shape> {
    const plan = await this.#plan(recipe);
    return plan ? prunedShape(this.shape, plan) : this.shape;
  }

  async #plan(recipe: Recipe): Promise<PruningPlan | undefined> {
    if (!recipe.prune) return undefined;
    const { checkpoint } = this;
    const rankings =
      await (this.#rankings ??= this.#calibrates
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
    const [whole, plan] = [await this.#losses.get(runtime)!, await this.#plan(recipe)];
    if (!plan) return whole;
    return Object.fromEntries(
      tensorSpecs(await this.#shapeOf(recipe)).map((spec) => {
        const { source } = originOf(this.shape, plan, spec);
        // A tensor that has lost weights has lost their rounding errors too.
        const share = elementCount(spec) / elementCount(source);
        const losses = Object.entries(whole[source.name] ?? {});
        return [spec.name, Object.fromEntries(losses.map(([type, loss]) => [type, share * loss]))];
      }),
    );
  }

  async #measureLosses(runtime: RuntimeName): Promise<TensorLosses> {
    const { shape } = this;
    const typesOf = (spec: TensorSpec) => FORMATS[runtime].choices(shape, spec);
    using _ = reuseFreedMemory();
    const calibration = await this.#calibration(true);
    return await cachedJson(`${calibration.key}-losses-${runtime}`, async () => {
      const even = await this.#balancedWhole(calibration, runtime);
      const specs = tensorSpecs(shape).filter(isCalibrated);
      return withTableLosses(shape, await measureLosses(even, specs, typesOf));
    });
  }

  async #calibration(withGrams: boolean): Promise<Calibration> {
    this.#windows ??= loadTokenizer(this.checkpoint.folder)
      .then((tokenizer) => windowsFor(this.settings, tokenizer, this.shape));
    return new Calibration(this.checkpoint, await this.#windows, withGrams);
  }

  async #checkRoom(recipe: Recipe, calibrated: boolean): Promise<void> {
    const { shape, model, settings: { calibrationTokens = DEFAULT_CALIBRATION_TOKENS } } = this;
    const what = `${describeRecipe(recipe)} of ${model}`;
    await requireDiskSpace(homePath("variants"), layoutBytes(expectedLayout(shape, recipe)), what);
    // Copies of the largest tensor, and for calibration of a Gram matrix and the residual stream.
    const widest = Math.max(...shape.layers.map(({ mlpWidth }) => mlpWidth));
    const bytes = 8 * Math.max(...tensorSpecs(shape).map(elementCount)) +
      (calibrated ? 16 * widest ** 2 + 8 * calibrationTokens * shape.width : 0);
    if (bytes <= availableMemoryBytes()) return;
    throw new Error(
      `Not enough memory to compile ${what}: it needs about ${formatBytes(bytes)} and ` +
        `${formatBytes(availableMemoryBytes())} is free${calibrated ? "; try --method quick" : ""}`,
    );
  }
}

/** Tells how many weights each tensor has, when the writer first takes it. */
function watched(weights: Weights, onTaken: (count: number) => void): Weights {
  const unread = new Map(tensorSpecs(weights.shape).map((spec) => [spec.name, elementCount(spec)]));
  const counted = <T>(name: string, result: T): T => {
    onTaken(unread.get(name) ?? 0);
    unread.delete(name);
    return result;
  };
  return {
    ...weights,
    read: (name) => counted(name, weights.read(name)),
    async encoded(spec) {
      const bytes = await weights.encoded?.(spec);
      return bytes && counted(spec.name, bytes);
    },
    blocks: async (spec) => counted(spec.name, await weights.blocks(spec)),
  };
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
  runtime: RuntimeName,
): Promise<CalibratedModel> {
  const { rescalesTiedTable } = FORMATS[runtime];
  let gradients = calibration.withGrams ? await calibration.gradients() : undefined;
  if (gradients && plan) gradients = cutGradients(gradients, calibration.model.shape, plan);
  const tokens = calibration.windows.flat().length;
  const even = new BalancedModel(model, statistics, tokens, rescalesTiedTable, gradients);
  return model.shape.tiedHead && !rescalesTiedTable ? withLoudChannelsTogether(even) : even;
}
