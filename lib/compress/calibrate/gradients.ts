import { progress } from "../../base/progress.ts";
import { seededRandom } from "../../base/random.ts";
import { modelSpec, type Transformer } from "../../model/transformer.ts";
import { type Matrix, matrix, rowRange, select } from "../../math/matrix.ts";
import { multiply, runKernel } from "../../math/products.ts";
import { embed, LoadedSublayer, readMatrix, readNorm } from "./forward.ts";
import { Moments } from "./moments.ts";
import type { ArrayStore } from "./store.ts";

const HEAD_ROWS = 128;

/**
 * Measures how much each output of each matrix moves the model's predictions, and saves it as
 * `TENSOR.gradient`: the mean square gradient of the log-probability of tokens that the model draws
 * itself. That is the diagonal of the Fisher information, so a small error of variance v in an output
 * costs about `gradient × v / 2` in KL. One pass back through the layers serves every tensor.
 */
export async function saveGradients(
  model: Transformer,
  windows: number[][],
  store: ArrayStore,
): Promise<void> {
  const { sublayers } = modelSpec(model.shape);
  using bar = progress("Measuring sensitivity", 3 * sublayers.length);
  const streams = embed(model, windows);
  const before: Matrix[][] = [];
  for (const sublayer of sublayers) {
    before.push(streams.map((residual) => select(residual)));
    const loaded = new LoadedSublayer(model, sublayer);
    for (const residual of streams) await loaded.advance(residual);
    bar.advance();
  }

  const tokens = windows.flat().length;
  const gradients = await headGradients(model, streams, store);
  for (const sublayer of sublayers.toReversed()) {
    const loaded = new LoadedSublayer(model, sublayer);
    const specs = [...sublayer.inputs, sublayer.output].map(({ weight }) => weight);
    const squares = specs.map(({ dims: [rows] }) => new Float64Array(rows));
    for (const [window, residual] of before.pop()!.entries()) {
      // A token that passes an expert by adds nothing to its sum.
      await loaded.goBack(residual, gradients[window], (linear, { columns, values }, expert) => {
        const sums = squares[linear].subarray(expert * columns);
        for (let at = 0; at < values.length; at += columns) {
          for (let i = 0; i < columns; i++) sums[i] += values[at + i] * values[at + i];
        }
      });
    }
    specs.forEach(({ name }, i) =>
      store.save(`${name}.gradient`, Float32Array.from(squares[i], (sum) => sum / tokens))
    );
    bar.advance(2);
  }
  const lookedUp = new Moments(model.shape.width, false);
  for (const gradient of gradients) await lookedUp.add(gradient);
  store.save("embedding.gradient", lookedUp.square());
}

async function headGradients(
  model: Transformer,
  streams: Matrix[],
  store: ArrayStore,
): Promise<Matrix[]> {
  const { vocabSize, width } = model.shape;
  const spec = modelSpec(model.shape);
  const [head, norm] = [readMatrix(model, spec.head), readNorm(model, spec.outputNorm)];
  const random = seededRandom(1);
  const seen = new Moments(vocabSize, false);
  const gradients: Matrix[] = [];
  for (const residual of streams) {
    const normed = norm(residual);
    const gradient = matrix(residual.rows, width);
    for (let from = 0; from < residual.rows; from += HEAD_ROWS) {
      const rows = rowRange(normed.output, from, Math.min(residual.rows, from + HEAD_ROWS));
      const logits = await multiply(rows, head, { transposeB: true });
      const [errors] = await runKernel(
        "softmax",
        [logits],
        (graph, x) => [graph.op("Softmax", [x])],
      );
      for (let at = 0; at < errors.length; at += vocabSize) {
        let drawn = 0;
        for (let left = random(); drawn < vocabSize - 1 && (left -= errors[at + drawn]) > 0;) {
          drawn++;
        }
        errors[at + drawn] -= 1;
      }
      const byLogit = { ...logits, values: errors };
      await seen.add(byLogit);
      gradient.values.set((await multiply(byLogit, head)).values, from * width);
    }
    gradients.push(normed.back(gradient));
  }
  store.save(`${spec.head.name}.gradient`, seen.square());
  return gradients;
}
