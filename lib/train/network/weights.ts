// All tensors of a network: loading them, AdamW, and reading them back.
import { seededRandom } from "../../base/random.ts";
import { copyOf } from "../../math/gemm.ts";
import { type Matrix, matrix } from "../../math/matrix.ts";
import { sum } from "../../math/stats.ts";
import type { Architecture, Tensor } from "./architecture.ts";
import type { Kernels } from "./kernels.ts";
import { multiplyBack } from "./modules.ts";
import { frozen, type Learning, Parameter, quantized, viewOf } from "./parameter.ts";
import { type Operand, Tape } from "./tape.ts";
import type { NetworkOptions } from "./types.ts";

type Read = (name: string) => Float32Array;

/** How a tensor is held. An `adapted` one is quantized, and has an adapter. */
export type Treatment = "trained" | "frozen" | "quantized" | "adapted";

export function treatmentOf({ kind, layer }: Tensor, options: NetworkOptions): Treatment {
  const { adapterRank, trainsTables, frozenLayers = 0 } = options;
  const learns = kind === "table" || layer < 0 ? trainsTables : layer >= frozenLayers;
  if (!adapterRank) return learns ? "trained" : "frozen";
  if (kind === "vector") return "frozen";
  return !learns ? "quantized" : kind === "table" ? "trained" : "adapted";
}

/** On a tape of its own, since a model is read after its network is closed. */
function merge(kernels: Kernels, weights: Float32Array, a: Matrix, b: Matrix): void {
  using tape = new Tape(kernels, 1);
  const out = tape.holdRows(matrix(b.rows, a.columns, weights));
  multiplyBack(tape, tape.holdRows(b), tape.holdRows(a), { out, adds: true });
  tape.runSync();
}

export class Weights {
  /** An adapter of `NAME` adds `NAME.lora_b` times `NAME.lora_a` to it. */
  readonly tensors = new Map<string, Operand>();
  readonly trained = new Map<string, Parameter>();
  steps = 0;

  /** @param readExact For quantized tensors. Otherwise the first model is let go, to free it. */
  private constructor(
    private tape: Tape,
    private options: NetworkOptions,
    private readExact?: Read,
  ) {}

  static async load(tape: Tape, architecture: Architecture, read: Read, options: NetworkOptions) {
    const { seed, adapterRank: rank = 0, layerDecay = 1, heads = {} } = options;
    const weights = new Weights(tape, options, rank ? read : undefined);
    const random = seededRandom(seed);
    const topLayer = architecture.sublayers.length / 2 - 1;
    // The largest first, while there is the most room to read them in f32.
    const tensors = [...architecture.tensors.values()]
      .sort((a, b) => Number(b.kind === "table") - Number(a.kind === "table"));
    for (const tensor of tensors) {
      const { name, kind, rows, columns, layer } = tensor;
      const values = matrix(rows, columns, read(name));
      const learning = { kind, rateFactor: layerDecay ** Math.max(0, topLayer - layer) };
      const treatment = treatmentOf(tensor, options);
      if (treatment === "trained") weights.#train(name, values, learning);
      else if (treatment === "frozen") weights.tensors.set(name, frozen(tape, values));
      else weights.tensors.set(name, await quantized(tape, values));
      if (treatment !== "adapted") continue;
      const drawn = new Float32Array(rank * columns).map(() => (2 * random() - 1) / columns ** 0.5);
      weights.#train(`${name}.lora_a`, matrix(rank, columns, drawn), learning);
      weights.#train(`${name}.lora_b`, matrix(rows, rank), learning);
    }
    for (const [name, { weight, bias, rateFactor = 1 }] of Object.entries(heads)) {
      if (weights.tensors.has(`${name}.weight`) || bias.length !== weight.rows) {
        throw new RangeError(`The head "${name}" needs a name of its own and a bias for each row`);
      }
      weights.#train(`${name}.weight`, weight, { kind: "head", rateFactor });
      weights.#train(`${name}.bias`, matrix(1, bias.length, bias), { kind: "vector", rateFactor });
    }
    return weights;
  }

  #train(name: string, values: Matrix, learning: Learning): void {
    const parameter = new Parameter(this.tape, values, learning);
    this.tensors.set(name, parameter);
    this.trained.set(name, parameter);
  }

  parameter(name: string): Parameter {
    const parameter = this.trained.get(name);
    if (!parameter) throw new RangeError(`${name} is not trained`);
    return parameter;
  }

  /** Gives the gradient's length. The step itself runs with the tape's next operations. */
  async step(learningRate: number): Promise<number> {
    const { betas: [beta1, beta2] = [0.9, 0.999], weightDecay = 0 } = this.options;
    const { maxGradientNorm = 1 } = this.options;
    const squares = [...this.trained.values()].map((parameter) => parameter.measureGradient());
    await this.tape.run();
    const norm = Math.sqrt(sum(squares.map((read) => read())));
    if (!Number.isFinite(norm)) {
      throw new Error(`Training diverged: the gradient of step ${this.steps + 1} is ${norm}`);
    }
    this.steps++;
    const gradientFactor = Math.min(1, maxGradientNorm / (norm + 1e-6));
    const [ofMean, ofRoot] = [1 - beta1 ** this.steps, Math.sqrt(1 - beta2 ** this.steps)];
    for (const parameter of this.trained.values()) {
      const { kind, rateFactor } = parameter.learning;
      const rate = learningRate * rateFactor;
      parameter.step({
        ...{ gradientFactor, beta1, beta2, rate: rate * ofRoot / ofMean, epsilon: 1e-8 * ofRoot },
        kept: kind === "matrix" || kind === "head" ? 1 - rate * weightDecay : 1,
      });
    }
    return norm;
  }

  /** Reads tensors as they are now. */
  snapshot(): Read {
    this.tape.requireIdle();
    const [{ readExact, tape: { kernels } }, copies] = [this, new Map<string, Matrix>()];
    for (const [name, tensor] of this.tensors) {
      if (tensor instanceof Parameter) copies.set(name, tensor.weights());
      else if (!tensor.quantized) copies.set(name, copyOf(viewOf(tensor)));
    }
    return (name) => {
      const values = copies.get(name)?.values.slice() ?? readExact?.(name);
      if (!values) throw new RangeError(`The model has no tensor ${name}`);
      const [a, b] = [copies.get(`${name}.lora_a`), copies.get(`${name}.lora_b`)];
      if (a && b) merge(kernels, values, a, b);
      return values;
    };
  }
}
