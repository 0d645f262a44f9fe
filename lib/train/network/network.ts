// An encoder or a dense decoder that is being trained.
import { readExactly, writeAll } from "../../base/files.ts";
import { mixBits } from "../../base/random.ts";
import { kernelThreads } from "../../math/c_kernels.ts";
import { type Matrix, matrix } from "../../math/matrix.ts";
import type { EncoderModel } from "../../model/encoder.ts";
import type { Transformer } from "../../model/transformer.ts";
import { type Architecture, architectureOf } from "./architecture.ts";
import type { Rows } from "./arena.ts";
import { type Batch, batchOf, requireIndex } from "./batch.ts";
import { Importance } from "./importance.ts";
import { loadKernels } from "./kernels.ts";
import { mustRecompute } from "./memory.ts";
import type { Dropout } from "./mixers.ts";
import { Linear, Norm, packInput } from "./modules.ts";
import { Sublayer } from "./sublayer.ts";
import { type Operand, Tape } from "./tape.ts";
import type {
  BackwardOptions,
  ForwardOptions,
  Head,
  LayerImportance,
  Network,
  NetworkOptions,
  Pass,
  TokenLoss,
  TokenTargets,
} from "./types.ts";
import { logitsOf, tokenLoss } from "./vocabulary.ts";
import { Weights } from "./weights.ts";

export { trainingBytes } from "./memory.ts";

type Model = Transformer | EncoderModel;
/** Without a checkpoint's other fields. */
type Trained<Start extends Model> = { shape: Start["shape"]; read: Model["read"] };

/** Refuses a mixture of experts, and a job that cannot fit in memory. Take it with `using`. */
export async function openNetwork<Start extends Model>(
  model: Start,
  options: NetworkOptions,
): Promise<Network<Trained<Start>>> {
  const architecture = architectureOf(model.shape);
  const recomputes = mustRecompute(architecture, options);
  const tape = new Tape(await loadKernels(), options.threads ?? kernelThreads());
  try {
    const weights = await Weights.load(tape, architecture, (name) => model.read(name), options);
    return new TapedNetwork<Start>(tape, weights, model.shape, architecture, {
      ...options,
      recomputes,
    });
  } catch (error) {
    tape[Symbol.dispose]();
    throw error;
  }
}

function requireSize(what: string, given: Matrix, rows: number, columns: number): void {
  if (given.rows !== rows || given.columns !== columns) {
    throw new RangeError(`${what} is ${given.rows}×${given.columns}, not ${rows}×${columns}`);
  }
}

/** Moves the gradient of the hidden states back past one part of the model, in place. */
type Stage = (gradient: Rows, ofLayers: readonly (Matrix | undefined)[]) => void;

class TapedNetwork<Start extends Model> implements Network<Trained<Start>> {
  #sublayers: Sublayer[];
  #importance: Importance;
  /** For training, since the last step. */
  #passes = 0;
  #latest?: { batch: Batch; stages: Stage[] };

  constructor(
    private tape: Tape,
    private weights: Weights,
    private shape: Start["shape"],
    private architecture: Architecture,
    private options: NetworkOptions & { recomputes: boolean },
  ) {
    const { sublayers, normEpsilon } = architecture;
    this.#sublayers = sublayers.map((layout) => new Sublayer(tape, weights, layout, normEpsilon));
    this.#importance = new Importance(tape, architecture);
  }

  async forward(
    sequences: readonly ArrayLike<number>[],
    { training = true, layers = [], importance = false }: ForwardOptions = {},
  ): Promise<Pass> {
    const { tape, architecture: { width, outputNorm, outputFactor: factor = 1 } } = this;
    const { trainsTables, frozenLayers = 0, recomputes } = this.options;
    tape.requireIdle();
    const batch = batchOf(sequences, this.architecture);
    for (const layer of layers) requireIndex(layer, this.#sublayers.length / 2, "layer");
    const dropoutAt = this.#dropouts(training);
    const lowest = !training ? Infinity : trainsTables ? 0 : 2 * frozenLayers;
    tape.pass.reset();

    const x = tape.pass.rows(batch.tokens.length, width);
    const [hidden, ...outputs] = [0, ...layers].map(() => matrix(batch.rows.length, width));
    const backEmbedding = this.#embed(x, batch, dropoutAt(-1));
    const stages = trainsTables ? [backEmbedding] : [];
    for (const [index, sublayer] of this.#sublayers.entries()) {
      const isLowest = index === lowest && !trainsTables;
      const run = (x: Rows, goesBack: boolean) => {
        if (recomputes || index <= lowest) tape.saved.reset();
        const observe = goesBack && importance
          ? this.#importance.observer(index, batch)
          : undefined;
        return sublayer.forward(x, { batch, goesBack, dropout: dropoutAt(index), observe });
      };
      if (index < lowest) run(x, false);
      else if (recomputes) {
        const before = tape.combine(x, tape.pass.like(x));
        run(x, false);
        stages.push((gradient) => run(before, true)(gradient, isLowest));
      } else {
        const back = run(x, true);
        stages.push((gradient) => back(gradient, isLowest));
      }
      layers.forEach((layer, i) => {
        if (index !== 2 * layer + 1) return;
        tape.gather(x, batch.rows, tape.holdRows(outputs[i]));
        stages.push((gradient, { [i]: own }) => {
          if (own) tape.scatter(tape.holdRows(own), batch.rows, gradient, true);
        });
      });
    }
    stages.push(this.#normalize(x, outputNorm));
    tape.gather(x, batch.rows, tape.holdRows(hidden), { factor });
    this.#latest = training ? { batch, stages } : undefined;
    await tape.run();
    return { hidden, layers: outputs, starts: [...batch.starts] };
  }

  /** For each sublayer of the next pass, and with -1 for its embedding. */
  #dropouts(training: boolean): (sublayer: number) => Dropout {
    const { seed, dropout = 0 } = this.options;
    const dropoutShare = training && !this.architecture.head ? dropout : 0;
    const ofPass = mixBits(mixBits(mixBits(seed) + this.weights.steps) + this.#passes);
    if (training) this.#passes++;
    return (sublayer) => ({ dropoutShare, dropoutSeed: mixBits(ofPass + sublayer) });
  }

  #embed(x: Rows, batch: Batch, dropout: Dropout): Stage {
    const { tape, weights, architecture: { tables, inputNorm } } = this;
    tables.forEach(({ name, by, factor }, i) =>
      tape.gather(weights.tensors.get(name)!, batch[by], x, { factor, adds: i > 0 })
    );
    const backNorm = this.#normalize(x, inputNorm);
    if (dropout.dropoutShare) tape.combine(x, x, dropout);
    return (gradient) => {
      if (dropout.dropoutShare) tape.combine(gradient, gradient, dropout);
      backNorm(gradient);
      for (const { name, by, factor } of tables) {
        weights.parameter(name).addToRows(gradient, batch[by], factor);
      }
    };
  }

  #normalize(x: Rows, name?: string): (gradient: Rows) => void {
    if (!name) return () => {};
    const { tape, weights, architecture: { normEpsilon } } = this;
    const back = new Norm(tape, weights, name, normEpsilon).forward(x, x, tape.pass);
    return (gradient) => back(gradient, { out: gradient });
  }

  async backward(given: Matrix, { layers = [] }: BackwardOptions = {}): Promise<void> {
    const { tape, architecture: { width, outputFactor } } = this;
    tape.requireIdle();
    if (!this.#latest) throw new Error("Going backward needs a pass for training just before it");
    const { batch, stages } = this.#latest;
    for (const each of [given, ...layers]) {
      if (each) requireSize("The gradient", each, batch.rows.length, width);
    }
    this.#latest = undefined;
    const gradient = tape.pass.rows(batch.tokens.length, width);
    tape.scatter(tape.holdRows(given), batch.rows, gradient, false, outputFactor);
    for (const stage of stages.toReversed()) stage(gradient, layers);
    await tape.run();
    this.#importance.collect();
  }

  #headFor(name: string, input: Matrix): Linear {
    const { columns } = this.weights.parameter(`${name}.weight`);
    requireSize(`The input of ${name}`, input, input.rows, columns);
    this.tape.temporary.reset();
    return Linear.named(this.tape, this.weights, name);
  }

  async applyHead(name: string, input: Matrix): Promise<Matrix> {
    const [{ tape }, head] = [this, this.#headFor(name, input)];
    const output = matrix(input.rows, head.outputs);
    head.forward(packInput(tape, tape.holdRows(input), false), { out: tape.holdRows(output) });
    await tape.run();
    return output;
  }

  async backHead(name: string, input: Matrix, gradient: Matrix): Promise<Matrix> {
    const [{ tape }, head] = [this, this.#headFor(name, input)];
    requireSize("The gradient", gradient, input.rows, head.outputs);
    const ofInput = matrix(input.rows, input.columns);
    if (!input.rows) return ofInput;
    const panels = tape.pack(tape.holdRows(input), true);
    head.back({ panels }, tape.holdRows(gradient), { out: tape.holdRows(ofInput) });
    await tape.run();
    return ofInput;
  }

  #vocabularyFor(hidden: Matrix): Operand {
    const { head, width } = this.architecture;
    if (!head) throw new Error("An encoder gives no scores for tokens");
    requireSize("The hidden state", hidden, hidden.rows, width);
    this.tape.temporary.reset();
    return this.weights.tensors.get(head)!;
  }

  async tokenLoss(hidden: Matrix, targets: TokenTargets): Promise<TokenLoss> {
    const goesBack = this.#latest !== undefined;
    return await tokenLoss(this.tape, this.#vocabularyFor(hidden), hidden, targets, goesBack);
  }

  async logits(hidden: Matrix, vocabulary?: readonly number[]): Promise<Matrix> {
    return await logitsOf(this.tape, this.#vocabularyFor(hidden), hidden, vocabulary);
  }

  step(learningRate: number): Promise<number> {
    this.#passes = 0;
    this.#latest = undefined;
    return this.weights.step(learningRate);
  }

  zeroGradients(): void {
    this.#passes = 0;
    for (const parameter of this.weights.trained.values()) parameter.zeroGradient();
  }

  importance(): LayerImportance[] {
    return this.#importance.take();
  }

  model(): Trained<Start> {
    return { shape: this.shape, read: this.weights.snapshot() };
  }

  head(name: string): Head {
    const [weight, bias] = ["weight", "bias"]
      .map((part) => this.weights.parameter(`${name}.${part}`).weights());
    return { weight, bias: bias.values };
  }

  gradient(name: string): Float32Array {
    return this.weights.parameter(name).gradient();
  }

  #state(): ArrayBufferView[] {
    const parameters = [...this.weights.trained.values()];
    return [...parameters.flatMap((each) => each.state()), ...this.#importance.state()];
  }

  save(file: Deno.FsFile): void {
    for (const part of [Float64Array.of(this.weights.steps), ...this.#state()]) {
      writeAll(file, part);
    }
  }

  restore(file: Deno.FsFile): void {
    const steps = new Float64Array(1);
    const parts = [steps, ...this.#state()];
    let offset = file.seekSync(0, Deno.SeekMode.Current);
    if (file.statSync().size !== parts.reduce((sum, part) => sum + part.byteLength, offset)) {
      throw new RangeError("it does not fit this network");
    }
    this.zeroGradients();
    for (const part of parts) {
      readExactly(file, offset, part);
      offset += part.byteLength;
    }
    [this.weights.steps] = steps;
  }

  [Symbol.dispose](): void {
    this.tape[Symbol.dispose]();
  }
}
