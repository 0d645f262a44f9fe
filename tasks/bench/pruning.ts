import { formatBytes, formatPercent } from "../../lib/base/units.ts";
import { usableThreads } from "../../lib/host/limits.ts";
import { benchCommand, publish, table, wholeNumber } from "../cli.ts";

export default benchCommand(
  "pruning",
  "prune GPT-2 and DistilGPT-2, and score them on WikiText-2",
  "bench pruning --wikitext wikitext2-test.txt",
)
  .requiredOption("--wikitext <file>", "WikiText-2's raw test split")
  .option("--threads <n>", "threads for scoring", wholeNumber(), usableThreads())
  .action(async (flags) => {
    const result = await (await import("../../lib/bench/compression.ts")).benchPruning(flags);
    await publish(flags, result, ({ rows }) =>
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
