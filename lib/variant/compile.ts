import { requireDiskSpace, writeAtomically } from "../base/atomic.ts";
import { InputError } from "../base/errors.ts";
import { digest } from "../base/files.ts";
import { homePath } from "../base/paths.ts";
import { progress } from "../base/progress.ts";
import { reuseFreedMemory } from "../host/allocator.ts";
import { formatBytes } from "../base/units.ts";
import { availableMemoryBytes } from "../host/limits.ts";
import { type Checkpoint, openCheckpoint, readShape } from "../model/checkpoint.ts";
import { loadTokenizer } from "../model/tokenizer.ts";
import {
  elementCount,
  modelSpec,
  parameterCount,
  type Shape,
  tensorSpecs,
} from "../model/transformer.ts";
import type { Weights } from "../model/weights.ts";
import { isGgufTarget } from "../runtimes/gguf/source.ts";
import { RUNTIMES } from "../runtimes/registry.ts";
import { calibrationIdentity } from "./calibration_rows.ts";
import type { Compressor } from "./compressor.ts";
import {
  ALGORITHM_VERSION,
  CALIBRATION_VERSION,
  type CompressionSettings,
  DEFAULT_CALIBRATION_TOKENS,
  type Method,
  methodFor,
} from "../compress/method.ts";
import { isCached } from "./integrity.ts";
import { leastBytes } from "../compress/quantize/allocate.ts";
import {
  describeRecipe,
  expectedLayout,
  layoutBytes,
  precisionWithin,
  recipeFor,
  runtimesFor,
} from "./recipe.ts";
import { compileGguf } from "./requantized.ts";
import { readManifest, type Recipe, type Variant, writeManifest } from "./variant.ts";

export type CompileOptions = Partial<Recipe> & CompressionSettings & {
  /** In bytes, in place of a precision: the variant that loses least and is no larger. */
  maxSize?: number;
};

/** What a file holds besides its tensors is mostly the vocabulary, at seldom more than this. */
const BYTES_PER_VOCABULARY_TOKEN = 64;

/** Builds a variant of a checkpoint, an adapter or a GGUF file, or finds it in the cache. */
export async function compile(model: string, options: CompileOptions = {}): Promise<Variant> {
  const { maxSize } = options;
  if (maxSize !== undefined && options.precision !== undefined) {
    throw new InputError("--max-size chooses the precision itself: give no --precision");
  }
  if (isGgufTarget(model)) return await compileGguf(model, options);
  const shape = await readShape(model);
  if (maxSize === undefined) {
    const recipe = recipeFor(shape, options);
    return await (await Compiler.open(model, options)).compile(recipe);
  }
  const choices = (runtime: Recipe["runtime"]) =>
    RUNTIMES[runtime].format.choices(shape, modelSpec(shape).head).length;
  const runtime = options.runtime ??
    runtimesFor(shape).toSorted((a, b) => choices(b) - choices(a))[0];
  const recipe = recipeFor(shape, { ...options, runtime, precision: "bpw32" });
  return await (await Compiler.open(model, options)).compileWithin(recipe, maxSize);
}

/** Builds any number of variants of one checkpoint. */
export class Compiler {
  #compressor?: Promise<Compressor>;

  private constructor(
    readonly checkpoint: Checkpoint,
    readonly method: Method,
    private settings: CompressionSettings,
    private textDigest?: string,
    private promptIds?: string[],
  ) {}

  static async open(model: string, settings: CompressionSettings = {}): Promise<Compiler> {
    const { textDigest, promptIds } = await calibrationIdentity(settings);
    const checkpoint = await openCheckpoint(model);
    return new Compiler(checkpoint, methodFor(settings), settings, textDigest, promptIds);
  }

  /** Loads ONNX Runtime, which a cached variant does not need. */
  compressor(): Promise<Compressor> {
    return this.#compressor ??= import("./compressor.ts")
      .then(({ Compressor }) => new Compressor(this.checkpoint, this.method, this.settings));
  }

  /** The id that the recipe's variant has or will have. */
  idOf(recipe: Recipe): string {
    const method = this.#methodOf(recipe);
    const tokens = this.settings.calibrationTokens ?? DEFAULT_CALIBRATION_TOKENS;
    const text = method === "calibrated" ? [this.textDigest, tokens, CALIBRATION_VERSION] : [];
    const { runtime, precision, prune } = recipe;
    return digest(
      ALGORITHM_VERSION,
      this.checkpoint.fingerprint,
      runtime,
      precision,
      prune,
      method,
      text,
    );
  }

  async cached(recipe: Recipe): Promise<Variant | undefined> {
    const folder = this.#folderOf(recipe);
    // The same weights may have come under another name before.
    return await isCached(folder)
      ? { ...await readManifest(folder), model: this.checkpoint.model }
      : undefined;
  }

  async compile(recipe: Recipe): Promise<Variant> {
    const cached = await this.cached(recipe);
    if (cached) return cached;
    await this.#checkRoom(recipe);
    await loadTokenizer(this.checkpoint.folder);
    using _ = reuseFreedMemory();
    const { weights, layout } = await (await this.compressor()).weights(recipe);
    await writeAtomically(this.#folderOf(recipe), async (folder) => {
      await Deno.mkdir(folder);
      const bytes = await this.#write(folder, recipe, weights);
      const parameters = parameterCount(layout.shape);
      await writeManifest(folder, {
        id: this.idOf(recipe),
        model: this.checkpoint.model,
        ...recipe,
        method: this.#methodOf(recipe),
        bytes,
        parameters,
        bits_per_weight: 8 * layoutBytes(layout) / parameters,
        layout,
        ...this.#methodOf(recipe) === "calibrated" && { calibrated_on: this.promptIds },
      });
    });
    return (await this.cached(recipe))!;
  }

  /** As `compile`, at the `bpw` precision whose files take no more than `maxBytes`. */
  async compileWithin(recipe: Recipe, maxBytes: number): Promise<Variant> {
    const shape = recipe.prune
      ? await (await this.compressor()).shape(recipe)
      : this.checkpoint.shape;
    const least = 1.001 * leastBytes(shape, RUNTIMES[recipe.runtime].format);
    for (let others = BYTES_PER_VOCABULARY_TOKEN * shape.vocabSize;;) {
      if (!(least + others <= maxBytes)) {
        throw new InputError(
          `The smallest ${recipe.runtime} variant of ${this.checkpoint.model} takes about ` +
            `${formatBytes(least + others)}: raise --max-size, or add to --prune`,
        );
      }
      const precision = precisionWithin(parameterCount(shape), maxBytes - others);
      const variant = await this.compile({ ...recipe, precision });
      if (variant.bytes <= maxBytes) return variant;
      others = variant.bytes - layoutBytes(variant.layout!);
    }
  }

  #methodOf({ precision, prune }: Recipe): string {
    return !prune && /^f\d+$/.test(precision) ? "exact" : this.method;
  }

  #folderOf(recipe: Recipe): string {
    return homePath("variants", this.idOf(recipe));
  }

  /** Gives the size of the model's own files. */
  async #write(folder: string, recipe: Recipe, weights: Weights): Promise<number> {
    const { model, folder: source } = this.checkpoint;
    const specs = tensorSpecs(weights.shape);
    const unread = new Map(specs.map((spec) => [spec.name, elementCount(spec)]));
    using bar = progress(`Writing ${describeRecipe(recipe)}`, parameterCount(weights.shape));
    const counted = <T>(name: string, result: T): T => {
      bar.advance(unread.get(name) ?? 0);
      unread.delete(name);
      return result;
    };
    const watched: Weights = {
      ...weights,
      read: (name) => counted(name, weights.read(name)),
      blocks: async (spec) => counted(spec.name, await weights.blocks(spec)),
    };
    const name = model.split(/[\\/]/).at(-1)!;
    const label = { name, precision: recipe.precision, tokenizerFolder: source };
    return await RUNTIMES[recipe.runtime].write(folder, watched, label);
  }

  async #checkRoom(recipe: Recipe): Promise<void> {
    const { shape, model } = this.checkpoint;
    const what = `${describeRecipe(recipe)} of ${model}`;
    await requireDiskSpace(homePath("variants"), layoutBytes(expectedLayout(shape, recipe)), what);
    const method = this.#methodOf(recipe);
    const neededBytes = workingBytes(
      shape,
      method === "calibrated",
      this.settings,
    );
    if (neededBytes > availableMemoryBytes()) {
      throw new Error(
        `Not enough memory to compile ${what}: it needs about ${formatBytes(neededBytes)} and ` +
          `${formatBytes(availableMemoryBytes())} is free${
            method === "calibrated" ? "; try --method quick" : ""
          }`,
      );
    }
  }
}

/** Copies of the largest tensor, and for calibration of a Gram matrix and the residual stream. */
function workingBytes(
  shape: Shape,
  calibrated: boolean,
  { calibrationTokens: tokens = DEFAULT_CALIBRATION_TOKENS }: CompressionSettings,
): number {
  const largest = Math.max(...tensorSpecs(shape).map(elementCount));
  const widest = Math.max(...shape.layers.map(({ mlpWidth }) => mlpWidth));
  if (!calibrated) return 8 * largest;
  return 4 * (2 * largest + 4 * widest ** 2 + 2 * tokens * shape.width);
}
