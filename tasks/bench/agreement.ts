import { basename } from "node:path";
import { progress } from "../../lib/base/progress.ts";
import { formatPercent } from "../../lib/base/units.ts";
import { thisHost } from "../../lib/host/identity.ts";
import { sum } from "../../lib/math/stats.ts";
import { rounded } from "../../lib/measure/footprint.ts";
import { scoredTokens, tokenizeText } from "../../lib/measure/quality_reading.ts";
import { scoreWindows } from "../../lib/measure/quality_scores.ts";
import { defaultText } from "../../lib/model/corpus.ts";
import { openGguf } from "../../lib/runtimes/gguf/file.ts";
import { loadGguf } from "../../lib/runtimes/llama_cpp/engine.ts";
import { loadNative } from "../../lib/runtimes/native/load.ts";
import type { AgreementResult } from "../../lib/site/benchmarks.ts";
import { resolveTarget } from "../../lib/variant/target.ts";
import { benchCommand, publish, table, wholeNumber, withKeptRows } from "../cli.ts";

const WINDOW_TOKENS = 512;

export default benchCommand(
  "agreement",
  "Score the same GGUF files on Lathe's engine and on llama.cpp",
  "bench agreement model-Q4_K_M.gguf model-Q8_0.gguf --out agreement.json",
)
  .argument("<files...>", "GGUF files")
  .option("--max-tokens <n>", "tokens of the built-in text", wholeNumber(), 4096)
  .action(async (targets: string[], flags) => {
    const tokens: number = flags.maxTokens;
    const result: AgreementResult = { rows: [] };
    for (const target of targets) {
      const { path } = await resolveTarget(target);
      const ours = await perplexity(loadNative, path, tokens);
      const theirs = await perplexity(loadGguf, path, tokens);
      const matrices = openGguf(path).tensors.filter(({ dims }) => dims.length > 1);
      result.rows.push({
        name: basename(path),
        types: [...new Set(matrices.map(({ type }) => type.name))].sort(),
        tokens,
        lathe: rounded(ours, 6),
        llama_cpp: rounded(theirs, 6),
        difference: rounded(ours / theirs - 1, 3),
      });
    }
    result.rows = await withKeptRows(flags, "rows", "name", result.rows);
    await publish(flags, result, ({ rows }) =>
      table([
        ["file", "types", "Lathe", "llama.cpp", "difference"],
        ...rows.map((row) => [
          row.name,
          row.types.join(" "),
          row.lathe.toFixed(3),
          row.llama_cpp.toFixed(3),
          formatPercent(row.difference, 2),
        ]),
      ], 2));
  });

async function perplexity(load: typeof loadGguf, path: string, maxTokens: number): Promise<number> {
  await using model = await load(path, {
    threads: thisHost().threads,
    context_tokens: WINDOW_TOKENS,
  });
  const { windows } = tokenizeText(model, defaultText("evaluation"), { maxTokens });
  using bar = progress(`Scoring ${basename(path)}`, scoredTokens(windows));
  const { losses } = await scoreWindows(model.engine, windows, { onTokens: bar.advance });
  return Math.exp(sum(losses) / losses.length);
}
