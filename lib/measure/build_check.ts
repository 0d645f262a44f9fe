// A short check of a variant that was just built, so that none is ruined in silence.
import {
  capLogits,
  embed,
  LoadedSublayer,
  readMatrix,
  readNorm,
} from "../compress/calibrate/forward.ts";
import { cachedJson } from "../compress/calibrate/store.ts";
import { usableThreads } from "../host/limits.ts";
import { multiplyRounded, whyNoKernels } from "../math/gemm.ts";
import { indices, type Matrix, rowRange } from "../math/matrix.ts";
import { logSumExp } from "../math/softmax.ts";
import { mean } from "../math/stats.ts";
import { openCheckpoint } from "../model/checkpoint.ts";
import { defaultText } from "../model/corpus.ts";
import { modelSpec } from "../model/transformer.ts";
import { openGraph } from "../runtimes/llama_cpp/graph.ts";
import { openTriedGguf } from "../runtimes/llama_cpp/trial.ts";
import { readyVariant } from "../variant/given.ts";
import { loadVariant, resolveTarget } from "../variant/target.ts";
import type { Variant } from "../variant/variant.ts";
import { scoreWindows } from "./quality_scores.ts";

const WINDOW_TOKENS = 256;
/** The first count that puts the loss this many standard errors from the limit is the last. */
const [WINDOW_COUNTS, STANDARD_ERRORS] = [[1, 4, 16], 3];

/**
 * The rise in perplexity from what `model` names to the variant on its engine, on as much of the
 * built-in text as it takes to tell it from `limit`. NaN if the variant computes no numbers.
 */
export async function checkedLoss(model: string, variant: Variant, limit: number): Promise<number> {
  if (variant.method === "exact") return 0;
  let rise = NaN;
  for (const count of WINDOW_COUNTS) {
    const key = `${variant.id}-check-${count}`;
    // JSON keeps what is not finite as null.
    const rises = (await cachedJson(key, () => risesOf(model, variant, count)))
      .map((each) => each ?? NaN);
    rise = mean(rises);
    const error = Math.sqrt(mean(rises.map((each) => (each - rise) ** 2)) / rises.length);
    const margin = (Math.log1p(limit) - rise) / error;
    // One passage may be far harder than most, so it alone refuses nothing.
    if (!(margin < STANDARD_ERRORS) || (count > 1 && margin < -STANDARD_ERRORS)) break;
  }
  return Math.expm1(rise);
}

/** For each token, in nats. */
async function risesOf(model: string, variant: Variant, count: number): Promise<number[]> {
  const { windows, losses } = await scored(variant, count);
  const own = await sourceLosses(model, windows);
  return losses.map((loss, at) => loss - own[at]);
}

async function scored(variant: Variant, count: number) {
  const settings = { threads: usableThreads(), sequences: 1, context_tokens: WINDOW_TOKENS };
  await using loaded = await loadVariant(variant, settings);
  const [{ tokenizer, engine }, length] = [loaded, 16 * WINDOW_TOKENS];
  const text = defaultText("evaluation");
  const windows = indices(0, count).map((index) =>
    [
      ...tokenizer.addsBos ? [tokenizer.bosId!] : [],
      ...tokenizer.encode(text.slice(index * length, (index + 1) * length)),
    ].slice(0, engine.contextTokens)
  );
  return { windows, ...await scoreWindows(engine, windows, { onTokens() {} }) };
}

/** A GGUF file is mapped and a checkpoint runs a layer at a time, so neither needs room in memory. */
async function sourceLosses(name: string, windows: number[][]): Promise<number[]> {
  const losses: number[] = [];
  const file = await readyVariant(name) ?? (await whyNoKernels() && await resolveTarget(name));
  if (file && file.runtime !== "gguf") {
    return (await scored(file, windows.length)).losses;
  }
  if (file) {
    using graph = await openGraph(await openTriedGguf(file.path));
    for (const tokens of windows) losses.push(...lossesOf(await graph.run(tokens), tokens));
    return losses;
  }
  const model = await openCheckpoint(name);
  const { sublayers, outputNorm, head } = modelSpec(model.shape);
  const streams = embed(model, windows);
  for (const sublayer of sublayers) {
    const loaded = new LoadedSublayer(model, sublayer);
    for (const residual of streams) await loaded.advance(residual);
  }
  const [norm, table] = [readNorm(model, outputNorm), readMatrix(model, head)];
  for (const [index, residual] of streams.entries()) {
    const logits = await multiplyRounded((await norm(residual)).output, table, {
      transposeB: true,
    });
    losses.push(...lossesOf(capLogits(model.shape, logits), windows[index]));
  }
  return losses;
}

function lossesOf(logits: Matrix, tokens: number[]): number[] {
  return tokens.slice(1).map((next, at) => {
    const { values } = rowRange(logits, at, at + 1);
    return logSumExp(values).logTotal - values[next];
  });
}
