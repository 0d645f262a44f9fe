import assert from "node:assert/strict";
import { join } from "node:path";
import { tempHome } from "../base/testing.ts";
import { compile } from "../mod.ts";
import { loadGgufTokenizer } from "../runtimes/llama_cpp/tokenizer.ts";
import { tinyCheckpoint } from "./testing.ts";
import { loadTokenizer } from "./tokenizer.ts";

Deno.test("a checkpoint's sampling settings go into its variants on both runtimes", async () => {
  await using home = await tempHome();
  const model = await tinyCheckpoint(home.path, "llama");
  const config = {
    ...{ temperature: 0.7, top_k: 20, top_p: 0.8, min_p: null, repetition_penalty: -1 },
    ...{ suppress_tokens: [5], bad_words_ids: [[1, 2]], num_beams: 4, typical_p: 1 },
  };
  await Deno.writeTextFile(join(model, "generation_config.json"), JSON.stringify(config));
  using gguf = await loadGgufTokenizer((await compile(model, { runtime: "gguf" })).path);
  for (
    const { sampling } of [
      gguf,
      await loadTokenizer((await compile(model, { runtime: "onnx" })).path),
    ]
  ) {
    assert.deepEqual(sampling, {
      ...{ temperature: 0.7, topK: 20, topP: 0.8, suppressTokens: [5], badWords: [[1, 2]] },
      unsupported: { repetition_penalty: -1, num_beams: 4 },
    });
  }
});
