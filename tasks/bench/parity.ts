import { formatPercent } from "../../lib/base/units.ts";
import { usableThreads } from "../../lib/host/limits.ts";
import { benchCommand, publish, table, wholeNumber } from "../cli.ts";

export default benchCommand(
  "parity",
  "compare the f32 forms with Transformers",
  "bench parity --wikitext wikitext2-test.txt",
)
  .option("--wikitext <file>", "also score GPT-2 on all of WikiText-2's raw test split")
  .option("--threads <n>", "threads", wholeNumber(), usableThreads())
  .action(async (flags) => {
    const result = await (await import("../../lib/bench/parity.ts")).benchParity(flags);
    await publish(flags, result, ({ rows, wikitext }) =>
      table([
        ["model", "runtime", "perplexity", "Transformers", "difference", "greedy tokens"],
        ...rows.map((row) => [
          row.model,
          row.runtime,
          row.perplexity.toFixed(4),
          row.transformers_perplexity.toFixed(4),
          formatPercent(row.difference, 4),
          row.greedy_tokens_equal ? "equal" : "DIFFER",
        ]),
      ], 2) + (wikitext
        ? `\nWikiText-2: ${
          wikitext.perplexity.toFixed(2)
        }, published ${wikitext.published_perplexity}`
        : ""));
  });
