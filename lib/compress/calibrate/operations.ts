// The operations of a block other than its matrices, each with its gradient.
import type { Attention, Mlp } from "../../model/block.ts";
import { ropeTables } from "../../model/rope.ts";
import { indices, type Matrix, matrix } from "../../math/matrix.ts";
import { type Operand, runKernel } from "../../math/products.ts";
import type { Graph } from "../../base/onnx_graph.ts";

/** A result, and the way from a gradient of it back to gradients of what it was made from. */
export interface Differentiable<Inputs> {
  output: Matrix;
  back(gradient: Matrix): Inputs;
}

/** Normalizes each run of `gain.length` values. A bias makes it a layer norm rather than RMS. */
export function normalize(
  x: Matrix,
  epsilon: number,
  gain: Float32Array,
  bias?: Float32Array,
): Differentiable<Matrix> {
  const width = gain.length;
  const { values } = x;
  const output = new Float32Array(values.length);
  const means = new Float32Array(values.length / width);
  const inverses = new Float32Array(means.length);
  for (let run = 0, at = 0; at < values.length; run++, at += width) {
    let [sum, squares] = [0, 0];
    if (bias) { for (let i = 0; i < width; i++) sum += values[at + i]; }
    const mean = means[run] = sum / width;
    for (let i = 0; i < width; i++) squares += (values[at + i] - mean) * (values[at + i] - mean);
    const inverse = inverses[run] = 1 / Math.sqrt(squares / width + epsilon);
    for (let i = 0; i < width; i++) {
      output[at + i] = (values[at + i] - mean) * inverse * gain[i] + (bias ? bias[i] : 0);
    }
  }
  function back({ values: gradient }: Matrix): Matrix {
    const result = new Float32Array(values.length);
    for (let run = 0, at = 0; at < values.length; run++, at += width) {
      const [mean, inverse] = [means[run], inverses[run]];
      let [level, along] = [0, 0];
      for (let i = 0; i < width; i++) {
        if (bias) level += gradient[at + i] * gain[i] / width;
        along += gradient[at + i] * gain[i] * (values[at + i] - mean) * inverse / width;
      }
      for (let i = 0; i < width; i++) {
        const unit = (values[at + i] - mean) * inverse;
        result[at + i] = (gradient[at + i] * gain[i] - level - unit * along) * inverse;
      }
    }
    return { ...x, values: result };
  }
  return { output: { ...x, values: output }, back };
}

const GELU_SLOPE = 2 * Math.sqrt(2 / Math.PI);
/** Each activation is x · sigmoid(linear · x + cubic · x³). */
const SIGMOID_TERMS = { silu: [1, 0], gelu: [GELU_SLOPE, 0.044715 * GELU_SLOPE] };

/** The MLP's activation, on `[up]` or `[gate, up]`. */
export async function activate(
  { activation, gated }: Mlp,
  inputs: Matrix[],
): Promise<Differentiable<Promise<Matrix[]>>> {
  const like = (values: Float32Array) => ({ ...inputs[0], values });
  const [output] = await runKernel(`${activation} ${gated}`, inputs, (graph, x, up) => {
    const activated = graph[activation](x);
    return [gated ? graph.op("Mul", [activated, up]) : activated];
  });
  async function back(gradient: Matrix): Promise<Matrix[]> {
    const key = `${activation} ${gated} back`;
    const results = await runKernel(key, [gradient, ...inputs], (graph, gradient, x, up) => {
      const [linear, cubic] = SIGMOID_TERMS[activation];
      const number = (value: number) => graph.constant("float32", [], Float32Array.of(value));
      const times = (a: string, b: string) => graph.op("Mul", [a, b]);
      const plus = (a: string, b: string) => graph.op("Add", [a, b]);
      const odd = (factor: number) =>
        cubic ? times(x, plus(number(linear), times(number(factor), times(x, x)))) : x;
      const open = graph.op("Sigmoid", [odd(cubic)]);
      const opened = times(gradient, open);
      const growth = plus(number(1), times(odd(3 * cubic), graph.op("Sub", [number(1), open])));
      const own = times(opened, growth);
      return gated ? [times(own, up), times(opened, x)] : [own];
    });
    return results.map(like);
  }
  return { output: like(output), back };
}

/** Causal attention over one window of text, on `[queries, keys, values]`. */
export async function attend(
  attention: Attention,
  inputs: Matrix[],
): Promise<Differentiable<Promise<Matrix[]>>> {
  const tokens = inputs[0].rows;
  const { heads, kvHeads, headWidth, scale, windowTokens = Infinity } = attention;
  const byHead = ({ values, columns }: Matrix): Operand => [
    values,
    [tokens, kvHeads, columns / kvHeads / headWidth, headWidth],
  ];
  const mask = matrix(tokens, tokens, new Float32Array(tokens * tokens).fill(-1e30));
  for (let row = 0; row < tokens; row++) {
    mask.values.fill(0, row * tokens + Math.max(0, row + 1 - windowTokens), row * (tokens + 1) + 1);
  }
  const rotated = (sign: number) => (x: Matrix, i: number) =>
    i < 2 ? rotate(attention, x, sign) : x;
  const operands = [mask, ...inputs.map(rotated(1)).map(byHead)];
  const kernel = attentionKernel(scale);
  const [output] = await runKernel(`attend ${scale}`, operands, kernel);
  async function back(gradient: Matrix): Promise<Matrix[]> {
    const results = await runKernel(
      `attend back ${scale}`,
      [...operands, byHead(gradient)],
      kernel,
    );
    return results.map((values, i) => ({ ...inputs[i], values })).map(rotated(-1));
  }
  return { output: matrix(tokens, heads * headWidth, output), back };
}

/** On [tokens, kvHeads, group, headWidth]. With the output's gradient, it gives the inputs'. */
function attentionKernel(scale: number) {
  return (graph: Graph, mask: string, ...inputs: string[]): string[] => {
    const [q, k, v, gradient] = inputs.map((x) =>
      graph.op("Transpose", [x], { perm: [1, 2, 0, 3] })
    );
    const byToken = (x: string) => graph.op("Transpose", [x], { perm: [2, 0, 1, 3] });
    const product = (a: string, b: string, transA: number, transB: number, alpha = 1) =>
      graph.op("com.microsoft.FusedMatMul", [a, b], { transA, transB, alpha: { float: alpha } });
    const sum = (x: string, axis: number) => graph.op("ReduceSum", [x, graph.integers(axis)]);
    const probabilities = graph.op("Softmax", [
      graph.op("Add", [product(q, k, 0, 1, scale), mask]),
    ]);
    const mixed = product(probabilities, v, 0, 0);
    if (!gradient) return [byToken(mixed)];
    const level = sum(graph.op("Mul", [gradient, mixed]), 3);
    const scores = graph.op("Mul", [
      probabilities,
      graph.op("Sub", [product(gradient, v, 0, 1), level]),
    ]);
    return [
      product(scores, k, 0, 0, scale),
      sum(product(scores, q, 1, 0, scale), 1),
      sum(product(probabilities, gradient, 1, 0), 1),
    ].map(byToken);
  };
}

let latestRope: { key: string } & ReturnType<typeof ropeTables> | undefined;

/** Applies rotary positions, or with `sign` -1 takes a gradient back through them. */
function rotate({ rope, headWidth }: Attention, x: Matrix, sign: number): Matrix {
  if (!rope) return x;
  const key = JSON.stringify([rope, headWidth, x.rows]);
  if (latestRope?.key !== key) {
    latestRope = { key, ...ropeTables(rope, headWidth, indices(0, x.rows), x.rows) };
  }
  const { cos, sin } = latestRope;
  const pairs = cos.length / x.rows;
  const values = x.values.slice();
  for (let at = 0; at < values.length; at += headWidth) {
    const table = Math.floor(at / x.columns) * pairs;
    for (let i = 0; i < pairs; i++) {
      const a = x.values[at + i];
      const b = x.values[at + pairs + i];
      values[at + i] = a * cos[table + i] - sign * b * sin[table + i];
      values[at + pairs + i] = b * cos[table + i] + sign * a * sin[table + i];
    }
  }
  return { ...x, values };
}
