// Variants of a GGUF file that Lathe was given.
import { statSync } from "node:fs";
import { join } from "node:path";
import { writeAtomically } from "../base/atomic.ts";
import { InputError } from "../base/errors.ts";
import { digest } from "../base/files.ts";
import { homePath } from "../base/paths.ts";
import { formatBytes } from "../base/units.ts";
import {
  ALGORITHM_VERSION,
  CALIBRATION_VERSION,
  type CompressionSettings,
  DEFAULT_CALIBRATION_TOKENS,
  GGUF_CALIBRATION_VERSION,
  type Method,
  methodFor,
} from "../compress/method.ts";
import { openGguf } from "../runtimes/gguf/file.ts";
import { precisionNamed, weightType } from "../runtimes/gguf/format.ts";
import { calibrationIdentity } from "./calibration_rows.ts";
import type { GgufCompressor } from "./gguf_compressor.ts";
import { givenVariant } from "./given.ts";
import { isCached } from "./integrity.ts";
import { checkRecipe, mixShare, precisionWithin, targetBits } from "./recipe.ts";
import { STOCK_METHOD, STOCK_RECIPE } from "./stock.ts";
import { readManifest, type Recipe, type Variant, writeManifest } from "./variant.ts";

/** What `compile` makes of a GGUF file. It refuses the options that need a checkpoint. */
export async function compileGguf(
  target: string,
  options: Partial<Recipe> & CompressionSettings & { maxSize?: number },
): Promise<Variant> {
  const { runtime = "gguf", precision, prune, maxSize } = options;
  if (!precision && maxSize === undefined) {
    throw new InputError(
      `${target} is a GGUF file: give the --precision to round it to, like q4_k_m, or a --max-size`,
    );
  }
  if (runtime !== "gguf") {
    throw new InputError(`--runtime ${runtime} needs a checkpoint, and ${target} is a GGUF file`);
  }
  const recipe = checkRecipe({ runtime, precision, prune });
  if (recipe.prune || mixShare(recipe.precision)) {
    const flag = recipe.prune ? "--prune" : `--precision ${precision}`;
    throw new InputError(`${flag} needs a checkpoint, and ${target} is a GGUF file`);
  }
  const method = methodFor(options);
  if (method !== "calibrated" && (!precision || targetBits(recipe.precision))) {
    throw new InputError(
      `Only calibration can choose the types of a GGUF file's tensors: leave out --method ${method}`,
    );
  }
  const compiler = await GgufCompiler.open(await givenVariant(target), options);
  return await (precision ? compiler.compile(recipe.precision) : compiler.compileWithin(maxSize!));
}

/** Builds any number of variants of one precise file, or finds them in the cache. */
export class GgufCompiler {
  #compressor?: Promise<GgufCompressor>;

  /** @param calibrationKey Follows all that calibration depends on, besides the file. */
  private constructor(
    readonly source: Variant,
    readonly method: Method,
    readonly calibrationKey: string,
    private settings: CompressionSettings,
    private promptIds?: string[],
  ) {}

  static async open(source: Variant, settings: CompressionSettings): Promise<GgufCompiler> {
    const { requirePrecise } = await import("../runtimes/llama_cpp/requantize.ts");
    requirePrecise(source.model, source.precision);
    const { calibrationTokens: tokens = DEFAULT_CALIBRATION_TOKENS } = settings;
    const { textDigest, promptIds } = await calibrationIdentity(settings);
    const key = digest(CALIBRATION_VERSION, GGUF_CALIBRATION_VERSION, textDigest, tokens);
    return new GgufCompiler(source, methodFor(settings), key, settings, promptIds);
  }

  compressor(): Promise<GgufCompressor> {
    const { source, settings } = this;
    return this.#compressor ??= import("./gguf_compressor.ts")
      .then(({ GgufCompressor }) => new GgufCompressor(source, openGguf(source.path), settings));
  }

  async compile(precision: string): Promise<Variant> {
    const bits = targetBits(precision)
      ? 0
      : weightType(precisionNamed(precision).type).bitsPerWeight;
    // At 8 bits the kernels' rounding of activations costs as much, so calibration gains nothing.
    if (this.method !== "calibrated" || bits >= 8) {
      const { requantizeGguf } = await import("../runtimes/llama_cpp/requantize.ts");
      const write = (path: string) => requantizeGguf(this.source.path, path, precision);
      return await this.#build(precision, "requantized", [], write);
    }
    const write = async (path: string) => await (await this.compressor()).write(path, precision);
    return await this.#build(precision, this.method, [this.calibrationKey], write);
  }

  /** As `compile`, at the `bpw` precision whose file takes no more than `maxBytes`. */
  async compileWithin(maxBytes: number): Promise<Variant> {
    const { model, path, parameters } = this.source;
    const overhead = (await import("../runtimes/gguf/retype.ts")).overheadBytes(openGguf(path));
    // A precision is rounded down to a thousandth of a bit.
    const least = 1.001 * await (await this.compressor()).leastBytes() + overhead;
    if (!(least <= maxBytes)) {
      throw new InputError(
        `The smallest variant of ${model} takes about ${formatBytes(least)}: raise --max-size`,
      );
    }
    return await this.compile(precisionWithin(parameters, maxBytes - overhead));
  }

  stock(): Promise<Variant> {
    const { precision } = STOCK_RECIPE;
    const write = async (path: string) =>
      await (await this.compressor()).writeStock(path, precision);
    return this.#build(precision, STOCK_METHOD, [STOCK_METHOD], write);
  }

  async #build(
    precision: string,
    method: string,
    key: string[],
    write: (path: string) => Promise<void>,
  ): Promise<Variant> {
    const { model, runtime, prune } = this.source;
    const id = digest(ALGORITHM_VERSION, this.source.id, precision, ...key);
    const folder = homePath("variants", id);
    if (!await isCached(folder)) {
      const { describeGguf } = await import("../runtimes/gguf/describe.ts");
      await writeAtomically(folder, async (scratch) => {
        await Deno.mkdir(scratch);
        const path = join(scratch, "model.gguf");
        await write(path);
        const { parameters, layout } = await describeGguf(path);
        const bytes = statSync(path).size;
        const sizes = { bytes, parameters, bits_per_weight: 8 * bytes / parameters };
        const recipe = { runtime, precision, prune };
        await writeManifest(scratch, {
          id,
          model,
          ...recipe,
          method,
          ...sizes,
          layout,
          ...method === "calibrated" && { calibrated_on: this.promptIds },
        });
      });
    }
    return { ...await readManifest(folder), model };
  }
}
