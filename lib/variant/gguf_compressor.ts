// Applies the rounding and the solver of compress/ to a GGUF file, knowing nothing of its architecture.
import { dirname } from "node:path";
import { requireDiskSpace } from "../base/atomic.ts";
import { InputError } from "../base/errors.ts";
import { progress } from "../base/progress.ts";
import { calibrationWindows } from "../compress/calibrate/windows.ts";
import type { CompressionSettings } from "../compress/method.ts";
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
import type { Layout } from "../model/weights.ts";
import type { GgufFile } from "../runtimes/gguf/file.ts";
import { weightType } from "../runtimes/gguf/format.ts";
import { readHeader, type TensorInFile } from "../runtimes/gguf/header.ts";
import { readLayout } from "../runtimes/gguf/layout.ts";
import { pack } from "../runtimes/gguf/pack.ts";
import { fillTensor, readRows, retyped, startCopy } from "../runtimes/gguf/retype.ts";
import { byteCount, type GgmlType, ggmlType } from "../runtimes/gguf/types.ts";
import { openGraph } from "../runtimes/llama_cpp/graph.ts";
import { quantize } from "../runtimes/llama_cpp/quantize.ts";
import { requantizeGguf } from "../runtimes/llama_cpp/requantize.ts";
import { importanceWeights } from "../runtimes/llama_cpp/statistics.ts";
import {
  type FileMatrix,
  GgufCalibration,
  matricesIn,
  smallerTypes,
  windowsIn,
} from "./gguf_calibration.ts";
import { targetBits } from "./recipe.ts";
import { IMPORTANCE_TOKENS } from "./stock.ts";
import type { Variant } from "./variant.ts";

/** The solver's choice for a `bpw` precision. */
export interface Solution {
  types: Map<string, GgmlType>;
  /** Of all tensors. */
  bytes: number;
  predictedKl: number;
  /** Absent where Lathe cannot describe the file. */
  layout?: Layout;
}

export class GgufCompressor {
  #matrices?: Promise<FileMatrix[]>;
  #calibration?: Promise<GgufCalibration>;
  #losses?: Promise<TensorLosses>;

  constructor(
    private source: Variant,
    private file: GgufFile,
    private settings: CompressionSettings,
  ) {}

  /** Of all tensors, with each matrix in its smallest type. It runs no text. */
  async leastBytes(): Promise<number> {
    const saved = (await this.#matricesOnce()).map(({ tensor }) =>
      tensor.bytes - Math.min(...smallerTypes(tensor).map(({ name }) => bytesAs(tensor, name)))
    );
    return sum(this.file.tensors.map(({ bytes }) => bytes)) - sum(saved);
  }

  async solve(precision: string): Promise<Solution> {
    const { file, source } = this;
    const [bits, bytesPerBit] = [targetBits(precision)!, source.parameters / 8];
    const least = await this.leastBytes();
    if (bits * bytesPerBit < least) {
      const needed = Math.ceil(100 * least / bytesPerBit) / 100;
      throw new InputError(`${source.model} needs ${needed} bits a weight or more, not ${bits}`);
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
  async write(path: string, precision: string): Promise<void> {
    using _ = reuseFreedMemory();
    if (targetBits(precision)) {
      const { types, bytes } = await this.solve(precision);
      await requireDiskSpace(dirname(path), bytes, `${precision} of ${this.source.model}`);
      await startCopy(this.file, path, types, precision);
    } else await requantizeGguf(this.source.path, path, precision);
    const calibration = await this.#calibrationOnce();
    let latest: { key: string; factor: GptqFactor } | undefined;
    await this.#refill(path, async ({ name, site, tensor }, type) => {
      const columns = tensor.dims.at(-1)!;
      const { grid } = weightType(type.name);
      const squares = site ? calibration.squares(site) : new Float32Array(columns).fill(1);
      if (!grid || grid.bits === 8) return roundedByGgml(tensor, type, squares);
      const key = `${site ?? name} ${factorBlockSize(grid)}`;
      if (latest?.key !== key) {
        // The old factor may be as large as the new one.
        latest = undefined;
        const factor = site
          ? await gptqFactor(
            calibration.gram(site),
            factorBlockSize(grid),
            columns / calibration.tokens,
          )
          : diagonalFactor(squares);
        latest = { key, factor };
      }
      const { factor } = latest;
      return async (from, to) =>
        pack((await roundWithGptq(readRows(tensor, from, to), grid, factor)).blocks, type);
    });
  }

  /** What llama-quantize makes with an importance matrix, and nothing of Lathe's own. */
  async writeStock(path: string, precision: string): Promise<void> {
    await requantizeGguf(this.source.path, path, precision);
    using graph = await openGraph(this.file);
    const windows = await windowsIn(
      this.file,
      (tokenizer, limits) =>
        calibrationWindows(
          defaultText("calibration"),
          "the default text",
          tokenizer,
          limits,
          IMPORTANCE_TOKENS,
        ),
    );
    const importance = await importanceWeights(graph, windows);
    await this.#refill(
      path,
      ({ name, tensor }, type) => roundedByGgml(tensor, type, importance.get(name)),
    );
  }

  /** Rounds anew each matrix that has another type in the file at `path`. */
  async #refill(
    path: string,
    rounderOf: (matrix: FileMatrix, type: GgmlType) => Rounder | Promise<Rounder>,
  ): Promise<void> {
    const targets = new Map(readHeader(path).tensors.map((tensor) => [tensor.name, tensor]));
    const changed = (await this.#matricesOnce())
      .filter(({ name, tensor }) => targets.get(name)!.type !== tensor.type);
    using bar = progress("Rounding", sum(changed.map(({ tensor }) => elementCount(tensor))));
    for (const matrix of [...Map.groupBy(changed, ({ site }) => site).values()].flat()) {
      const target = targets.get(matrix.name)!;
      await fillTensor(target, await rounderOf(matrix, target.type));
      bar.advance(elementCount(target));
    }
  }

  #matricesOnce(): Promise<FileMatrix[]> {
    return this.#matrices ??= matricesIn(this.file);
  }

  #calibrationOnce(): Promise<GgufCalibration> {
    const { file, source, settings } = this;
    return this.#calibration ??= this.#matricesOnce()
      .then((matrices) => GgufCalibration.open(file, source.id, matrices, settings));
  }
}

type Rounder = (from: number, to: number) => Promise<Uint8Array>;

function roundedByGgml(tensor: TensorInFile, type: GgmlType, importance?: Float32Array): Rounder {
  return (from, to) =>
    quantize(readRows(tensor, from, to).values, tensor.dims.at(-1)!, type, importance);
}

function bytesAs(tensor: TensorInFile, type: string): number {
  return byteCount(ggmlType(type), elementCount(tensor));
}
