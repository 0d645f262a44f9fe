import { formatBytes, formatPercent } from "../../lib/base/units.ts";
import { DEFAULT_CALIBRATION_TOKENS } from "../../lib/compress/method.ts";
import { usableThreads } from "../../lib/host/limits.ts";
import { Evaluator } from "../../lib/measure/quality.ts";
import { race } from "../../lib/measure/race.ts";
import { DEFAULT_WORKLOAD } from "../../lib/measure/workload.ts";
import { parameterCount } from "../../lib/model/transformer.ts";
import type { PruningResult } from "../../lib/site/benchmarks.ts";
import { compile, type CompileOptions } from "../../lib/variant/compile.ts";
import { publish, table } from "../cli.ts";
import {
  compressionCommand,
  type CompressionOptions,
  GPT2,
  halves,
  made,
} from "./shared/compression.ts";

const DISTILGPT2 = "distilbert/distilgpt2";
const PRUNING_TEXT_TOKENS = 32768;

export default compressionCommand(
  "pruning",
  "prune GPT-2 and DistilGPT-2, and score them on WikiText-2",
)
  .action(async (flags) => {
    await publish(flags, await benchPruning(flags), ({ rows }) =>
      table([
        ["model", "variant", "removed", "size", "ms/token", "perplexity", "ratio"],
        ...rows.map((row) => [
          row.model,
          `${row.precision} ${row.method}`,
          formatPercent(row.removed_share),
          formatBytes(row.bytes),
          ...[row.decode_ms_per_token, row.perplexity, row.perplexity_ratio].map((value) =>
            value.toFixed(3)
          ),
        ]),
      ], 2));
  });

/** GPT-2 pruned with and without repair, and DistilGPT-2 pruned and quantized. It resumes too. */
async function benchPruning(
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
  return { calibration_tokens: DEFAULT_CALIBRATION_TOKENS, rows };
}
