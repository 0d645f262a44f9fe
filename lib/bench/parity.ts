import { readJson } from "../base/files.ts";
import { shippedPath } from "../base/paths.ts";
import type { RuntimeName } from "../runtimes/registry.ts";
import { compile } from "../variant/compile.ts";
import { loadVariant } from "../variant/target.ts";
import { type Host, thisHost } from "../host/identity.ts";
import { continueTokens } from "../measure/generation.ts";
import { evaluate, Evaluator } from "../measure/quality.ts";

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

export interface ParityRow {
  model: string;
  runtime: RuntimeName;
  perplexity: number;
  transformers_perplexity: number;
  /** As a share of Transformers' figure. */
  difference: number;
  greedy_tokens: number;
  greedy_tokens_equal: boolean;
}

export interface ParityResult {
  format: 1;
  hardware: Host;
  transformers: string;
  text_tokens: number;
  rows: ParityRow[];
  wikitext:
    | { model: string; tokens: number; perplexity: number; published_perplexity: number }
    | null;
}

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
    for (const runtime of ["onnx", "gguf"] as const) {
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
  const result = { format: 1 as const, hardware: thisHost(), transformers, text_tokens, rows };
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
