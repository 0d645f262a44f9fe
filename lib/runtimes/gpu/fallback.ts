// Goes on with the CPU when a GPU fails.
import { GpuError } from "../../base/errors.ts";
import { warn } from "../../base/progress.ts";
import {
  checkFeeds,
  type Engine,
  type EngineSettings,
  type Feed,
  type GpuUse,
  keepable,
  type LoadedModel,
} from "../engine.ts";

/** `size` is given once sequences are in use, since all of them must then fit. */
type LoadOnCpu = (
  cause: GpuError,
  size?: Pick<EngineSettings, "context_tokens" | "cache_tokens">,
) => Promise<LoadedModel>;

/** For work whose figures must all come from one device: if a GPU fails, it is done again. */
export async function orOnCpu<Options extends Pick<Partial<EngineSettings>, "gpu_layers">, Result>(
  options: Options,
  run: (options: Options) => Promise<Result>,
): Promise<Result> {
  try {
    return await run(options);
  } catch (error) {
    if (!(error instanceof GpuError)) throw error;
    warn(`${error.message}. Starting again on the CPU`);
    return await run({ ...options, gpu_layers: 0 });
  }
}

/** If `load` puts the model on a GPU, it moves to the CPU when that fails, even inside a step. */
export async function loadWithFallback(
  load: () => Promise<LoadedModel>,
  loadOnCpu: LoadOnCpu,
): Promise<LoadedModel> {
  await using stack = new AsyncDisposableStack();
  try {
    const model = await load();
    if (!model.engine.gpuShare) return model;
    stack.use(model);
    const engine = stack.use(new FallbackEngine(model.engine, loadOnCpu));
    const resources = stack.move();
    return { ...model, engine, [Symbol.asyncDispose]: () => resources.disposeAsync() };
  } catch (error) {
    if (!(error instanceof GpuError)) throw error;
    return await loadOnCpu(error);
  }
}

/** Remembers every sequence's tokens, so that the CPU can compute again what the GPU took with it. */
class FallbackEngine implements Engine {
  readonly vocabSize: number;
  readonly contextTokens: number;
  readonly sequences: number;
  readonly stepTokens: number;

  /** It may hold only the start of each, until that sequence is next fed. */
  #engine: Engine;
  readonly #tokens: number[][];
  #onCpu?: LoadedModel;

  constructor(engine: Engine, private loadOnCpu: LoadOnCpu) {
    this.vocabSize = engine.vocabSize;
    this.contextTokens = engine.contextTokens;
    this.sequences = engine.sequences;
    this.stepTokens = engine.stepTokens;
    this.#engine = engine;
    this.#tokens = Array.from({ length: engine.sequences }, () => []);
  }

  get gpuShare(): number {
    return this.#engine.gpuShare;
  }

  get gpu(): GpuUse | undefined {
    return this.#engine.gpu;
  }

  async step(feeds: readonly Feed[]): Promise<Float32Array[]> {
    checkFeeds(this, feeds);
    try {
      for (const { sequence } of feeds) await this.#catchUp(sequence);
      const rows = await this.#engine.step(feeds);
      for (const { sequence, tokens } of feeds) this.#tokens[sequence].push(...tokens);
      return rows;
    } catch (error) {
      if (!(error instanceof GpuError) || this.#onCpu) throw error;
      // First, since a GPU may share the host's memory.
      await this.#engine[Symbol.asyncDispose]();
      this.#onCpu = await this.loadOnCpu(error, {
        context_tokens: this.contextTokens,
        cache_tokens: this.sequences * this.contextTokens,
      });
      this.#engine = this.#onCpu.engine;
      return await this.step(feeds);
    }
  }

  length(sequence: number): number {
    return this.#tokens[sequence].length;
  }

  truncate(sequence: number, tokens: number): void {
    this.#engine.truncate(sequence, this.#keepable(sequence, tokens));
    this.#tokens[sequence].splice(tokens);
  }

  fork(from: number, to: number, tokens: number): void {
    this.#engine.fork(from, to, this.#keepable(from, tokens));
    this.#tokens[to] = this.#tokens[from].slice(0, tokens);
  }

  mark(sequence: number, lengths: readonly number[]): void {
    this.#engine.mark?.(sequence, lengths);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.#onCpu?.[Symbol.asyncDispose]();
  }

  #keepable(sequence: number, tokens: number): number {
    return keepable(this.#engine, sequence, Math.min(tokens, this.#engine.length(sequence)));
  }

  async #catchUp(sequence: number): Promise<void> {
    const [engine, all] = [this.#engine, this.#tokens[sequence]];
    for (let held = engine.length(sequence); held < all.length; held += engine.stepTokens) {
      const tokens = all.slice(held, held + engine.stepTokens);
      await engine.step([{ sequence, tokens, logits: "none" }]);
    }
  }
}
