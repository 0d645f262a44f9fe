// Calibration's own forward pass, one sublayer at a time.
import type { LinearSpec, Sublayer, TensorSpec } from "../../model/block.ts";
import { modelSpec, type Shape, type Transformer } from "../../model/transformer.ts";
import { addTo, type Matrix, matrix, rowRange, scaleColumns, select } from "../../math/matrix.ts";
import { multiplyRounded } from "../../math/gemm.ts";
import { type Carried, residualOf, startStream } from "./carried.ts";
import { addToColumns } from "./columns.ts";
import { type GradientObserver, mixExperts, type Mixing } from "./experts.ts";
import { type Mixer, type Norm, readMixer, readNorm } from "./mixers.ts";

export { readNorm };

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

async function widen(inputs: Linear[], normed: Matrix): Promise<Matrix[]> {
  const widened: Matrix[] = [];
  for (const linear of inputs) widened.push(await applyLinear(linear, normed));
  return widened;
}

/** Turns what the head gives into the model's logits, in place. */
export function capLogits({ logitCap: cap }: Shape, logits: Matrix): Matrix {
  if (cap) logits.values.forEach((logit, i, all) => all[i] = cap * Math.tanh(logit / cap));
  return logits;
}

/** The stream at the first layer, one matrix a window. `residualOf` gives its residual part. */
export function embed(model: Transformer, windows: readonly number[][]): Matrix[] {
  const { embedding, positions: learned, embeddingScale } = modelSpec(model.shape);
  const [table, positions] = [readMatrix(model, embedding), learned && readMatrix(model, learned)];
  return windows.map((tokens) => {
    const rows = select(table, tokens);
    rows.values.forEach((value, i, values) => values[i] = value * embeddingScale);
    return startStream(model, positions ? addTo(rows, positions) : rows, tokens);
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
  #mixer: Mixer;
  #gain: number;
  #postNorm?: Norm;
  #experts?: { count: number; used: number; router: Matrix };

  constructor(private model: Transformer, private sublayer: Sublayer) {
    this.norm = readNorm(model, sublayer.norm);
    this.inputs = sublayer.inputs.map((linear) => readLinear(model, linear));
    this.output = readLinear(model, sublayer.output);
    this.#mixer = readMixer(model, sublayer);
    this.#gain = sublayer.gain ? model.read(sublayer.gain.name)[0] : 1;
    this.#postNorm = sublayer.postNorm && readNorm(model, sublayer.postNorm);
    const experts = sublayer.kind === "mlp" ? sublayer.experts : undefined;
    this.#experts = experts && { ...experts, router: readMatrix(model, experts.router) };
  }

  /** What `output` reads, for windows of these lengths, which lie end to end. */
  async hiddenOfWindows(normed: Matrix, lengths: readonly number[]): Promise<Matrix> {
    const widened = await widen(this.inputs, normed);
    if (this.sublayer.kind === "mlp") return (await this.#mixer(widened)).output;
    const hidden = matrix(normed.rows, this.sublayer.hiddenWidth);
    let start = 0;
    for (const length of lengths) {
      const own = widened.map((x) => rowRange(x, start, start + length));
      hidden.values.set((await this.#mixer(own)).output.values, start * hidden.columns);
      start += length;
    }
    return hidden;
  }

  /** Moves a window's stream past this sublayer, in place. */
  async advance(stream: Matrix): Promise<{ normed: Matrix } & Pick<Mixing, "hidden" | "tokens">> {
    const normed = (await this.norm(stream)).output;
    const { hidden, tokens, output } = await this.#mix(normed, { stream });
    const update = await output();
    addToColumns(stream, 0, (await this.#postNorm?.(update))?.output ?? update);
    this.#applyGain(stream);
    return { normed, hidden, tokens };
  }

  /** Moves a gradient from after this sublayer to before it, in place. `stream` is from before. */
  async goBack(stream: Matrix, gradient: Matrix, observe: GradientObserver): Promise<void> {
    const normed = await this.norm(stream);
    const { output, back } = await this.#mix(normed.output, { stream, gradient });
    this.#applyGain(gradient);
    const ofSum = residualOf(this.model.shape, gradient);
    const ofUpdate = await (await this.#postNorm?.(await output()))?.back(ofSum) ?? ofSum;
    addTo(gradient, await normed.back(await back(ofUpdate, observe)));
  }

  #applyGain(x: Matrix): void {
    if (this.#gain === 1) return;
    scaleColumns(
      x,
      new Float32Array(x.columns).fill(1).fill(this.#gain, 0, this.model.shape.width),
    );
  }

  #mix(normed: Matrix, carried: Carried): Promise<Mixing> {
    const run = (expert: number, rows: Matrix) => this.#run(expert, rows, carried);
    const experts = this.#experts;
    return experts ? mixExperts(normed, experts.router, experts.used, run) : run(0, normed);
  }

  /** A sublayer without experts counts as one. */
  async #run(expert: number, normed: Matrix, carried: Carried): Promise<Mixing> {
    const own = ({ weight, bias }: Linear): Linear => {
      const rows = weight.rows / (this.#experts?.count ?? 1);
      return { weight: rowRange(weight, expert * rows, (expert + 1) * rows), bias, isSteady: true };
    };
    const [inputs, output] = [this.inputs.map(own), own(this.output)];
    const hidden = await this.#mixer(await widen(inputs, normed), carried);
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
