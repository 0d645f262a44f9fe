// Importance weights as llama-imatrix gathers them, for a stock file to be compared with.
import { progress } from "../../base/progress.ts";
import type { Matrix } from "../../math/matrix.ts";
import type { Checkpoint } from "../../model/checkpoint.ts";
import { defaultText } from "../../model/corpus.ts";
import { loadTokenizer } from "../../model/tokenizer.ts";
import { modelSpec } from "../../model/transformer.ts";
import { embed, LoadedSublayer } from "./forward.ts";
import { calibrationWindows } from "./windows.ts";

/** By site: the plain mean square of each input of the layers' matrices, on the built-in text. */
export async function inputSquares(
  model: Checkpoint,
  tokens: number,
): Promise<Map<string, Float32Array>> {
  const tokenizer = await loadTokenizer(model.folder);
  const text = defaultText("calibration");
  const windows = calibrationWindows(text, "the default text", tokenizer, model.shape, tokens);
  const squares = new Map<string, Float32Array>();
  function add(site: string, { rows, columns, values }: Matrix): void {
    if (!squares.has(site)) squares.set(site, new Float32Array(columns));
    const means = squares.get(site)!;
    for (let row = 0, at = 0; row < rows; row++) {
      for (let column = 0; column < columns; column++) means[column] += values[at++] ** 2 / tokens;
    }
  }
  const { sublayers } = modelSpec(model.shape);
  using bar = progress("Gathering importance weights", sublayers.length);
  const streams = embed(model, windows);
  for (const sublayer of sublayers) {
    const loaded = new LoadedSublayer(model, sublayer);
    for (const residual of streams) {
      const { normed, hidden } = await loaded.advance(residual);
      add(sublayer.norm.site, normed);
      add(sublayer.output.input, hidden);
    }
    bar.advance();
  }
  return squares;
}
