// The backward pass: how much an error in each output of each matrix moves the model's predictions.
import { progress } from "../../base/progress.ts";
import { seededRandom } from "../../base/random.ts";
import { overlapped } from "../../math/c_kernels.ts";
import { multiplyRounded } from "../../math/gemm.ts";
import type { Gram } from "../../math/gram.ts";
import {
  columnSquares,
  indices,
  type Matrix,
  matrix,
  rowRange,
  select,
} from "../../math/matrix.ts";
import { sum } from "../../math/stats.ts";
import type { Sublayer, TensorSpec } from "../../model/block.ts";
import { modelSpec, type Transformer } from "../../model/transformer.ts";
import { residualOf } from "./carried.ts";
import type { GradientObserver } from "./experts.ts";
import { applyLinear, capLogits, embed, LoadedSublayer, readMatrix, readNorm } from "./forward.ts";
import { loadGram, Moments, rowSquares } from "./moments.ts";
import { softmax } from "./operations.ts";
import type { ArrayStore } from "./store.ts";
import { StoredStreams } from "./streams.ts";

const HEAD_ROWS = 256;

/**
 * Gradients of the log-probability of tokens that the model draws itself. Their second moments are
 * the Fisher information, so a small error of variance v in an output costs about `square × v / 2` in KL.
 */
export interface Gradients {
  squares(spec: TensorSpec): Float32Array;
  gram(spec: TensorSpec): Gram | undefined;
  /** How many times as much an error in the outputs costs at a window's first token as at another. */
  firstTokenWeight(spec: TensorSpec): number | undefined;
  /** The squares for each channel of a row of the embedding that is looked up. */
  lookup: Float32Array;
}

export function loadGradients(store: ArrayStore): Gradients {
  return {
    // A table that is only looked up has no outputs, and its rows count alike.
    squares: ({ name, input, dims: [rows] }) =>
      input ? store.load(`${name}.square`) : new Float32Array(rows).fill(1 / rows),
    gram: ({ name }) => store.has(`${name}.gram`) ? loadGram(store, name, false) : undefined,
    firstTokenWeight: ({ name }) =>
      store.has(`${name}.first`) ? store.load(`${name}.first`)[0] : undefined,
    lookup: store.load("lookup"),
  };
}

/** The channels of an MLP or a convolution are many, and their gradients have little in common. */
function keepsGradientGram({ kind, axes, experts }: TensorSpec): boolean {
  return kind === "matrix" && axes[0] !== "mlp" && axes[0] !== "filtered" && !experts;
}

/**
 * The way forward, which keeps each sublayer's input for the way back. It also saves `SITE.importance`,
 * the sum of each activation's squares, which is what llama-imatrix gathers. Gives the last streams.
 */
export async function saveForwardPass(
  model: Transformer,
  windows: number[][],
  store: ArrayStore,
): Promise<Matrix[]> {
  const { sublayers } = modelSpec(model.shape);
  using bar = progress("Gathering importance weights", sublayers.length);
  const stored = new StoredStreams(store, windows);
  const start = () => embed(model, windows);
  return await stored.run("forward", sublayers.length, start, async (index, streams) => {
    stored.save(`before-${index}`, streams);
    const sublayer = sublayers[index];
    const loaded = new LoadedSublayer(model, sublayer);
    const seen = await Array.fromAsync(overlapped(streams, (residual) => loaded.advance(residual)));
    store.save(
      `${sublayer.inputs[0].input}.importance`,
      columnSquares(seen.map(({ normed }) => normed)),
    );
    store.save(
      `${sublayer.output.input}.importance`,
      columnSquares(seen.map(({ hidden }) => hidden)),
    );
    bar.advance();
  });
}

/** One pass back through the layers serves every tensor. */
export async function saveGradients(
  model: Transformer,
  windows: number[][],
  store: ArrayStore,
): Promise<void> {
  const { sublayers } = modelSpec(model.shape);
  const count = sublayers.length;
  const streams = await saveForwardPass(model, windows, store);
  using bar = progress("Measuring sensitivity", count);
  const stored = new StoredStreams(store, windows);
  const start = () => headGradients(model, streams, store);
  const gradients = await stored.run("backward", count, start, async (done, gradients) => {
    const index = count - 1 - done;
    await stepBack(model, sublayers[index], stored.load(`before-${index}`), gradients, store);
    stored.discard(`before-${index}`);
    bar.advance();
  });
  const lookedUp = new Moments(model.shape.width, false);
  for (const gradient of gradients) await lookedUp.add(residualOf(model.shape, gradient));
  store.save("lookup", lookedUp.square());
  for (const pass of ["forward", "backward"]) stored.discard(`${pass}-${count}`);
}

/** Moves `gradients` from after the sublayer to before it, in place. */
async function stepBack(
  model: Transformer,
  sublayer: Sublayer,
  before: Matrix[],
  gradients: Matrix[],
  store: ArrayStore,
): Promise<void> {
  const loaded = new LoadedSublayer(model, sublayer);
  const specs = [...sublayer.inputs, sublayer.output].map(({ weight }) => weight);
  const seen = specs.map((spec) => {
    const experts = spec.experts?.count ?? 1;
    return indices(0, experts).map(() =>
      new Moments(spec.dims[0] / experts, keepsGradientGram(spec))
    );
  });
  const firsts = specs.map(() => 0);
  async function observed(window: number) {
    const all: Parameters<GradientObserver>[] = [];
    const moving = gradients[window];
    await loaded.goBack(before[window], moving, (linear, gradient, expert) => {
      // `goBack` goes on to change that one in place.
      all.push([linear, gradient === moving ? select(gradient) : gradient, expert]);
    });
    return all;
  }
  for await (const all of overlapped(before.keys(), observed)) {
    for (const [linear, gradient, expert] of all) {
      if (specs[linear].experts) {
        await seen[linear][expert].add(gradient);
        continue;
      }
      // The first token is in a class of its own, and its weight goes to the inputs' statistics.
      firsts[linear] += rowSquares(rowRange(gradient, 0, 1))[0] / before.length;
      await seen[linear][0].add(rowRange(gradient, 1, gradient.rows));
    }
  }
  const tokens = sum(before.map(({ rows }) => rows));
  for (const [i, { name, experts }] of specs.entries()) {
    if (experts) {
      // A token that passes an expert by adds nothing to its sum.
      const squares = seen[i].flatMap((own) =>
        [...own.square()].map((square) => square * own.weight / tokens || 0)
      );
      store.save(`${name}.square`, Float32Array.from(squares));
      continue;
    }
    await seen[i][0].save(store, name);
    const others = sum([...seen[i][0].square()]);
    store.save(`${name}.first`, Float32Array.of(others > 0 ? firsts[i] / others : 1));
  }
}

async function headGradients(
  model: Transformer,
  streams: Matrix[],
  store: ArrayStore,
): Promise<Matrix[]> {
  const { vocabSize, width, logitCap } = model.shape;
  const spec = modelSpec(model.shape);
  const [head, norm] = [readMatrix(model, spec.head), readNorm(model, spec.outputNorm)];
  const random = seededRandom(1);
  const seen = new Moments(vocabSize, false);
  const gradients: Matrix[] = [];
  for (const residual of streams) {
    const normed = await norm(residual);
    const gradient = matrix(residual.rows, width);
    for (let from = 0; from < residual.rows; from += HEAD_ROWS) {
      const rows = rowRange(normed.output, from, Math.min(residual.rows, from + HEAD_ROWS));
      const logits = capLogits(
        model.shape,
        await applyLinear({ weight: head, isSteady: true }, rows),
      );
      const slopes = logitCap && logits.values.map((logit) => 1 - (logit / logitCap) ** 2);
      const byLogit = await softmax(logits);
      const errors = byLogit.values;
      for (let at = 0; at < errors.length; at += vocabSize) {
        let drawn = 0;
        for (let left = random(); drawn < vocabSize - 1 && (left -= errors[at + drawn]) > 0;) {
          drawn++;
        }
        errors[at + drawn] -= 1;
      }
      if (slopes) slopes.forEach((slope, i) => errors[i] *= slope);
      await seen.add(byLogit);
      gradient.values.set(
        (await multiplyRounded(byLogit, head, { steadyB: true })).values,
        from * width,
      );
    }
    gradients.push(await normed.back(gradient));
  }
  store.save(`${spec.head.name}.square`, seen.square());
  return gradients;
}
