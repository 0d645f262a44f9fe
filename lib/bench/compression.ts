import { writeTextAtomically } from "../base/atomic.ts";
import { digest, readText } from "../base/files.ts";
import { homePath, userPath } from "../base/paths.ts";
import { note } from "../base/progress.ts";
import { compile, type CompileOptions, Compiler } from "../variant/compile.ts";
import { DEFAULT_CALIBRATION_TOKENS } from "../compress/method.ts";
import { layoutBytes } from "../variant/recipe.ts";
import type { Variant } from "../variant/variant.ts";
import { type Host, thisHost } from "../host/identity.ts";
import { usableThreads } from "../host/limits.ts";
import { Evaluator, type Quality } from "../measure/quality.ts";
import { race } from "../measure/race.ts";
import { DEFAULT_WORKLOAD } from "../measure/workload.ts";
import { parameterCount } from "../model/transformer.ts";
import { stockQuantized } from "./stock_quantizer.ts";

const GPT2 = "openai-community/gpt2";
const DISTILGPT2 = "distilbert/distilgpt2";
const SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct";

const QUANTIZATION_TEXT_TOKENS = 2048;
const PRUNING_TEXT_TOKENS = 32768;

export interface CompressionOptions {
  /** The path of WikiText-2's raw test split. Its first half is scored, and its second calibrates. */
  wikitext: string;
  /** For scoring, which is not timed. */
  threads: number;
}

interface Made {
  model: string;
  runtime: string;
  precision: string;
  /** One of Lathe's methods, or `llama-quantize`. */
  method: string;
  bytes: number;
}

export interface QuantizationResult {
  format: 1;
  hardware: Host;
  /** False if llama.cpp's tools were missing. */
  peers: boolean;
  /** All are calibrated on the built-in text, so WikiText is out of their domain. */
  rows: (Made & { built_in: Quality; wikitext: Quality })[];
}

export interface PruningResult {
  format: 1;
  hardware: Host;
  calibration_tokens: number;
  /** The first row is f32 GPT-2, which the ratios are to. */
  rows: (Made & {
    prune: number;
    /** Of the attention and MLP weights. */
    removed_share: number;
    perplexity: number;
    tokens: number;
    perplexity_ratio: number;
    perplexity_ratio_interval: number[];
    decode_ms_per_token: number;
  })[];
}

/** Lathe's quantizers beside round-to-nearest and llama-quantize. A second run resumes the first. */
export async function benchQuantization(
  { wikitext, threads }: CompressionOptions,
): Promise<QuantizationResult> {
  const [text] = await halves(wikitext);
  const rows = [];
  let peers = true;
  for (const model of [GPT2, SMOLLM2]) {
    const [q4, q4k] = [
      await stockQuantized(model, "Q4_0", threads),
      await stockQuantized(model, "Q4_K_M", threads),
    ];
    peers &&= !!q4;
    const stock = (variant?: Variant) =>
      variant ? [{ ...variant, model, method: "llama-quantize" }] : [];
    const variants = [
      ...stock(q4),
      await compile(model, { runtime: "gguf", precision: "q4", method: "nearest" }),
      await compile(model, { runtime: "gguf", precision: "q4" }),
      ...stock(q4k),
      ...q4k ? [await largestWithin(model, q4k)] : [],
      await compile(model, { runtime: "gguf", precision: "q8" }),
      await compile(model, { precision: "q4" }),
      await compile(model, { precision: "q8" }),
    ];
    const qualities: Quality[][] = [];
    for (const each of [undefined, text]) {
      const evaluator = await Evaluator.open({
        text: each,
        maxTokens: QUANTIZATION_TEXT_TOKENS,
        baseline: await compile(model),
        threads,
      });
      qualities.push([]);
      for (const variant of variants) {
        note(`Scoring ${model}, ${variant.runtime} ${variant.precision} (${variant.method})`);
        qualities.at(-1)!.push(await evaluator.remembered(variant));
      }
    }
    rows.push(
      ...variants.map((variant, i) => ({
        ...made(variant),
        built_in: qualities[0][i],
        wikitext: qualities[1][i],
      })),
    );
  }
  return { format: 1, hardware: thisHost(), peers, rows };
}

/** GPT-2 pruned with and without repair, and DistilGPT-2 pruned and quantized. It resumes too. */
export async function benchPruning(
  { wikitext, threads }: CompressionOptions,
): Promise<PruningResult> {
  const [text, calibration] = await halves(wikitext);
  const calibrated = { calibration };
  const wanted: [string, CompileOptions][] = [
    [GPT2, {}],
    ...[0.1, 0.2, 0.3].map((prune): [string, CompileOptions] => [GPT2, { prune, ...calibrated }]),
    [GPT2, { prune: 0.2, method: "quick" }],
    [DISTILGPT2, { prune: 0.4, precision: "q4", ...calibrated }],
  ];
  const evaluator = await Evaluator.open({
    text,
    maxTokens: PRUNING_TEXT_TOKENS,
    baseline: await compile(GPT2),
    threads,
    divergence: false,
  });
  const scored = [];
  for (const [model, options] of wanted) {
    const variant = await compile(model, options);
    const weights = [variant, await compile(model)].map(({ layout }) =>
      parameterCount(layout!.shape, "matrix")
    );
    scored.push({
      variant,
      removed_share: 1 - weights[0] / weights[1],
      ...await evaluator.remembered(variant),
    });
  }
  const { results } = await race(
    scored.map(({ variant }) => ({ variant, settings: { threads: usableThreads() } })),
    DEFAULT_WORKLOAD,
    { timeLimitS: 20 },
  );
  const rows = scored.map((
    { variant, removed_share, perplexity, tokens, quality_loss, quality_loss_interval },
    i,
  ) => ({
    ...made(variant),
    prune: variant.prune,
    removed_share,
    perplexity,
    tokens,
    perplexity_ratio: 1 + quality_loss!,
    perplexity_ratio_interval: quality_loss_interval!.map((loss) => 1 + loss),
    decode_ms_per_token: results[i].measured.decode_ms_per_token,
  }));
  return { format: 1, hardware: thisHost(), calibration_tokens: DEFAULT_CALIBRATION_TOKENS, rows };
}

/** Lathe's most precise GGUF whose weights take no more room than a peer's. */
async function largestWithin(model: string, peer: Variant): Promise<Variant> {
  const compiler = await Compiler.open(model);
  const mixes = Array.from({ length: 19 }, (_, step) => `mix${95 - 5 * step}`);
  for (const precision of ["q5", ...mixes]) {
    const recipe = { runtime: "gguf" as const, precision, prune: 0 };
    const layout = await (await compiler.compressor()).layout(recipe);
    if (layoutBytes(layout) <= layoutBytes(peer.layout!)) return await compiler.compile(recipe);
  }
  throw new Error(`No mix of ${model} is as small as its ${peer.precision}`);
}

function made({ model, runtime, precision, method, bytes }: Variant): Made {
  return { model, runtime, precision, method, bytes };
}

async function halves(path: string): Promise<string[]> {
  const text = await readText(userPath(path));
  const parts = [text.slice(0, text.length >> 1), text.slice(text.length >> 1)];
  return await Promise.all(parts.map(async (part) => {
    const saved = homePath("bench", `${digest(part)}.txt`);
    await writeTextAtomically(saved, part);
    return saved;
  }));
}
