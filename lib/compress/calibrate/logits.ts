// A model's logits from calibration's forward pass, which holds one sublayer and not the whole model.
import { progress } from "../../base/progress.ts";
import { overlapped } from "../../math/c_kernels.ts";
import { type Matrix, rowRange } from "../../math/matrix.ts";
import { modelSpec, type Transformer } from "../../model/transformer.ts";
import { applyLinear, capLogits, embed, LoadedSublayer, readMatrix, readNorm } from "./forward.ts";

const HEAD_ROWS = 256;

/** A row for each token of each window in turn, some rows at a time. */
export async function* logitsOf(
  model: Transformer,
  windows: readonly number[][],
): AsyncGenerator<Matrix> {
  const { sublayers, head, outputNorm } = modelSpec(model.shape);
  const streams = embed(model, windows);
  {
    using bar = progress("Reading with the whole model", sublayers.length);
    for (const sublayer of sublayers) {
      const loaded = new LoadedSublayer(model, sublayer);
      for await (const _ of overlapped(streams, (residual) => loaded.advance(residual)));
      bar.advance();
    }
  }
  const [linear, norm] = [
    { weight: readMatrix(model, head), isSteady: true },
    readNorm(model, outputNorm),
  ];
  for (const residual of streams) {
    const { output } = await norm(residual);
    for (let from = 0; from < output.rows; from += HEAD_ROWS) {
      const rows = rowRange(output, from, Math.min(output.rows, from + HEAD_ROWS));
      yield capLogits(model.shape, await applyLinear(linear, rows));
    }
  }
}
