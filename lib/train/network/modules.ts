// Linear layers and norms. Going forward gives the way back, and both only add to the tape.
import type { Arena, Rows } from "./arena.ts";
import { Parameter } from "./parameter.ts";
import { type Operand, operand, type Tape } from "./tape.ts";

type Tensors = { tensors: ReadonlyMap<string, Operand> };

/** Where a result goes. */
export interface Target {
  out: Rows;
  adds?: boolean;
}

/** Takes the gradient of an output to the weights and, if there is a target, to the input. */
export type Back = (gradient: Rows, target?: Target) => void;

/** Rows, packed once for all the matrices that read them. */
export interface Input {
  count: number;
  left: number;
  /** For the matrices' gradients. */
  panels?: number;
}

export function packInput(tape: Tape, x: Rows, learns: boolean): Input {
  const left = tape.pack(x);
  return { count: x.rows, left, panels: learns ? tape.pack(x, true, tape.saved) : undefined };
}

/** `x weightsᵀ + bias`. */
export function multiply(tape: Tape, x: Input, weights: Operand, to: Target, bias = 0): void {
  const owed = weights instanceof Parameter ? weights.takeOwedStep() : undefined;
  const { left, count } = x;
  const fields = { left, count, bias, out: to.out.at, adds: to.adds ?? false };
  tape.add("multiply", { ...operand(weights), ...fields, ...owed });
}

/** `gradient weights`. */
export function multiplyBack(tape: Tape, gradient: Operand, weights: Operand, to: Target): void {
  const fields = { left: tape.pack(gradient), count: gradient.rows, out: to.out.at };
  tape.add("multiply", { ...operand(weights, true), ...fields, adds: to.adds ?? false });
}

export class Linear {
  readonly inputs: number;
  readonly outputs: number;
  /** Whether its input needs `panels`. */
  readonly learns: boolean;

  constructor(
    private tape: Tape,
    private weight: Operand,
    private bias?: Operand,
    private adapter?: { a: Linear; b: Linear },
  ) {
    [this.outputs, this.inputs] = [weight.rows, weight.columns];
    this.learns = weight instanceof Parameter || adapter !== undefined;
  }

  static named(tape: Tape, { tensors }: Tensors, name: string): Linear {
    const [weight, bias, a, b] = ["weight", "bias", "weight.lora_a", "weight.lora_b"]
      .map((part) => tensors.get(`${name}.${part}`));
    const adapter = a && b && { a: new Linear(tape, a), b: new Linear(tape, b) };
    return new Linear(tape, weight!, bias, adapter);
  }

  forward(x: Input, to: Target): Back {
    const { tape, weight, bias, adapter } = this;
    multiply(tape, x, weight, to, bias?.at);
    if (!adapter) return (gradient, target) => this.back(x, gradient, target);
    const narrow = tape.temporary.rows(x.count, adapter.a.outputs);
    const backA = adapter.a.forward(x, { out: narrow });
    const middle = packInput(tape, narrow, x.panels !== undefined);
    const backB = adapter.b.forward(middle, { out: to.out, adds: true });
    return (gradient, target) => {
      this.back(x, gradient, target);
      const ofNarrow = tape.temporary.like(narrow);
      backB(gradient, { out: ofNarrow });
      backA(ofNarrow, target && { out: target.out, adds: true });
    };
  }

  /** Leaves the adapter out. */
  back({ panels }: Pick<Input, "panels">, gradient: Rows, target?: Target): void {
    const { tape, weight, bias } = this;
    if (bias instanceof Parameter) bias.addColumnSums(gradient.at, gradient.rows);
    if (target) multiplyBack(tape, gradient, weight, target);
    if (weight instanceof Parameter) weight.addOuterProduct(gradient, panels!);
  }
}

/** Normalizes each run of as many values as it has gains. */
export class Norm {
  #gain: Operand;
  #bias?: Operand;

  constructor(private tape: Tape, { tensors }: Tensors, name: string, private epsilon: number) {
    [this.#gain, this.#bias] = [tensors.get(`${name}.weight`)!, tensors.get(`${name}.bias`)];
  }

  /** Either way, the output may take the input's place. */
  forward(x: Rows, out: Rows = x, saved: Arena = this.tape.saved): Back {
    const [{ tape, epsilon }, gain, bias] = [this, this.#gain, this.#bias];
    const count = x.rows * x.columns / gain.columns;
    const fields = {
      ...{ gain: gain.at, bias: bias?.at ?? 0, width: gain.columns, epsilon, count },
      ...{ units: saved.like(x).at, inverses: saved.take(4 * count) },
    };
    tape.add("normalize", { ...fields, x: x.at, out: out.at });
    return ({ at }, target) => {
      if (gain instanceof Parameter) gain.addColumnSums(at, count, fields.units);
      if (bias instanceof Parameter) bias.addColumnSums(at, count);
      if (!target) return;
      const { out, adds = false } = target;
      tape.add("normalize", { ...fields, x: at, out: out.at, adds, back: true });
    };
  }
}
