import { tempHome } from "../base/testing.ts";
import { type Checkpoint, openCheckpoint } from "../model/checkpoint.ts";
import { defaultText } from "../model/corpus.ts";
import { tinyCheckpoint, type TinyName } from "../model/testing.ts";
import { loadTokenizer } from "../model/tokenizer.ts";
import { modelSpec, type Transformer } from "../model/transformer.ts";
import type { Matrix } from "../math/matrix.ts";
import {
  applyLinear,
  capLogits,
  embed,
  LoadedSublayer,
  readMatrix,
  readNorm,
} from "./calibrate/forward.ts";
import { Calibration } from "./calibrate/statistics.ts";
import { calibrationWindows } from "./calibrate/windows.ts";

/** A tiny checkpoint and its calibration, in a `LATHE_HOME` that lasts as long as the scope. */
export async function tinyCalibration(
  name: TinyName,
): Promise<{ model: Checkpoint; calibration: Calibration } & AsyncDisposable> {
  const home = await tempHome();
  const model = await openCheckpoint(await tinyCheckpoint(home.path, name));
  const windows = calibrationWindows(
    defaultText("calibration"),
    "",
    await loadTokenizer(model.folder),
    model.shape,
    2048,
  );
  return {
    model,
    calibration: new Calibration(model, windows, true),
    [Symbol.asyncDispose]: home[Symbol.asyncDispose],
  };
}

/** A row of log-probabilities for each token, by calibration's own forward pass. */
export async function logProbabilities(model: Transformer, tokens: number[]): Promise<Matrix> {
  const [residual] = embed(model, [tokens]);
  const { sublayers, outputNorm, head } = modelSpec(model.shape);
  for (const sublayer of sublayers) await new LoadedSublayer(model, sublayer).advance(residual);
  const normed = (await readNorm(model, outputNorm)(residual)).output;
  const logits = capLogits(
    model.shape,
    await applyLinear({ weight: readMatrix(model, head) }, normed),
  );
  for (let at = 0; at < logits.values.length; at += logits.columns) {
    const row = logits.values.subarray(at, at + logits.columns);
    row.set(normalized(row));
  }
  return logits;
}

export function normalized(logits: ArrayLike<number>): number[] {
  const total = Math.log(Array.from(logits).reduce((sum, logit) => sum + Math.exp(logit), 0));
  return Array.from(logits, (logit) => logit - total);
}

/** The mean KL from one model to another over a window. */
export async function divergence(
  from: Transformer,
  to: Transformer,
  tokens: number[],
): Promise<number> {
  const [p, q] = [await logProbabilities(from, tokens), await logProbabilities(to, tokens)];
  return p.values.reduce((sum, log, i) => sum + Math.exp(log) * (log - q.values[i]), 0) /
    tokens.length;
}
