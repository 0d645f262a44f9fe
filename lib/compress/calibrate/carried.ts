// What later layers need beside the residual stream: a token's id, and the keys and values that they
// share. Those lie in further columns of the stream, and so are stored and differentiated with it.
import { multiplyRounded } from "../../math/gemm.ts";
import { type Matrix, matrix, rowRange, select } from "../../math/matrix.ts";
import type { TensorSpec } from "../../model/block.ts";
import { modelSpec, type Shape, type Transformer } from "../../model/transformer.ts";
import { columnRange, sideBySide } from "./columns.ts";
import { normalize } from "./operations.ts";

/** A window's stream, and on the way back its gradient. */
export interface Carried {
  stream: Matrix;
  gradient?: Matrix;
}

/** The stream itself, where it carries nothing else. */
export function residualOf({ width }: Shape, stream: Matrix): Matrix {
  return stream.columns === width ? stream : columnRange(stream, 0, width);
}

/** For each layer whose cache is shared: where its keys start, which its values follow. */
export function sharedColumns(shape: Shape): Map<number, { first: number; count: number }> {
  const places = new Map<number, { first: number; count: number }>();
  let first = shape.width + 1;
  for (const { cacheOf, kvHeads, headWidth = shape.headWidth } of shape.layers) {
    if (cacheOf === undefined || places.has(cacheOf)) continue;
    places.set(cacheOf, { first, count: kvHeads * headWidth });
    first += 2 * kvHeads * headWidth;
  }
  return places;
}

export function startStream(model: Transformer, residual: Matrix, tokens: number[]): Matrix {
  const shared = sharedColumns(model.shape).values().reduce((sum, { count }) => sum + 2 * count, 0);
  if (!shared && !model.shape.layerInputWidth) return residual;
  const { expected } = layerInputsOf(model);
  for (const token of tokens) expected.add(token);
  const ids = matrix(tokens.length, 1, Float32Array.from(tokens));
  return sideBySide([residual, ids, matrix(tokens.length, shared)]);
}

interface KnownInputs {
  /** Reading the table takes long, so the rows of all these are read with the first. */
  expected: Set<number>;
  rows: Map<number, Promise<Float32Array>>;
}

const known = new WeakMap<Transformer, KnownInputs>();

function layerInputsOf(model: Transformer): KnownInputs {
  return known.getOrInsertComputed(model, () => ({ expected: new Set(), rows: new Map() }));
}

/** A layer's part of the per-layer embeddings, for the tokens of a stream. */
export async function layerInput(
  model: Transformer,
  stream: Matrix,
  layer: number,
): Promise<Matrix> {
  const tokens = [...columnRange(stream, model.shape.width, 1).values];
  const { expected, rows } = layerInputsOf(model);
  if (!tokens.every((token) => rows.has(token))) {
    const missing = [...new Set([...expected, ...tokens]).difference(rows)];
    const all = computeLayerInputs(model, missing);
    missing.forEach((token, at) =>
      rows.set(token, all.then((x) => rowRange(x, at, at + 1).values))
    );
  }
  const width = model.shape.layerInputWidth!;
  const own = matrix(tokens.length, width);
  for (const [at, token] of tokens.entries()) {
    own.values.set(
      (await rows.get(token)!).subarray(layer * width, (layer + 1) * width),
      at * width,
    );
  }
  return own;
}

async function computeLayerInputs(model: Transformer, tokens: number[]): Promise<Matrix> {
  const { embedding, embeddingScale, layerInputs } = modelSpec(model.shape);
  const { width, table, projection, norm } = layerInputs!;
  const read = ({ name, dims }: TensorSpec) => matrix(dims[0], dims[1], model.read(name));
  const embedded = select(read(embedding), tokens);
  const projected = await multiplyRounded(embedded, read(projection), { transposeB: true });
  const epsilon = model.shape.normEpsilon * model.shape.width / embeddingScale ** 2;
  const { output } = await normalize(projected, epsilon, model.read(norm.weight.name));
  for (const spec of table) {
    let part: Matrix | undefined;
    tokens.forEach((token, at) => {
      const row = token - spec.part!.firstRow;
      if (row < 0 || row >= spec.dims[0]) return;
      const [own, looked] = [
        rowRange(output, at, at + 1),
        rowRange(part ??= read(spec), row, row + 1),
      ];
      looked.values.forEach((value, i) =>
        own.values[i] = (own.values[i] + value * Math.sqrt(width)) / Math.SQRT2
      );
    });
  }
  return output;
}
