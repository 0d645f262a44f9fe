import { FAMILIES } from "../../model/families.ts";
import type { Sublayer } from "../../model/sublayers.ts";
import { tensorSpecs, type Transformer } from "../../model/transformer.ts";
import { addTo, type Matrix, matrix, select } from "../../math/matrix.ts";
import { multiply } from "../../math/products.ts";
import { activate, attend, normalize, type Traced } from "./mixers.ts";

export interface Linear {
  weight: Matrix;
  bias?: Matrix;
}

export function readLinear(model: Transformer, module: string): Linear {
  const specs = tensorSpecs(model.shape);
  const [rows, columns] = specs.find(({ name }) => name === `${module}.weight`)!.dims;
  const biased = specs.some(({ name }) => name === `${module}.bias`);
  return {
    weight: matrix(rows, columns, model.read(`${module}.weight`)),
    bias: biased ? matrix(1, rows, model.read(`${module}.bias`)) : undefined,
  };
}

export function applyLinear({ weight, bias }: Linear, x: Matrix): Promise<Matrix> {
  return multiply(x, weight, { transposeB: true, plus: bias });
}

export function readNorm(model: Transformer, module: string): (x: Matrix) => Traced<Matrix> {
  const { family, normEpsilon } = model.shape;
  const gain = model.read(`${module}.weight`);
  const bias = FAMILIES[family].norm === "layer" ? model.read(`${module}.bias`) : undefined;
  return (x) => normalize(x, normEpsilon, gain, bias);
}

/** The residual stream at the first layer, one matrix a window. */
export function embed(model: Transformer, windows: readonly number[][]): Matrix[] {
  const table = readLinear(model, "token_embd").weight;
  const positions = model.shape.rope ? undefined : readLinear(model, "position_embd").weight;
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
  readonly norm: (x: Matrix) => Traced<Matrix>;
  readonly inputs: Linear[];
  readonly output: Linear;
  #headNorms: ((x: Matrix) => Traced<Matrix>)[];

  constructor(private model: Transformer, private sublayer: Sublayer) {
    this.norm = readNorm(model, sublayer.norm);
    this.inputs = sublayer.inputs.map((module) => readLinear(model, module));
    this.output = readLinear(model, sublayer.output);
    const normed = sublayer.kind === "attn" && FAMILIES[model.shape.family].qkNorm;
    this.#headNorms = sublayer.inputs.slice(0, normed ? 2 : 0)
      .map((module) => readNorm(model, `${module}_norm`));
  }

  /** What `output` reads. Going back gives a gradient for what each of `inputs` wrote. */
  async hidden(normed: Matrix): Promise<Traced<Promise<Matrix[]>>> {
    const widened: Matrix[] = [];
    for (const linear of this.inputs) widened.push(await applyLinear(linear, normed));
    if (this.sublayer.kind === "ffn") return await activate(this.model.shape, widened);
    const heads = this.#headNorms.map((norm, i) => norm(widened[i]));
    const mixed = await attend(
      this.model.shape,
      this.sublayer.layer,
      widened.map((x, i) => heads[i]?.output ?? x),
    );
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
