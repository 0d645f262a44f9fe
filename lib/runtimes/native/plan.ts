// Lays out a forward pass from the description of a model's blocks.
import type { Attention, LinearSpec, Mlp, NormSpec, Sublayer } from "../../model/block.ts";
import { type Rope, ropeTables } from "../../model/rope.ts";
import { modelSpec, type Shape } from "../../model/transformer.ts";
import { PASS_TOKENS } from "./abi.ts";
import { attention } from "./attention.ts";
import type { PagedCache, SequenceState } from "./cache.ts";
import { mixtureOfExperts } from "./experts.ts";
import { Head } from "./head.ts";
import type { Matrix } from "./matrix.ts";
import { type Norm, normalization, type Operation, product, type Rows } from "./operations.ts";
import type { WeightLoader } from "./weights.ts";
import type { Workspace } from "./workspace.ts";

/**
 * Runs tokens that have been appended to the cache. Gives what the head reads for each of `wanted`,
 * which are places among the tokens, in rising order.
 */
export interface ForwardPass {
  run(tokens: readonly number[], wanted: readonly number[]): Rows;
  head: Head;
  /** What layers remember beside the cache. */
  state?: SequenceState;
}

export function planForwardPass(
  shape: Shape,
  weights: WeightLoader,
  workspace: Workspace,
  cache: PagedCache,
  contextTokens: number,
): ForwardPass {
  const spec = modelSpec(shape);
  const { width } = shape;
  const rows = (width: number) => workspace.floats(PASS_TOKENS * width);
  const widest = (widthOf: (each: Sublayer) => number) => Math.max(...spec.sublayers.map(widthOf));
  const [residual, normed, update] = [rows(width), rows(width), rows(width)];
  const qkv = rows(widest((s) => s.kind === "attention" ? 3 * s.hiddenWidth : 0));
  const hidden = rows(widest(({ hiddenWidth }) => hiddenWidth));
  const rotations = new Map<string, { rope: Rope; cos: Rows; sin: Rows }>();

  const linear = ({ weight, bias }: LinearSpec, expert?: number) =>
    weights.matrix(weight, bias, expert);
  const normOf = ({ type, weight, bias }: NormSpec): Norm => ({
    weight: weights.vector(weight),
    bias: bias && weights.vector(bias),
    epsilon: shape.normEpsilon,
    centers: type === "layer",
  });

  function rotationFor(rope: Rope) {
    const key = JSON.stringify(rope);
    const pairs = (rope.width ?? shape.headWidth) / 2;
    if (!rotations.has(key)) rotations.set(key, { rope, cos: rows(pairs), sin: rows(pairs) });
    return rotations.get(key);
  }

  function planAttention(sublayer: Attention, adds: boolean): Operation {
    const project = product(workspace, sublayer.inputs.map((input) => linear(input)));
    const attend = attention(workspace, cache.layers[sublayer.layer], {
      ...sublayer,
      headNorms: sublayer.headNorms.map(normOf),
      rotation: sublayer.rope && rotationFor(sublayer.rope),
    });
    const narrow = product(workspace, [linear(sublayer.output)], { adds });
    return (input, output, tokens) => {
      project(input, qkv, tokens);
      attend(qkv, hidden, tokens);
      narrow(hidden, output, tokens);
    };
  }

  function planMlp(sublayer: Mlp, adds: boolean, expert?: number): Operation {
    const inputs = sublayer.inputs.map((input) => linear(input, expert));
    const gate = sublayer.gated ? inputs.shift() : undefined;
    const widen = product(workspace, inputs, { gate, activation: sublayer.activation });
    const narrow = product(workspace, [linear(sublayer.output, expert)], { adds });
    return (input, output, tokens) => {
      widen(input, hidden, tokens);
      narrow(hidden, output, tokens);
    };
  }

  function planMixing(sublayer: Sublayer, adds: boolean): Operation {
    if (sublayer.kind === "attention") return planAttention(sublayer, adds);
    if (!sublayer.experts) return planMlp(sublayer, adds);
    const { router, count, used } = sublayer.experts;
    const route = product(workspace, [weights.matrix(router)]);
    const experts = Array.from({ length: count }, (_, expert) => planMlp(sublayer, false, expert));
    return mixtureOfExperts({ route, experts, used, width, adds });
  }

  function planSublayer(sublayer: Sublayer): (tokens: number) => void {
    const before = normalization(workspace, normOf(sublayer.norm));
    const after = sublayer.postNorm && normalization(workspace, normOf(sublayer.postNorm), true);
    const mix = planMixing(sublayer, !after);
    return (tokens) => {
      before(residual, normed, tokens);
      mix(normed, after ? update : residual, tokens);
      after?.(update, residual, tokens);
    };
  }

  const embedding = weights.matrix(spec.embedding);
  const positions = spec.positions && weights.matrix(spec.positions);
  const sublayers = spec.sublayers.map(planSublayer);
  const outputNorm = normalization(workspace, normOf(spec.outputNorm));
  const head = new Head(workspace, shape.tiedHead ? embedding : weights.matrix(spec.head));
  // After the last attention no token sees another, so only those that need logits go on.
  const afterAttention = sublayers.splice(
    spec.sublayers.findLastIndex(({ kind }) => kind === "attention") + 1,
  );

  function addRow(table: Matrix, row: number, scale: number, token: number): void {
    table.readRow(row, update);
    for (let i = 0; i < width; i++) residual[token * width + i] += scale * update[i];
  }

  function run(tokens: readonly number[], wanted: readonly number[]): Rows {
    residual.fill(0, 0, tokens.length * width);
    tokens.forEach((id, token) => {
      addRow(embedding, id, spec.embeddingScale, token);
      if (positions) addRow(positions, cache.positions[token], 1, token);
    });
    for (const { rope, cos, sin } of rotations.values()) {
      const places = cache.positions.subarray(0, tokens.length);
      const tables = ropeTables(rope, shape.headWidth, places, contextTokens);
      cos.set(tables.cos);
      sin.set(tables.sin);
    }
    for (const run of sublayers) run(tokens.length);
    if (!wanted.length) return normed;
    wanted.forEach((from, to) => residual.copyWithin(to * width, from * width, (from + 1) * width));
    for (const run of afterAttention) run(wanted.length);
    outputNorm(residual, normed, wanted.length);
    return normed;
  }
  return { run, head };
}
