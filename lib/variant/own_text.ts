import { digest } from "../base/files.ts";
import { progress } from "../base/progress.ts";
import { seededRandom } from "../base/random.ts";
import { argmax } from "../runtimes/engine.ts";
import { usableThreads } from "../host/limits.ts";
import type { Checkpoint } from "../model/checkpoint.ts";
import { loadOnnx } from "../runtimes/onnx/engine.ts";
import { ONNX_FORMAT } from "../runtimes/onnx/format.ts";
import { writeOnnx } from "../runtimes/onnx/write.ts";
import { ALGORITHM_VERSION } from "../compress/method.ts";
import { quantizedWeights } from "../compress/quantize/weights.ts";
import { layoutBytes, layoutOf } from "./recipe.ts";
import { cachedStore } from "../compress/calibrate/store.ts";

const PASSAGE_TOKENS = 128;
const PASSAGES_AT_ONCE = 32;
/** Logits this far below the best have no chance, which spares most exponentials. */
const LEAST_LOG_WEIGHT = -14;

/**
 * Replaces every other window with text that the model writes, from random first tokens. Any one
 * corpus is narrow, and a model's own text ranges over all that it was trained on
 * (self-calibration, Williams et al. 2025).
 */
export async function withOwnText(model: Checkpoint, windows: number[][]): Promise<number[][]> {
  const count = windows.filter((_, index) => index % 2).flat().length;
  if (!count || ONNX_FORMAT.whyNot(model.shape)) return windows;
  const layout = layoutOf(model.shape, { runtime: "onnx", precision: "q8", prune: 0 });
  const key = `${digest(ALGORITHM_VERSION, model.fingerprint, count)}-text`;
  const store = await cachedStore(key, layoutBytes(layout), async (store) => {
    const folder = await Deno.makeTempDir({ dir: store.folder });
    await writeOnnx(folder, quantizedWeights(model, layout.types, true));
    store.save("tokens", Float32Array.from(await sample(folder, model, count)));
    await Deno.remove(folder, { recursive: true });
  });
  const own = [...store.load("tokens")];
  return windows.map((window, index) => index % 2 ? own.splice(0, window.length) : window);
}

async function sample(folder: string, { shape }: Checkpoint, count: number): Promise<number[]> {
  const settings = { threads: usableThreads(), sequences: PASSAGES_AT_ONCE };
  await using engine = await loadOnnx(folder, shape, settings);
  using bar = progress("Writing calibration text", count);
  const length = Math.min(PASSAGE_TOKENS, engine.contextTokens);
  const random = seededRandom(1);
  const tokens: number[] = [];
  while (tokens.length < count) {
    const passages = Array.from(
      { length: Math.min(PASSAGES_AT_ONCE, Math.ceil((count - tokens.length) / length)) },
      // The first part of a vocabulary holds its common words.
      () => [Math.floor(random() * shape.vocabSize * 0.4)],
    );
    passages.forEach((_, sequence) => engine.truncate(sequence, 0));
    while (passages[0].length < length) {
      const rows = await engine.step(
        passages.map((own, sequence) => ({ sequence, tokens: own.slice(-1), logits: "last" })),
      );
      rows.forEach((logits, index) => passages[index].push(draw(logits, random())));
      bar.advance(passages.length);
    }
    tokens.push(...passages.flat());
  }
  return tokens;
}

function draw(logits: Float32Array, chance: number): number {
  const best = logits[argmax(logits)];
  let total = 0;
  for (let token = 0; token < logits.length; token++) {
    const log = logits[token] - best;
    logits[token] = total += log > LEAST_LOG_WEIGHT ? Math.exp(log) : 0;
  }
  return Math.max(0, logits.findIndex((sum) => sum > chance * total));
}
