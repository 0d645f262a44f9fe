// Calibration's own forward pass, one sublayer at a time.
import type { LinearSpec, NormSpec, Sublayer, TensorSpec } from "../../model/block.ts";
import { modelSpec, type Transformer } from "../../model/transformer.ts";
import { addTo, type Matrix, matrix, rowRange, select } from "../../math/matrix.ts";
import { multiplyRounded } from "../../math/gemm.ts";
import { type GradientObserver, mixExperts, type Mixing } from "./experts.ts";
import { activate, attend, type Differentiable, normalize } from "./operations.ts";

export interface Linear {
  weight: Matrix;
  bias?: Matrix;
  /** The weight will not change, so it is packed once for all windows. */
  isSteady?: boolean;
}

/** A vector is one row. */
export function readMatrix(model: Transformer, { name, dims }: TensorSpec): Matrix {
  return matrix(dims.at(-2) ?? 1, dims.at(-1)!, model.read(name));
}

function readLinear(model: Transformer, { weight, bias }: LinearSpec): Linear {
  return { weight: readMatrix(model, weight), bias: bias && readMatrix(model, bias) };
}

export function applyLinear({ weight, bias, isSteady }: Linear, x: Matrix): Promise<Matrix> {
  return multiplyRounded(x, weight, { transposeB: true, plus: bias, steadyB: isSteady });
}

type Norm = (x: Matrix) => Promise<Differentiable<Matrix>>;

export function readNorm(model: Transformer, norm: NormSpec): Norm {
  const [gain, bias] = [model.read(norm.weight.name), norm.bias && model.read(norm.bias.name)];
  return (x) => normalize(x, model.shape.normEpsilon, gain, bias);
}

/** The residual stream at the first layer, one matrix a window. */
export function embed(model: Transformer, windows: readonly number[][]): Matrix[] {
  const { embedding, positions: learned, embeddingScale } = modelSpec(model.shape);
  const [table, positions] = [readMatrix(model, embedding), learned && readMatrix(model, learned)];
  return windows.map((tokens) => {
    const rows = select(table, tokens);
    rows.values.forEach((value, i, values) => values[i] = value * embeddingScale);
    return positions ? addTo(rows, positions) : rows;
  });
}

/**
 * One sublayer's weights, in f32, to run over windows of text. Calibration holds one of these at a
 * time, so its memory follows a layer and not the model.
 */
export class LoadedSublayer {
  readonly norm: Norm;
  readonly inputs: Linear[];
  readonly output: Linear;
  #headNorms: Norm[];
  #postNorm?: Norm;
  #experts?: { count: number; used: number; router: Matrix };

  constructor(model: Transformer, private sublayer: Sublayer) {
    this.norm = readNorm(model, sublayer.norm);
    this.inputs = sublayer.inputs.map((linear) => readLinear(model, linear));
    this.output = readLinear(model, sublayer.output);
    this.#headNorms = sublayer.kind === "mlp"
      ? []
      : sublayer.headNorms.map((norm) => readNorm(model, norm));
    this.#postNorm = sublayer.postNorm && readNorm(model, sublayer.postNorm);
    const experts = sublayer.kind === "mlp" ? sublayer.experts : undefined;
    this.#experts = experts && { ...experts, router: readMatrix(model, experts.router) };
  }

  /** What `output` reads. Going back gives a gradient for what each of `inputs` wrote. */
  async hidden(normed: Matrix, inputs = this.inputs): Promise<Differentiable<Matrix[]>> {
    const widened: Matrix[] = [];
    for (const linear of inputs) widened.push(await applyLinear(linear, normed));
    if (this.sublayer.kind === "mlp") return await activate(this.sublayer, widened);
    const heads = await Promise.all(this.#headNorms.map((norm, i) => norm(widened[i])));
    const mixed = await attend(this.sublayer, widened.map((x, i) => heads[i]?.output ?? x));
    return {
      output: mixed.output,
      back: async (gradient) =>
        await Promise.all((await mixed.back(gradient)).map((x, i) => heads[i]?.back(x) ?? x)),
    };
  }

  /** The output of `hidden` for windows of these lengths, which lie end to end. */
  async hiddenOfWindows(normed: Matrix, lengths: readonly number[]): Promise<Matrix> {
    if (this.sublayer.kind === "mlp") return (await this.hidden(normed)).output;
    const widened: Matrix[] = [];
    for (const [i, linear] of this.inputs.entries()) {
      const x = await applyLinear(linear, normed);
      widened.push((await this.#headNorms[i]?.(x))?.output ?? x);
    }
    const hidden = matrix(normed.rows, this.sublayer.hiddenWidth);
    let start = 0;
    for (const length of lengths) {
      const own = widened.map((x) => rowRange(x, start, start + length));
      hidden.values.set((await attend(this.sublayer, own)).output.values, start * hidden.columns);
      start += length;
    }
    return hidden;
  }

  /** Moves a window of the residual stream past this sublayer, in place. */
  async advance(residual: Matrix): Promise<{ normed: Matrix } & Pick<Mixing, "hidden" | "tokens">> {
    const normed = (await this.norm(residual)).output;
    const { hidden, tokens, output } = await this.#mix(normed);
    const update = await output();
    addTo(residual, (await this.#postNorm?.(update))?.output ?? update);
    return { normed, hidden, tokens };
  }

  /** Moves a gradient from after this sublayer to before it, in place. `residual` is from before. */
  async goBack(residual: Matrix, gradient: Matrix, observe: GradientObserver): Promise<void> {
    const normed = await this.norm(residual);
    const { output, back } = await this.#mix(normed.output);
    const ofUpdate = await (await this.#postNorm?.(await output()))?.back(gradient) ?? gradient;
    addTo(gradient, await normed.back(await back(ofUpdate, observe)));
  }

  #mix(normed: Matrix): Promise<Mixing> {
    const run = (expert: number, rows: Matrix) => this.#run(expert, rows);
    const experts = this.#experts;
    return experts ? mixExperts(normed, experts.router, experts.used, run) : run(0, normed);
  }

  /** A sublayer without experts counts as one. */
  async #run(expert: number, normed: Matrix): Promise<Mixing> {
    const own = ({ weight, bias }: Linear): Linear => {
      const rows = weight.rows / (this.#experts?.count ?? 1);
      return { weight: rowRange(weight, expert * rows, (expert + 1) * rows), bias, isSteady: true };
    };
    const [inputs, output] = [this.inputs.map(own), own(this.output)];
    const hidden = await this.hidden(normed, inputs);
    return {
      hidden: hidden.output,
      output: () => applyLinear(output, hidden.output),
      async back(gradient, observe) {
        await observe(inputs.length, gradient, expert);
        let sum: Matrix | undefined;
        const parts = await hidden.back(await multiplyRounded(gradient, output.weight));
        for (const [i, part] of parts.entries()) {
          await observe(i, part, expert);
          sum = await multiplyRounded(part, inputs[i].weight, { plus: sum });
        }
        return sum!;
      },
    };
  }
}
