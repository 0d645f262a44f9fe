import { join } from "node:path";
import ort from "onnxruntime-node";
import { InputError, messageOf } from "../base/errors.ts";
import {
  checkFeeds,
  DEFAULT_CONTEXT_TOKENS,
  type Engine,
  type EngineSettings,
  type Feed,
  logitRows,
} from "../engine/engine.ts";
import { ropeTables } from "../model/rope.ts";
import { cacheValuesPerToken, type Shape } from "../model/transformer.ts";
import { CellCache } from "./cache.ts";
import { GRAPH_FILE, windowsOf } from "./format.ts";

/** New tokens attend to each other under a mask, which wastes more the longer a step is. */
const STEP_TOKENS = 256;
const HIDDEN = -1e30;

/** Loads what `writeOnnx` wrote. A step blocks its thread. */
export async function loadOnnx(
  folder: string,
  shape: Shape,
  settings: EngineSettings,
): Promise<Engine> {
  const { threads, gpuLayers = 0, cacheType = "f32", flashAttention = false } = settings;
  if (gpuLayers !== 0 && gpuLayers !== "auto") {
    throw new InputError("ONNX variants run on the CPU only: use a GGUF variant with --gpu-layers");
  }
  if (cacheType !== "f32" || flashAttention) {
    throw new InputError("Flash attention and the cache type are settings of GGUF variants only");
  }
  const path = join(folder, GRAPH_FILE);
  const session = await ort.InferenceSession.create(path, {
    intraOpNumThreads: threads,
    interOpNumThreads: 1,
    // The graph is fused already, and a memory plan would be made anew for every context length.
    graphOptimizationLevel: "basic",
    enableMemPattern: false,
    logSeverityLevel: 4,
    extra: { session: { set_denormal_as_zero: "1" } },
  }).catch((error) => {
    throw new InputError(`Cannot load ${path}: ${messageOf(error).split("\n")[0]}`);
  });
  return new OnnxEngine(session, shape, settings);
}

class OnnxEngine implements Engine {
  readonly runtime = "onnx";
  readonly gpuShare = 0;
  readonly stepTokens = STEP_TOKENS;
  readonly vocabSize: number;
  readonly contextTokens: number;
  readonly sequences: number;
  #cache: CellCache;

  constructor(
    private session: ort.InferenceSession,
    private shape: Shape,
    settings: EngineSettings,
  ) {
    this.vocabSize = shape.vocabSize;
    this.contextTokens = Math.min(
      settings.contextTokens ?? DEFAULT_CONTEXT_TOKENS,
      shape.contextTokens,
    );
    this.sequences = settings.sequences ?? 1;
    this.#cache = new CellCache(shape, this.sequences);
  }

  async step(feeds: readonly Feed[]): Promise<Float32Array[]> {
    checkFeeds(this, feeds);
    const outputs = await this.session.run(this.#inputs(feeds));
    const cells = outputs.cells.data as Float32Array;
    const logits = outputs.logits.data as Float32Array;
    const cellWidth = cacheValuesPerToken(this.shape);
    let [cellOffset, logitOffset] = [0, 0];
    return feeds.map((feed) => {
      for (const _ of feed.tokens) {
        this.#cache.append(feed.sequence, cells.subarray(cellOffset, cellOffset += cellWidth));
      }
      return logits.subarray(logitOffset, logitOffset += logitRows(feed) * this.vocabSize);
    });
  }

  length(sequence: number): number {
    return this.#cache.cellsOf[sequence].length;
  }

  truncate(sequence: number, tokens: number): void {
    this.#cache.truncate(sequence, tokens);
  }

  fork(from: number, to: number, tokens: number): void {
    this.#cache.fork(from, to, tokens);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.session.release();
  }

  #inputs(feeds: readonly Feed[]): Record<string, ort.Tensor> {
    const { layers, headWidth, rope } = this.shape;
    const { first, count } = this.#cache.span(feeds.map(({ sequence }) => sequence));
    const [tokens, positions, rows]: number[][] = [[], [], []];
    for (const feed of feeds) {
      const firstWanted = feed.tokens.length - logitRows(feed);
      feed.tokens.forEach((token, index) => {
        if (index >= firstWanted) rows.push(tokens.length);
        positions.push(this.length(feed.sequence) + index);
        tokens.push(token);
      });
    }
    const inputs: Record<string, ort.Tensor> = {
      tokens: new ort.Tensor(Int32Array.from(tokens), [1, tokens.length]),
      rows: new ort.Tensor(Int32Array.from(rows)),
      split: new ort.Tensor(BigInt64Array.from([count, tokens.length], BigInt)),
    };
    if (rope) {
      for (const [name, table] of Object.entries(ropeTables(rope, headWidth, positions))) {
        inputs[name] = new ort.Tensor(table, [tokens.length, headWidth / 2]);
      }
    } else {
      inputs.positions = new ort.Tensor(Int32Array.from(positions), [1, tokens.length]);
    }
    for (const window of windowsOf(this.shape)) {
      inputs[`mask.${window}`] = this.#mask(feeds, tokens.length, first, count, window || Infinity);
    }
    layers.forEach(({ kvHeads }, layer) => {
      const dims = [count, kvHeads, headWidth];
      inputs[`keys.${layer}`] = new ort.Tensor(this.#cache.view(2 * layer, first, count), dims);
      inputs[`values.${layer}`] = new ort.Tensor(
        this.#cache.view(2 * layer + 1, first, count),
        dims,
      );
    });
    return inputs;
  }

  /** Opens to each token the earlier tokens of its own sequence, cached or new, in its window. */
  #mask(feeds: readonly Feed[], newTokens: number, first: number, count: number, window: number) {
    const group = this.shape.layers[0].heads / this.shape.layers[0].kvHeads;
    const columns = count + newTokens;
    const mask = new Float32Array(newTokens * group * columns).fill(HIDDEN);
    let feedStart = 0;
    for (const { sequence, tokens } of feeds) {
      const cells = this.#cache.cellsOf[sequence];
      for (let index = 0; index < tokens.length; index++) {
        const row = (feedStart + index) * group * columns;
        const oldest = Math.max(0, cells.length + index + 1 - window);
        for (let at = oldest; at < cells.length; at++) mask[row + cells[at] - first] = 0;
        const fresh = row + count + feedStart;
        mask.fill(0, fresh + Math.max(0, oldest - cells.length), fresh + index + 1);
        for (let copy = 1; copy < group; copy++) {
          mask.copyWithin(row + copy * columns, row, row + columns);
        }
      }
      feedStart += tokens.length;
    }
    return new ort.Tensor(mask, [newTokens * group, columns]);
  }
}
