import { note } from "../../lib/base/progress.ts";
import { formatBytes, formatPercent } from "../../lib/base/units.ts";
import { Evaluator, type Quality } from "../../lib/measure/quality.ts";
import type { QuantizationResult } from "../../lib/site/benchmarks.ts";
import { compile, Compiler } from "../../lib/variant/compile.ts";
import { layoutBytes } from "../../lib/variant/recipe.ts";
import type { Variant } from "../../lib/variant/variant.ts";
import { publish, table } from "../cli.ts";
import {
  compressionCommand,
  type CompressionOptions,
  GPT2,
  halves,
  made,
} from "./shared/compression.ts";
import { stockQuantized } from "./shared/stock_quantizer.ts";

const SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct";
const QUANTIZATION_TEXT_TOKENS = 2048;

export default compressionCommand(
  "quantization",
  "compare with round-to-nearest, and with llama-quantize if LLAMA_CPP_BIN holds it",
)
  .action(async (flags) => {
    await publish(flags, await benchQuantization(flags), ({ rows, peers }) =>
      table([
        ["model", "variant", "method", "size", "KL", "loss", "WikiText KL", "WikiText loss"],
        ...rows.map((row) => [
          row.model,
          `${row.runtime} ${row.precision}`,
          row.method,
          formatBytes(row.bytes),
          ...[row.built_in, row.wikitext].flatMap((
            { kl, quality_loss },
          ) => [kl!.toFixed(4), formatPercent(quality_loss!, 2)]),
        ]),
      ], 3) + (peers ? "" : "\nllama-quantize is missing: set LLAMA_CPP_BIN"));
  });

/** Lathe's quantizers beside round-to-nearest and llama-quantize. A second run resumes the first. */
async function benchQuantization(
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
  return { peers, rows };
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
