import { readJson } from "../../lib/base/files.ts";
import { shippedPath } from "../../lib/base/paths.ts";
import { formatPercent } from "../../lib/base/units.ts";
import { usableThreads } from "../../lib/host/limits.ts";
import { continueTokens } from "../../lib/measure/generation.ts";
import { evaluate, Evaluator } from "../../lib/measure/quality.ts";
import { RUNTIME_NAMES } from "../../lib/runtimes/registry.ts";
import type { ParityResult, ParityRow } from "../../lib/site/benchmarks.ts";
import { compile } from "../../lib/variant/compile.ts";
import { loadVariant } from "../../lib/variant/target.ts";
import { benchCommand, publish, recordTable, wholeNumber } from "../cli.ts";

const GPT2 = "openai-community/gpt2";
/** What users of the Transformers perplexity guide report for GPT-2 on WikiText-2's test split. */
const PUBLISHED_WIKITEXT_PERPLEXITY = 29.94;

interface Reference {
  transformers: string;
  window_tokens: number;
  text_tokens: number;
  prompt: string;
  models: { model: string; perplexity: number; greedy_tokens: number[] }[];
}

export default benchCommand(
  "parity",
  "compare the f32 forms with Transformers",
  "bench parity --wikitext wikitext2-test.txt",
)
  .option("--wikitext <file>", "also score GPT-2 on all of WikiText-2's raw test split")
  .option("--threads <n>", "threads", wholeNumber(), usableThreads())
  .action(async (flags) => {
    await publish(
      flags,
      await benchParity(flags),
      ({ rows, wikitext }) =>
        recordTable(
          rows.map((row) => ({
            model: row.model,
            runtime: row.runtime,
            perplexity: row.perplexity.toFixed(4),
            Transformers: row.transformers_perplexity.toFixed(4),
            difference: formatPercent(row.difference, 4),
            "greedy tokens": row.greedy_tokens_equal ? "equal" : "DIFFER",
          })),
          2,
        ) + (wikitext
          ? `\nWikiText-2: ${
            wikitext.perplexity.toFixed(2)
          }, published ${wikitext.published_perplexity}`
          : ""),
    );
  });

/** Compares the f32 forms with what Transformers was recorded to compute on the same tokens. */
export async function benchParity(
  { wikitext, threads }: { wikitext?: string; threads: number },
): Promise<ParityResult> {
  const reference = await readJson(
    shippedPath("data", "reference", "transformers.json"),
  ) as Reference;
  const { transformers, text_tokens, window_tokens: window } = reference;
  const rows: ParityRow[] = [];
  for (const { model, perplexity: expected, greedy_tokens } of reference.models) {
    for (const runtime of RUNTIME_NAMES) {
      const variant = await compile(model, { runtime });
      const { perplexity } = await evaluate(variant, { window, maxTokens: text_tokens, threads });
      await using loaded = await loadVariant(variant, { threads });
      const prompt = loaded.tokenizer.encode(reference.prompt);
      const { tokens } = await continueTokens(
        loaded,
        prompt,
        { temperature: 0 },
        greedy_tokens.length,
      );
      rows.push({
        model,
        runtime,
        perplexity,
        transformers_perplexity: expected,
        difference: perplexity / expected - 1,
        greedy_tokens: greedy_tokens.length,
        greedy_tokens_equal: `${tokens}` === `${greedy_tokens}`,
      });
    }
  }
  const result = { transformers, text_tokens, rows };
  if (wikitext === undefined) return { ...result, wikitext: null };
  const evaluator = await Evaluator.open({ text: wikitext, window, threads });
  const { tokens, perplexity } = await evaluator.remembered(await compile(GPT2));
  return {
    ...result,
    wikitext: {
      model: GPT2,
      tokens,
      perplexity,
      published_perplexity: PUBLISHED_WIKITEXT_PERPLEXITY,
    },
  };
}
