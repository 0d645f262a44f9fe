// Steps llama.cpp on a GPU, in a process of its own. Whatever goes wrong there is a `GpuError` here.
import { GpuError, messageOf } from "../../base/errors.ts";
import { readExactly } from "../../base/files.ts";
import { noteOnce } from "../../base/progress.ts";
import { sum } from "../../math/stats.ts";
import {
  checkFeeds,
  describeGpuUse,
  type Engine,
  type EngineSettings,
  type Feed,
  type GpuUse,
  type LoadedModel,
  logitRows,
} from "../engine.ts";
import { tokenizerIn } from "../llama_cpp/tokenizer.ts";
import { openTriedGguf } from "../llama_cpp/trial.ts";
import { type GpuChannel, startGpuProcess } from "./channel.ts";
import type { Cut, GpuReply, Sizes } from "./messages.ts";

/** The tokenizer stays in this process, so it outlives the engine. */
export async function loadOnGpu(path: string, settings: EngineSettings): Promise<LoadedModel> {
  await using stack = new AsyncDisposableStack();
  const tokenizer = stack.use(await tokenizerIn(await openTriedGguf(path)));
  const engine = stack.use(await GpuEngine.load(path, settings));
  noteOnce(`Running ${describeGpuUse(engine.gpu)}`);
  const resources = stack.move();
  return { engine, tokenizer, [Symbol.asyncDispose]: () => resources.disposeAsync() };
}

export class GpuEngine implements Engine {
  declare readonly vocabSize: number;
  declare readonly contextTokens: number;
  declare readonly sequences: number;
  declare readonly stepTokens: number;
  declare readonly gpuShare: number;
  gpu: GpuUse;

  readonly #lengths: number[];
  /** They go with the next step, since only a step may wait. */
  readonly #cuts: Cut[] = [];
  #logits = new Float32Array();

  private constructor(
    { sizes, gpu }: GpuReply,
    private readonly child: GpuChannel,
    private readonly logitsFile: Deno.FsFile,
    private readonly resources: AsyncDisposableStack,
  ) {
    Object.assign(this, sizes satisfies Sizes | undefined);
    this.gpu = gpu!;
    this.#lengths = new Array(this.sequences).fill(0);
  }

  static async load(path: string, settings: EngineSettings): Promise<GpuEngine> {
    try {
      await using stack = new AsyncDisposableStack();
      await using named = new AsyncDisposableStack();
      const logitsPath = await Deno.makeTempFile({ prefix: "lathe-logits-" });
      named.defer(() => Deno.remove(logitsPath));
      const file = stack.use(await Deno.open(logitsPath));
      const child = stack.use(startGpuProcess());
      const reply = await child.ask({ load: { path, settings, logitsPath } });
      return new GpuEngine(reply, child, file, stack.move());
    } catch (error) {
      throw new GpuError(`The GPU cannot load the model: ${messageOf(error)}`);
    }
  }

  async step(feeds: readonly Feed[]): Promise<Float32Array[]> {
    checkFeeds(this, feeds);
    try {
      this.gpu = (await this.child.ask({ cuts: this.#cuts.splice(0), feeds })).gpu!;
    } catch (error) {
      throw new GpuError(`The GPU failed: ${messageOf(error)}`);
    }
    for (const { sequence, tokens } of feeds) this.#lengths[sequence] += tokens.length;
    const values = sum(feeds.map(logitRows)) * this.vocabSize;
    if (values > this.#logits.length) this.#logits = new Float32Array(values);
    readExactly(this.logitsFile, 0, this.#logits.subarray(0, values));
    let start = 0;
    return feeds.map((feed) =>
      this.#logits.subarray(start, start += logitRows(feed) * this.vocabSize)
    );
  }

  length(sequence: number): number {
    const tokens = this.#lengths[sequence];
    if (tokens !== undefined) return tokens;
    throw new RangeError(`Sequence ${sequence} is not below ${this.sequences}`);
  }

  truncate(sequence: number, tokens: number): void {
    if (tokens >= this.length(sequence)) return;
    this.#cuts.push({ truncate: [sequence, tokens] });
    this.#lengths[sequence] = tokens;
  }

  fork(from: number, to: number, tokens: number): void {
    if (tokens > this.length(from)) {
      throw new RangeError(`Cannot fork ${tokens} of the ${this.length(from)} tokens of ${from}`);
    }
    this.#cuts.push({ fork: [from, to, tokens] });
    this.#lengths[to] = tokens;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.resources.disposeAsync();
  }
}
