// The operations of a block other than its matrices, each with its gradient, on operations.c.
import { cKernels, onAllCores } from "../../math/c_kernels.ts";
import { addTo, indices, type Matrix, matrix, rowRange, select } from "../../math/matrix.ts";
import type { Attention, Mlp } from "../../model/block.ts";
import { ropeTables } from "../../model/rope.ts";

/** A result, and the way from a gradient of it back to gradients of what it was made from. */
export interface Differentiable<Inputs> {
  output: Matrix;
  back(gradient: Matrix): Promise<Inputs>;
}

const kernels = cKernels("compress/calibrate/operations.c", {
  softmax: "b i",
  normalize: "b i i f b b b b",
  activate: "b b b i i b b b",
  rotate: "b i i i i b b f",
  attend: "b b b b i i i i i f b b b b",
  convolve: "b b i i i i b",
  delta_rule: "b b b b b i i i b b b b b",
});

function zerosLike({ rows, columns }: Matrix): Matrix {
  return matrix(rows, columns);
}

/** Of each row, in place. */
export async function softmax(x: Matrix): Promise<Matrix> {
  const c = await kernels();
  await Promise.all(
    indices(0, x.rows).map((row) => c.softmax(rowRange(x, row, row + 1).values, x.columns)),
  );
  return x;
}

/** Normalizes each run of `gain.length` values. A bias makes it a layer norm rather than RMS. */
export async function normalize(
  x: Matrix,
  epsilon: number,
  gain: Float32Array,
  bias?: Float32Array,
): Promise<Differentiable<Matrix>> {
  const c = await kernels();
  async function run(gradient?: Matrix): Promise<Matrix> {
    const [out, runs] = [zerosLike(x), x.values.length / gain.length];
    await c.normalize(x, runs, gain.length, epsilon, gain, bias, gradient, out);
    return out;
  }
  return { output: await run(), back: run };
}

/** As in layers.h. */
const ACTIVATIONS = { silu: 0, gelu: 1 };

/** The MLP's activation, on `[up]` or `[gate, up]`. */
export async function activate(
  mlp: Pick<Mlp, "activation">,
  inputs: Matrix[],
): Promise<Differentiable<Matrix[]>> {
  const c = await kernels();
  const [[x, up], activation] = [inputs, ACTIVATIONS[mlp.activation]];
  async function run(gradient?: Matrix): Promise<Matrix[]> {
    const outs = (gradient ? inputs : [x]).map(zerosLike);
    await onAllCores((counter) =>
      c.activate(counter, x, up, x.values.length, activation, gradient, outs[0], outs[1])
    );
    return outs;
  }
  return { output: (await run())[0], back: run };
}

/** Causal attention over one window of text, on queries, keys and values. Rotates them in place. */
export async function attend(
  attention: Attention,
  [q, k, v]: Matrix[],
): Promise<Differentiable<Matrix[]>> {
  const c = await kernels();
  const { heads, kvHeads, headWidth, scale, windowTokens = q.rows } = attention;
  const sizes = [q.rows, heads, kvHeads, headWidth, Math.min(windowTokens, q.rows), scale];
  async function run(gradient?: Matrix): Promise<Matrix[]> {
    const outs = (gradient ? [q, q, q] : [q]).map(zerosLike);
    const fitted = await onAllCores((counter) =>
      c.attend(counter, q, k, v, ...sizes, gradient, outs[0], outs[1], outs[2])
    );
    if (!fitted.every(Boolean)) throw new Error("Not enough memory to calibrate attention");
    return outs;
  }
  /** The sum over the heads that share a key or a value. */
  function shared(byHead: Matrix): Matrix {
    const group = heads / kvHeads;
    const member = (index: number) =>
      indices(0, k.columns).map((at) =>
        (Math.floor(at / headWidth) * group + index) * headWidth + at % headWidth
      );
    return indices(0, group).map((index) => select(byHead, undefined, member(index)))
      .reduce((sum, each) => addTo(sum, each));
  }
  async function back(gradient: Matrix): Promise<Matrix[]> {
    const [ofQueries, ...byHead] = await run(gradient);
    const [ofKeys, ofValues] = byHead.map(shared);
    await rotate(attention, [ofQueries, ofKeys], -1);
    return [ofQueries, ofKeys, ofValues];
  }
  await rotate(attention, [q, k], 1);
  return { output: (await run())[0], back };
}

let latestRope: { key: string } & ReturnType<typeof ropeTables> | undefined;

async function rotate({ rope, headWidth }: Attention, all: Matrix[], sign: number): Promise<void> {
  if (!rope) return;
  const [{ rows }] = all;
  const key = JSON.stringify([rope, headWidth, rows]);
  if (latestRope?.key !== key) {
    latestRope = { key, ...ropeTables(rope, headWidth, indices(0, rows), rows) };
  }
  const [{ cos, sin }, c] = [latestRope, await kernels()];
  for (const x of all) {
    await c.rotate(x, rows, x.columns / headWidth, headWidth, cos.length / rows, cos, sin, sign);
  }
}

/** Each channel over the tokens up to its own. `filter` is `[taps, channels]`, oldest first. */
export async function convolve(x: Matrix, filter: Matrix): Promise<Differentiable<Matrix>> {
  const c = await kernels();
  async function run(from: Matrix, back: number): Promise<Matrix> {
    const out = zerosLike(x);
    await c.convolve(from, filter, x.rows, x.columns, filter.rows, back, out);
    return out;
  }
  return { output: await run(x, 0), back: (gradient) => run(gradient, 1) };
}

/**
 * The delta rule over one window, on queries, keys and values of as many heads, and for each head
 * the logarithm of its decay beside its rate of learning.
 */
export async function deltaRule(inputs: Matrix[]): Promise<Differentiable<Matrix[]>> {
  const c = await kernels();
  const [q, , , gates] = inputs;
  const sizes = [q.rows, gates.columns / 2, 2 * q.columns / gates.columns];
  async function run(gradient?: Matrix): Promise<Matrix[]> {
    const outs = (gradient ? inputs : [q]).map(zerosLike);
    const fitted = await onAllCores((counter) =>
      c.delta_rule(counter, ...inputs, ...sizes, gradient, outs[0], outs[1], outs[2], outs[3])
    );
    if (!fitted.every(Boolean)) throw new Error("Not enough memory to calibrate a delta rule");
    return outs;
  }
  return { output: (await run())[0], back: run };
}
