// The statistics of a GGUF file of any architecture, gathered through llama.cpp and kept on disk.
import { digest } from "../base/files.ts";
import { type Gram, withDiagonal } from "../math/gram.ts";
import { gramBytes, loadGram, rowSquares } from "../compress/calibrate/moments.ts";
import { type ArrayStore, cachedJson, cachedStore } from "../compress/calibrate/store.ts";
import type { Limits } from "../compress/calibrate/windows.ts";
import { CALIBRATION_VERSION, type CompressionSettings } from "../compress/method.ts";
import type { TensorLosses } from "../compress/quantize/allocate.ts";
import { measureLosses } from "../compress/quantize/losses.ts";
import { availableMemoryBytes } from "../host/limits.ts";
import { type Matrix, matrix } from "../math/matrix.ts";
import { sum } from "../math/stats.ts";
import type { Tokenizer } from "../model/tokenizer.ts";
import type { WeightType } from "../model/weights.ts";
import type { GgufFile } from "../runtimes/gguf/file.ts";
import { gridTypes, weightType } from "../runtimes/gguf/format.ts";
import type { TensorInFile } from "../runtimes/gguf/header.ts";
import { readRows, rowCount } from "../runtimes/gguf/retype.ts";
import { type Graph, openGraph } from "../runtimes/llama_cpp/graph.ts";
import { outputCosts, type Probe } from "../runtimes/llama_cpp/sensitivity.ts";
import {
  findMatrices,
  type GraphMatrix,
  saveSiteMoments,
} from "../runtimes/llama_cpp/statistics.ts";
import { tokenizerIn } from "../runtimes/llama_cpp/tokenizer.ts";
import { windowsFor } from "./calibration_windows.ts";

/** Routers and tables of positions, which llama-quantize never rounds either. */
const KEPT_EXACT = /ffn_gate_inp|position_embd/;
/** A tensor's losses are judged by this many of its rows. */
const SAMPLE_ROWS = 1024;
/** The share of free memory for Gram matrices. The file's pages need the rest. */
const MEMORY_SHARE = 0.4;

export type FileMatrix = GraphMatrix & { tensor: TensorInFile };

/** Cuts text with the file's own tokenizer, which gives no token that the model lacks. */
export async function windowsIn(
  file: GgufFile,
  cut: (tokenizer: Tokenizer, limits: Limits) => number[][] | Promise<number[][]>,
): Promise<number[][]> {
  using tokenizer = await tokenizerIn(file);
  const contextTokens = file.number("context_length") || Infinity;
  return await cut(tokenizer, { contextTokens, vocabSize: Infinity });
}

/** The types that Lathe can round a tensor to, and that are smaller than the one it has. */
export function smallerTypes({ dims, type }: TensorInFile): WeightType[] {
  const own = weightType(type.name).bitsPerWeight;
  return gridTypes(dims.at(-1)!).filter(({ bitsPerWeight }) => bitsPerWeight < own);
}

/** The tensors that can be rounded, in the order in which the model reads them. */
export async function matricesIn(file: GgufFile): Promise<FileMatrix[]> {
  using graph = await openGraph(file);
  const tensors = new Map(file.tensors.map((tensor) => [tensor.name, tensor]));
  return (await findMatrices(graph)).map((each) => ({ ...each, tensor: tensors.get(each.name)! }))
    .filter(({ name, tensor }) =>
      tensor.dims.length > 1 && !KEPT_EXACT.test(name) && smallerTypes(tensor).length
    );
}

export class GgufCalibration {
  private constructor(
    private file: GgufFile,
    private key: string,
    private windows: number[][],
    readonly matrices: FileMatrix[],
    private store: ArrayStore,
  ) {}

  /** @param id Follows the file's contents. */
  static async open(
    file: GgufFile,
    id: string,
    matrices: FileMatrix[],
    settings: CompressionSettings,
  ): Promise<GgufCalibration> {
    const windows = await windowsIn(file, (...model) => windowsFor(settings, ...model));
    const key = digest(CALIBRATION_VERSION, id, windows);
    const sites = [...Map.groupBy(matrices, ({ site }) => site)]
      .flatMap(([name, [{ tensor }]]) => name ? { name, width: tensor.dims.at(-1)! } : []);
    const bytes = sum(sites.map(({ width }) => gramBytes(width)));
    const store = await cachedStore(`${key}-activations`, bytes, async (store) => {
      using graph = await openGraph(file);
      await saveSiteMoments(graph, sites, windows, store, MEMORY_SHARE * availableMemoryBytes());
      const tied = matrices.filter(({ site, isLookedUp }) => site && isLookedUp);
      const costs = await costsOf(graph, tied, windows);
      for (const { name, site, tensor } of tied) {
        const { product, lookup } = costs.get(name)!;
        store.save(`${site}.lookup`, Float32Array.of(lookup / tensor.dims.at(-1)! / product || 0));
      }
    });
    return new GgufCalibration(file, key, windows, matrices, store);
  }

  get tokens(): number {
    return this.windows.flat().length;
  }

  /** A tied table's errors also count when a row is looked up, which adds to the head's diagonal. */
  gram(site: string): Gram {
    const { store } = this;
    const squares = this.squares(site);
    const gram = loadGram(store, site, false, squares.slice().fill(Math.sqrt(this.#weight(site))));
    return withDiagonal(gram, squares);
  }

  squares(site: string): Float32Array {
    const { store } = this;
    const [lookup] = store.has(`${site}.lookup`) ? store.load(`${site}.lookup`) : [0];
    const weight = this.#weight(site);
    return store.load(`${site}.square`).map((square) => weight * square + lookup);
  }

  losses(): Promise<TensorLosses> {
    return cachedJson(`${this.key}-losses`, () => this.#measureLosses());
  }

  async #measureLosses(): Promise<TensorLosses> {
    using graph = await openGraph(this.file);
    const costs = await costsOf(graph, this.matrices, this.windows);
    const specs = this.matrices.map(({ name, site, tensor }) => {
      const dims = [Math.min(SAMPLE_ROWS, rowCount(tensor)), tensor.dims.at(-1)!];
      const { product, lookup } = costs.get(name)!;
      return { name, dims, input: site, tensor, cost: site ? product : lookup / dims[1] };
    });
    const model = {
      tokens: this.tokens,
      read: (name: string) => sampleOf(specs.find((spec) => spec.name === name)!.tensor).values,
      gram: (site: string) => this.gram(site),
      squares: (site: string) => this.squares(site),
      lookupCosts: new Float32Array(Math.max(0, ...specs.map(({ dims }) => dims[1]))).fill(1),
      gradientSquares: ({ dims: [rows], cost }: typeof specs[number]) =>
        new Float32Array(rows).fill(cost / rows),
      gradientGram: () => undefined,
    };
    return await measureLosses(model, specs, ({ tensor }) => smallerTypes(tensor));
  }

  /** Turns a weighted mean into a weighted sum for each token. */
  #weight(site: string): number {
    return this.store.load(`${site}.weight_per_token`)[0];
  }
}

async function costsOf(graph: Graph, matrices: FileMatrix[], windows: number[][]) {
  const probes = matrices.flatMap(({ name, site, isLookedUp, tensor }): Probe[] => {
    const sample = sampleOf(tensor);
    const weightSquare = sum([...rowSquares(sample)]) / sample.values.length;
    const kinds = [...site ? ["product" as const] : [], ...isLookedUp ? ["lookup" as const] : []];
    return kinds.map((kind) => ({ name, kind, weightSquare }));
  });
  const costs = new Map(matrices.map(({ name }) => [name, { product: 0, lookup: 0 }]));
  for (const [{ name, kind }, cost] of await outputCosts(graph, probes, windows)) {
    costs.get(name)![kind] = cost;
  }
  return costs;
}

/** Evenly spaced rows. */
function sampleOf(tensor: TensorInFile): Matrix {
  const rows = rowCount(tensor);
  if (rows <= SAMPLE_ROWS) return readRows(tensor, 0, rows);
  const sample = matrix(SAMPLE_ROWS, tensor.dims.at(-1)!);
  for (let index = 0; index < SAMPLE_ROWS; index++) {
    const row = Math.floor(index * rows / SAMPLE_ROWS);
    sample.values.set(readRows(tensor, row, row + 1).values, index * sample.columns);
  }
  return sample;
}
