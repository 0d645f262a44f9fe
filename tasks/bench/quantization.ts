import { formatBytes, formatPercent } from "../../lib/base/units.ts";
import { usableThreads } from "../../lib/host/limits.ts";
import { benchCommand, publish, table, wholeNumber } from "../cli.ts";

export default benchCommand(
  "quantization",
  "compare with round-to-nearest, and with llama-quantize if LLAMA_CPP_BIN holds it",
  "bench quantization --wikitext wikitext2-test.txt",
)
  .requiredOption("--wikitext <file>", "WikiText-2's raw test split")
  .option("--threads <n>", "threads for scoring", wholeNumber(), usableThreads())
  .action(async (flags) => {
    const result = await (await import("../../lib/bench/compression.ts")).benchQuantization(flags);
    await publish(flags, result, ({ rows, peers }) =>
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
