// Per-layer embeddings. Their table is half of a model's file, and a token needs one row of it, so
// it stays on disk.
import { readExactly } from "../../base/files.ts";
import type { LayerInputs } from "../../model/block.ts";
import { InputError } from "../../base/errors.ts";
import { PASS_TOKENS } from "./abi.ts";
import { Matrix } from "./matrix.ts";
import { product, type Rows } from "./operations.ts";
import type { Parts } from "./sublayers.ts";
import { sliceNorms } from "./slices.ts";

/** Gives a function that writes the inputs of some tokens, from their ids and their embeddings. */
export function planLayerInputs(
  { shape, weights, workspace, places }: Parts,
  { width, table, projection, norm }: LayerInputs,
): (tokens: readonly number[], embedded: Rows, inputs: Rows) => void {
  const [rowWidth, { path, offset, type, rowBytes }] = [
    projection.dims[0],
    places.get(table[0].name)!,
  ];
  const project = product(workspace, [weights.matrix(projection)]);
  const normalize = sliceNorms(workspace, { rowWidth, count: rowWidth / width }, {
    weight: weights.vector(norm.weight).map((gain) => gain / Math.SQRT2),
    // As if the projection had been divided by the root of the model's width.
    epsilon: shape.normEpsilon * shape.width,
    centers: false,
  });
  const file = workspace.use(Deno.openSync(path));
  const [stored, row] = [new Uint8Array(PASS_TOKENS * rowBytes), new Float32Array(rowWidth)];
  const packed = new Matrix(workspace, type, PASS_TOKENS, rowWidth);
  const scale = Math.sqrt(width / 2);
  return (tokens, embedded, inputs) => {
    project(embedded, inputs, tokens.length);
    normalize(inputs, tokens.length);
    tokens.forEach((id, at) =>
      readExactly(file, offset + id * rowBytes, stored.subarray(at * rowBytes, (at + 1) * rowBytes))
    );
    if (!packed.fill(0, stored, Int32Array.from(tokens.keys()))) {
      throw new InputError(`${path} is damaged, with NaN or infinity in its per-layer embeddings`);
    }
    for (let token = 0, at = 0; token < tokens.length; token++) {
      packed.readRow(token, row);
      for (let i = 0; i < rowWidth; i++) inputs[at++] += scale * row[i];
    }
  };
}
