import assert from "node:assert/strict";
import { readJson } from "../base/files.ts";
import { shippedPath } from "../base/paths.ts";
import { tempHome } from "../base/testing.ts";
import { usableThreads } from "../host/limits.ts";
import { compile } from "../variant/compile.ts";
import { loadVariant } from "../variant/target.ts";
import { continueTokens } from "./generation.ts";
import { evaluate } from "./quality.ts";

const reference = await readJson(shippedPath("data", "reference", "transformers.json"));
const threads = usableThreads();

for (const { model, perplexity: expected, greedy_tokens } of reference.models) {
  for (const runtime of ["onnx", "gguf"]) {
    Deno.test(`${model} in f32 ${runtime} gives Transformers' perplexity and greedy tokens`, async () => {
      await using _home = await tempHome();
      const variant = await compile(model, { runtime, precision: "f32" });
      const { window_tokens: window, text_tokens: maxTokens } = reference;
      const { perplexity } = await evaluate(variant, { window, maxTokens, threads });
      assert.ok(Math.abs(perplexity / expected - 1) < 0.001, `${perplexity} for ${expected}`);
      await using loaded = await loadVariant(variant, { threads });
      const prompt = loaded.tokenizer.encode(reference.prompt);
      const greedy = await continueTokens(loaded, prompt, { temperature: 0 }, greedy_tokens.length);
      assert.deepEqual([...greedy.tokens], greedy_tokens);
    });
  }
}
