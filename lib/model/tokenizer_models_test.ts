import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { tempHome } from "../base/testing.ts";
import recorded from "../runtimes/gguf/testdata/real_tokens.json" with { type: "json" };
import { plainGguf, variedCheckpoint } from "../runtimes/gguf/testing.ts";
import { loadGgufTokenizer } from "../runtimes/llama_cpp/tokenizer.ts";
import { openCheckpoint } from "./checkpoint.ts";
import { loadTokenizer } from "./tokenizer.ts";

for (const [model, cases] of Object.entries(recorded.models)) {
  Deno.test(`both tokenizers of ${model} give the ids of Transformers`, async () => {
    await using home = await tempHome();
    const { folder, shape } = await openCheckpoint(model);
    // The vocabulary is real. The weights do not matter, so they are tiny.
    const tiny = await variedCheckpoint(home.path, "llama", { vocab_size: shape.vocabSize });
    using fromGguf = await loadGgufTokenizer(await plainGguf({ ...tiny, folder }, home.path));
    const fromJson = await loadTokenizer(folder);
    for (const tokenizer of [fromJson, fromGguf]) {
      for (const [text, ids] of cases) {
        assert.deepEqual(tokenizer.encode(text, { parseSpecial: true }), ids, text);
        assert.equal(Buffer.concat(ids.map(tokenizer.tokenBytes)).toString(), text);
      }
    }
    for (const key of ["vocabSize", "bosId", "eosId", "addsBos", "chatTemplate"]) {
      assert.equal(fromGguf[key], fromJson[key], key);
    }
  });
}
