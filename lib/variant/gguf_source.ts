// A GGUF file's way to a variant, which knows nothing of its architecture.
import { requireDiskSpace } from "../base/atomic.ts";
import { InputError } from "../base/errors.ts";
import { progress } from "../base/progress.ts";
import { calibrationWindows } from "../compress/calibrate/windows.ts";
import { type CompressionSettings, IMPORTANCE_TOKENS, type Method } from "../compress/method.ts";
import type { TensorLosses } from "../compress/quantize/allocate.ts";
import {
  diagonalFactor,
  type GptqFactor,
  gptqFactor,
  roundWithGptq,
} from "../compress/quantize/gptq.ts";
import { factorBlockSize } from "../compress/quantize/grid.ts";
import { reuseFreedMemory } from "../host/allocator.ts";
import { leastLossWithin } from "../math/knapsack.ts";
import { sum } from "../math/stats.ts";
import { defaultText } from "../model/corpus.ts";
import { elementCount } from "../model/transformer.ts";
import { type GgufFile, openGguf } from "../runtimes/gguf/file.ts";
import { describeGguf } from "../runtimes/gguf/describe.ts";
import { precisionNamed, weightType } from "../runtimes/gguf/format.ts";
import { readHeader, type TensorInFile } from "../runtimes/gguf/header.ts";
import { readLayout } from "../runtimes/gguf/layout.ts";
import { modelfilePath, modelfilesOf } from "../runtimes/gguf/modelfile.ts";
import { pack } from "../runtimes/gguf/pack.ts";
import {
  fillTensor,
  overheadBytes,
  readRows,
  retyped,
  startCopy,
} from "../runtimes/gguf/retype.ts";
import { byteCount, ggmlType } from "../runtimes/gguf/types.ts";
import { openGraph } from "../runtimes/llama_cpp/graph.ts";
import { quantize } from "../runtimes/llama_cpp/quantize.ts";
import { canRequantize, requantizeGguf, requirePrecise } from "../runtimes/llama_cpp/requantize.ts";
import { importanceWeights } from "../runtimes/llama_cpp/statistics.ts";
import { FORMATS } from "../runtimes/registry.ts";
import {
  type FileMatrix,
  GgufCalibration,
  matricesIn,
  smallerTypes,
  windowsIn,
} from "./gguf_calibration.ts";
import { checkRecipe, targetBits } from "./recipe.ts";
import type { Source, Written } from "./source.ts";
import type { Recipe, Variant } from "./variant.ts";

export function canRound({ runtime, precision }: Variant): boolean {
  return runtime === "gguf" && canRequantize(precision);
}

export class GgufSource implements Source {
  readonly model: string;
  readonly fingerprint: string;
  readonly parameters: number;
  readonly #file: GgufFile;
  #matrices?: Promise<FileMatrix[]>;
  #calibration?: Promise<GgufCalibration>;
  #losses?: Promise<TensorLosses>;

  constructor(private variant: Variant, private settings: CompressionSettings) {
    const { model, runtime, path, precision } = variant;
    if (runtime !== "gguf") {
      throw new InputError(`${path} is a compiled ${runtime} variant: start from ${model}`);
    }
    requirePrecise(variant.method === "given" ? model : path, precision);
    ({ model: this.model, id: this.fingerprint, parameters: this.parameters } = variant);
    this.#file = openGguf(path);
  }

  recipesFor({ runtime = "gguf", precision, prune }: Partial<Recipe>): Recipe[] {
    const what = `${this.variant.path} is a GGUF file`;
    if (!precision) {
      throw new InputError(
        `${what}: give the --precision to round it to, like q4_k_m, or a --max-size`,
      );
    }
    const flag = runtime !== "gguf" ? `--runtime ${runtime}` : prune && "--prune";
    if (flag) throw new InputError(`${flag} needs a checkpoint, and ${what}`);
    return [checkRecipe({ runtime, precision, prune: this.variant.prune })];
  }

  methodOf({ precision }: Recipe, method: Method): string {
    if (targetBits(precision)) {
      if (method === "calibrated") return method;
      throw new InputError(
        `Only calibration can choose the types of a GGUF file's tensors: leave out --method ${method}`,
      );
    }
    // At 8 bits the kernels' rounding of activations costs as much, so text gains nothing.
    const gains = weightType(precisionNamed(precision).type).bitsPerWeight < 8;
    return gains && (method === "calibrated" || method === "stock") ? method : "requantized";
  }

  writesStock(): Promise<boolean> {
    return Promise.resolve(true);
  }

  async room() {
    const saved = (await this.#matricesOnce()).map(({ tensor }) =>
      tensor.bytes - Math.min(...smallerTypes(tensor).map(({ name }) => bytesAs(tensor, name)))
    );
    return {
      parameters: this.parameters,
      leastBytes: sum(this.#file.tensors.map(({ bytes }) => bytes)) - sum(saved),
      otherBytes: overheadBytes(this.#file),
    };
  }

  /** The solver's choice for a `bpw` precision. */
  async predict({ precision }: Recipe) {
    const file = this.#file;
    const [bits, bytesPerBit] = [targetBits(precision)!, this.parameters / 8];
    const least = (await this.room()).leastBytes;
    if (bits * bytesPerBit < least) {
      const needed = Math.ceil(100 * least / bytesPerBit) / 100;
      throw new InputError(`${this.model} needs ${needed} bits a weight or more, not ${bits}`);
    }
    using _ = reuseFreedMemory();
    const calibration = await this.#calibrationOnce();
    const losses = await (this.#losses ??= calibration.losses());
    const options = calibration.matrices.map(({ name, tensor }) =>
      Object.entries({ ...losses[name], [tensor.type.name]: 0 })
        .map(([type, loss]) => ({ name, type, loss, cost: bytesAs(tensor, type) - tensor.bytes }))
    );
    const wholeBytes = sum(file.tensors.map(({ bytes }) => bytes));
    const picks = leastLossWithin(options, bits * bytesPerBit - wholeBytes)!;
    const types = new Map(picks.map(({ name, type }) => [name, ggmlType(type)]));
    return {
      types,
      bytes: wholeBytes + sum(picks.map(({ cost }) => cost)),
      predictedKl: sum(picks.map(({ loss }) => loss)),
      layout: readLayout({ ...file, tensors: retyped(file, types) }).layout,
    };
  }

  /** A named precision has llama-quantize's types, so its file is made first and then improved. */
  async write(folder: string, recipe: Recipe, method: string): Promise<Written> {
    const [path, { precision }] = [FORMATS.gguf.pathIn(folder), recipe];
    const calibration = method === "calibrated" && await this.#calibrationOnce();
    if (targetBits(precision)) {
      const { types, bytes } = await this.predict(recipe);
      await requireDiskSpace(folder, bytes, `${precision} of ${this.model}`);
      await startCopy(this.#file, path, types, precision);
    } else {
      const importance = method === "stock" ? await this.#importance() : undefined;
      await requantizeGguf(this.variant.path, path, precision, importance);
    }
    if (calibration) await refill(path, calibration);
    for (const beside of modelfilesOf(this.variant.path)) {
      await Deno.copyFile(beside, modelfilePath(path));
    }
    return await describeGguf(path);
  }

  /** What llama-imatrix gathers, on the built-in text. */
  async #importance(): Promise<Map<string, Float32Array>> {
    using graph = await openGraph(this.#file);
    const text = defaultText("calibration");
    const windows = await windowsIn(
      this.#file,
      (...model) => calibrationWindows(text, "the default text", ...model, IMPORTANCE_TOKENS),
    );
    return await importanceWeights(graph, windows);
  }

  #matricesOnce(): Promise<FileMatrix[]> {
    return this.#matrices ??= matricesIn(this.#file);
  }

  #calibrationOnce(): Promise<GgufCalibration> {
    return this.#calibration ??= this.#matricesOnce().then((matrices) =>
      GgufCalibration.open(this.#file, this.fingerprint, matrices, this.settings)
    );
  }
}

/** Rounds anew each matrix that has another type in the file at `path`. */
async function refill(path: string, calibration: GgufCalibration): Promise<void> {
  const targets = new Map(readHeader(path).tensors.map((tensor) => [tensor.name, tensor]));
  const changed = calibration.matrices
    .filter(({ name, tensor }) => targets.get(name)!.type !== tensor.type);
  using bar = progress("Rounding", sum(changed.map(({ tensor }) => elementCount(tensor))));
  for (const [site, matrices] of Map.groupBy(changed, ({ site }) => site)) {
    const factors = new Map<number, GptqFactor>();
    for (const { name, tensor } of matrices) {
      const [target, columns] = [targets.get(name)!, tensor.dims.at(-1)!];
      const { grid } = weightType(target.type.name);
      const squares = site ? calibration.squares(site) : new Float32Array(columns).fill(1);
      await fillTensor(target, async (from, to) => {
        const rows = readRows(tensor, from, to);
        if (!grid || grid.bits === 8) return quantize(rows.values, columns, target.type, squares);
        const size = factorBlockSize(grid);
        if (site && !factors.has(size)) {
          const scarcity = columns / calibration.tokens;
          factors.set(size, await gptqFactor(calibration.gram(site), size, scarcity));
        }
        const factor = factors.get(size) ?? diagonalFactor(squares);
        return pack((await roundWithGptq(rows, grid, factor)).blocks, target.type);
      });
      bar.advance(elementCount(target));
    }
  }
}

function bytesAs(tensor: TensorInFile, type: string): number {
  return byteCount(ggmlType(type), elementCount(tensor));
}
