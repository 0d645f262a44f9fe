// A short check of a variant that was just built, so that none is ruined in silence.
import { formatPercent } from "../base/units.ts";
import { embed, LoadedSublayer, readMatrix, readNorm } from "../compress/calibrate/forward.ts";
import { cachedStore } from "../compress/calibrate/store.ts";
import { usableThreads } from "../host/limits.ts";
import { multiplyRounded } from "../math/gemm.ts";
import { type Matrix, rowRange, select } from "../math/matrix.ts";
import { mean } from "../math/stats.ts";
import { openCheckpoint } from "../model/checkpoint.ts";
import { defaultText } from "../model/corpus.ts";
import { modelSpec } from "../model/transformer.ts";
import { isGgufTarget, locateGguf } from "../runtimes/gguf/source.ts";
import { openGraph } from "../runtimes/llama_cpp/graph.ts";
import { openTriedGguf } from "../runtimes/llama_cpp/trial.ts";
import { loadVariant } from "../variant/target.ts";
import type { Variant } from "../variant/variant.ts";
import { scoreWindows } from "./quality_scores.ts";

const TOKENS = 256;
/** Well above what 4 bits usually cost, and above the noise of so short a text. */
const MOST_PERPLEXITY_RISE = 0.3;

/**
 * Compares the variant, on its engine, with what `model` names. A checkpoint runs a layer at a time
 * and a GGUF file is mapped, so neither needs room in memory.
 */
export async function buildWarnings(model: string, variant: Variant): Promise<string[]> {
  if (variant.method === "exact") return [];
  const store = await cachedStore(`${variant.id}-check`, 0, async (store) => {
    const settings = { threads: usableThreads(), sequences: 1, context_tokens: TOKENS };
    await using loaded = await loadVariant(variant, settings);
    const { tokenizer } = loaded;
    const text = defaultText("evaluation").slice(0, 16 * TOKENS);
    const tokens = [...tokenizer.addsBos ? [tokenizer.bosId!] : [], ...tokenizer.encode(text)];
    const window = tokens.slice(0, Math.min(TOKENS, loaded.engine.contextTokens));
    const { losses } = await scoreWindows(loaded.engine, [window], { onTokens() {} });
    const logits = await (isGgufTarget(model) ? ggufLogits : checkpointLogits)(model, window);
    store.save(
      "rise",
      Float32Array.of(Math.expm1(mean(losses) - meanLoss(logits, window))),
    );
  });
  const [rise] = store.load("rise");
  if (rise <= MOST_PERPLEXITY_RISE) return [];
  const harm = Number.isFinite(rise)
    ? `perplexity is ${formatPercent(rise)} higher than the model's own on a short text`
    : "its predictions are not finite numbers";
  const remedies = [
    ...variant.method === "calibrated" ? [] : ["--method calibrated"],
    ...variant.prune ? ["less pruning"] : [],
    "more bits",
  ];
  return [`This variant has lost much: ${harm}. Try ${remedies.join(" or ")}`];
}

async function ggufLogits(target: string, tokens: number[]): Promise<Matrix> {
  using graph = await openGraph(await openTriedGguf(await locateGguf(target)));
  return select(await graph.run(tokens));
}

async function checkpointLogits(name: string, tokens: number[]): Promise<Matrix> {
  const model = await openCheckpoint(name);
  const { sublayers, outputNorm, head } = modelSpec(model.shape);
  const [residual] = embed(model, [tokens]);
  for (const sublayer of sublayers) await new LoadedSublayer(model, sublayer).advance(residual);
  const normed = (await readNorm(model, outputNorm)(residual)).output;
  return await multiplyRounded(normed, readMatrix(model, head), { transposeB: true });
}

function meanLoss(logits: Matrix, tokens: number[]): number {
  return mean(
    tokens.slice(1).map((next, at) => {
      const { values } = rowRange(logits, at, at + 1);
      let total = 0;
      for (const logit of values) total += Math.exp(logit - values[next]);
      return Math.log(total);
    }),
  );
}
