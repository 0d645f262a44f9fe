// The one way from a source to a variant.
import { InputError } from "../base/errors.ts";
import { digest } from "../base/files.ts";
import { noteOnce } from "../base/progress.ts";
import { formatBytes } from "../base/units.ts";
import {
  ALGORITHM_VERSION,
  CALIBRATION_VERSION,
  calibrationTokensFor,
  type CompressionSettings,
  type Method,
  methodFor,
  refuseCalibration,
} from "../compress/method.ts";
import { reuseFreedMemory } from "../host/allocator.ts";
import { openCheckpoint, readShape } from "../model/checkpoint.ts";
import { parameterCount } from "../model/transformer.ts";
import { isGgufTarget } from "../runtimes/gguf/source.ts";
import { cachedVariant, findVariant, idPrefix } from "./cache.ts";
import { calibratedOn, calibrationIdentity } from "./calibration_rows.ts";
import { CheckpointSource } from "./checkpoint_source.ts";
import { GgufSource } from "./gguf_source.ts";
import { readyVariant } from "./given.ts";
import { describeRecipe, layoutBytes, precisionWithin, recipesFor } from "./recipe.ts";
import type { Source } from "./source.ts";
import { refuseTrained } from "./student.ts";
import { isVariantPath, type Recipe, type Variant, type Wanted } from "./variant.ts";

export type CompileOptions = Partial<Recipe> & CompressionSettings & {
  /** In bytes, in place of a precision: the variant that loses least and is no larger. */
  maxSize?: number;
};

/** Builds a variant of a checkpoint, an adapter or a GGUF file, or finds it in the cache. */
export async function compile(model: string, options: CompileOptions = {}): Promise<Variant> {
  const { maxSize } = options;
  if (maxSize !== undefined && options.precision !== undefined) {
    throw new InputError("--max-size chooses the precision itself: give no --precision");
  }
  const given = maxSize === undefined
    ? options
    : { ...options, precision: "bpw32", contextTokens: 0 };
  // A bad recipe is refused before the weights are downloaded.
  if (!isGgufTarget(model) && !isVariantPath(model)) recipesFor(await readShape(model), given);
  const compiler = await Compiler.open(model, options);
  const recipe = await compiler.recipeFor(given);
  if (compiler.methodOf(recipe) !== "calibrated") {
    refuseCalibration(options, `${describeRecipe(recipe)} of ${model} needs no calibration`);
  }
  return await (maxSize === undefined
    ? compiler.compile(recipe)
    : compiler.compileWithin(recipe, maxSize));
}

/** Builds any number of variants of one source. They share its calibration. */
export class Compiler {
  private constructor(
    readonly source: Source,
    readonly method: Method,
    readonly calibrationTokens: number,
    /** Follows all that calibration depends on, besides the source. */
    readonly calibrationKey: string,
    /** The user's prompts that the source has seen already, and those that calibration reads. */
    private promptIds: { source: string[]; calibration: string[] },
  ) {}

  static async open(model: string, settings: CompressionSettings = {}): Promise<Compiler> {
    const method = methodFor(settings);
    const { textDigest, promptIds = [] } = await calibrationIdentity(settings);
    const ready = await readyVariant(model);
    if (ready) refuseTrained(ready);
    const opened = ready ?? await openCheckpoint(model);
    const parameters = "shape" in opened ? parameterCount(opened.shape) : opened.parameters;
    const tokens = calibrationTokensFor(settings, parameters);
    const own = method === "calibrated" ? { ...settings, calibrationTokens: tokens } : settings;
    const source = "shape" in opened
      ? new CheckpointSource(opened, own)
      : new GgufSource(opened, own);
    return new Compiler(source, method, tokens, digest(CALIBRATION_VERSION, textDigest, tokens), {
      source: await calibratedOn(model),
      calibration: promptIds,
    });
  }

  /** Fills in what is not given, so that nothing more is lost and the fastest engine runs it. */
  async recipeFor(given: Wanted): Promise<Recipe> {
    const [best, next] = this.source.recipesFor(given);
    const obstacle = next && !await findVariant(this.#keyOf(best)) &&
      await this.source.whyNot?.(best.runtime);
    if (obstacle) noteOnce(`Using ${next.runtime}, and not ${best.runtime}: ${obstacle}`);
    return obstacle ? next : best;
  }

  methodOf(recipe: Recipe): string {
    return this.source.methodOf(recipe, (recipe.method as Method) ?? this.method);
  }

  /** How the id of the recipe's variant starts, on any machine. */
  idPrefix(recipe: Recipe): string {
    return idPrefix(this.#keyOf(recipe));
  }

  async compile(recipe: Recipe): Promise<Variant> {
    const { source, promptIds } = this;
    const [{ runtime, precision, prune }, method] = [recipe, this.methodOf(recipe)];
    const variant = await cachedVariant(this.#keyOf(recipe), async (folder) => {
      using _ = reuseFreedMemory();
      const from = method === "stock" && !await source.writesStock(recipe)
        ? new GgufSource(await this.compile(source.recipesFor({ runtime })[0]), {})
        : source;
      const { bytes, parameters, layout, rounding_key } = await from.write(folder, recipe, method);
      const seen = [...promptIds.source, ...method === "calibrated" ? promptIds.calibration : []];
      return {
        ...{ model: source.model, runtime, precision, prune, method, bytes, parameters },
        bits_per_weight: 8 * (layout ? layoutBytes(layout) : bytes) / parameters,
        layout,
        rounding_key,
        calibrated_on: seen.length ? seen : undefined,
      };
    });
    // The same weights may have come under another name before.
    return { ...variant, model: source.model };
  }

  /** As `compile`, at the `bpw` precision whose files take no more than `maxBytes`. */
  async compileWithin(recipe: Recipe, maxBytes: number): Promise<Variant> {
    let { parameters, leastBytes, otherBytes } = await this.source.room(recipe);
    // A precision is rounded down to a thousandth of a bit.
    while (1.001 * leastBytes + otherBytes <= maxBytes) {
      const precision = precisionWithin(parameters, maxBytes - otherBytes);
      const variant = await this.compile({ ...recipe, precision });
      if (variant.bytes <= maxBytes) return variant;
      otherBytes += variant.bytes - maxBytes + parameters / 8000;
    }
    throw new InputError(
      `The smallest ${recipe.runtime} variant of ${this.source.model} takes about ` +
        `${formatBytes(1.001 * leastBytes + otherBytes)}: raise --max-size` +
        (this.source.shape ? ", or add to --prune" : ""),
    );
  }

  #keyOf(recipe: Recipe): string {
    const [{ runtime, precision, prune }, method] = [recipe, this.methodOf(recipe)];
    const text = method === "calibrated" && this.calibrationKey;
    const { fingerprint } = this.source;
    const types = recipe.types ? [recipe.types] : [];
    return digest(
      ALGORITHM_VERSION,
      fingerprint,
      runtime,
      precision,
      prune,
      method,
      text,
      ...types,
    );
  }
}
