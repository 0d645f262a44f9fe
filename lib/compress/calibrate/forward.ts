// Calibration's own forward pass, in f32 and one sublayer at a time.
import type { LinearSpec, NormSpec, Sublayer, TensorSpec } from "../../model/block.ts";
import { modelSpec, type Transformer } from "../../model/transformer.ts";
import { addTo, type Matrix, matrix, select } from "../../math/matrix.ts";
import { multiply } from "../../math/products.ts";
import { activate, attend, type Differentiable, normalize } from "./operations.ts";

export interface Linear {
  weight: Matrix;
  bias?: Matrix;
}

/** A vector is one row. */
export function readMatrix(model: Transformer, { name, dims }: TensorSpec): Matrix {
  return matrix(dims.at(-2) ?? 1, dims.at(-1)!, model.read(name));
}

function readLinear(model: Transformer, { weight, bias }: LinearSpec): Linear {
  return { weight: readMatrix(model, weight), bias: bias && readMatrix(model, bias) };
}

export function applyLinear({ weight, bias }: Linear, x: Matrix): Promise<Matrix> {
  return multiply(x, weight, { transposeB: true, plus: bias });
}

export function readNorm(
  model: Transformer,
  norm: NormSpec,
): (x: Matrix) => Differentiable<Matrix> {
  const [gain, bias] = [model.read(norm.weight.name), norm.bias && model.read(norm.bias.name)];
  return (x) => normalize(x, model.shape.normEpsilon, gain, bias);
}

/** The residual stream at the first layer, one matrix a window. */
export function embed(model: Transformer, windows: readonly number[][]): Matrix[] {
  const { embedding, positions: learned } = modelSpec(model.shape);
  const [table, positions] = [readMatrix(model, embedding), learned && readMatrix(model, learned)];
  return windows.map((tokens) => {
    const rows = select(table, tokens);
    return positions ? addTo(rows, positions) : rows;
  });
}

/**
 * One sublayer's weights, in f32, to run over windows of text. Calibration holds one of these at a
 * time, so its memory follows a layer and not the model.
 */
export class LoadedSublayer {
  readonly norm: (x: Matrix) => Differentiable<Matrix>;
  readonly inputs: Linear[];
  readonly output: Linear;
  #headNorms: ((x: Matrix) => Differentiable<Matrix>)[];

  constructor(model: Transformer, private sublayer: Sublayer) {
    this.norm = readNorm(model, sublayer.norm);
    this.inputs = sublayer.inputs.map((linear) => readLinear(model, linear));
    this.output = readLinear(model, sublayer.output);
    this.#headNorms = sublayer.kind === "mlp"
      ? []
      : sublayer.headNorms.map((norm) => readNorm(model, norm));
  }

  /** What `output` reads. Going back gives a gradient for what each of `inputs` wrote. */
  async hidden(normed: Matrix): Promise<Differentiable<Promise<Matrix[]>>> {
    const widened: Matrix[] = [];
    for (const linear of this.inputs) widened.push(await applyLinear(linear, normed));
    if (this.sublayer.kind === "mlp") return await activate(this.sublayer, widened);
    const heads = this.#headNorms.map((norm, i) => norm(widened[i]));
    const mixed = await attend(this.sublayer, widened.map((x, i) => heads[i]?.output ?? x));
    return {
      output: mixed.output,
      back: async (gradient) => (await mixed.back(gradient)).map((x, i) => heads[i]?.back(x) ?? x),
    };
  }

  /** Moves a window of the residual stream past this sublayer, in place. */
  async advance(residual: Matrix): Promise<{ normed: Matrix; hidden: Matrix }> {
    const normed = this.norm(residual).output;
    const hidden = (await this.hidden(normed)).output;
    addTo(residual, await applyLinear(this.output, hidden));
    return { normed, hidden };
  }
}
