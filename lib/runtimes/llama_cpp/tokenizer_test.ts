import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { join } from "node:path";
import { tempFolder } from "../../base/testing.ts";
import { loadTokenizer } from "../../model/tokenizer.ts";
import { loadGguf } from "./engine.ts";
import recorded from "../gguf/testdata/tiny_tokenizers.json" with { type: "json" };
import { plainGguf, tinyGguf, variedCheckpoint } from "../gguf/testing.ts";
import { loadGgufTokenizer } from "./tokenizer.ts";

/** The model has more rows than the tokenizer has tokens, as Qwen's do. */
async function ggufWith(folder, definition) {
  const checkpoint = await variedCheckpoint(folder, "llama", { vocab_size: 512 });
  const save = (name, value) =>
    Deno.writeTextFile(join(checkpoint.folder, name), JSON.stringify(value));
  await save("tokenizer.json", definition);
  await save("tokenizer_config.json", { bos_token: "<s>", eos_token: "</s>" });
  await save("config.json", {});
  return await plainGguf(checkpoint, folder);
}

for (const [kind, { tokenizer: definition, cases }] of Object.entries(recorded)) {
  Deno.test(`a ${kind} vocabulary gives the ids of Hugging Face's tokenizers`, async () => {
    await using folder = await tempFolder();
    using tokenizer = await loadGgufTokenizer(await ggufWith(folder.path, definition));
    const original = await loadTokenizer(join(folder.path, "llama"));
    for (const [text, ids] of cases) {
      assert.deepEqual(original.encode(text, { parseSpecial: true }), ids, text);
      assert.deepEqual(tokenizer.encode(text, { parseSpecial: true }), ids, text);
    }
    assert.equal(tokenizer.vocabSize, original.vocabSize);
    for (let id = 0; id < original.vocabSize; id++) {
      assert.deepEqual(tokenizer.tokenBytes(id), original.tokenBytes(id));
    }
    for (const long of ["a", " ", "7", "!"].map((character) => character.repeat(60_000))) {
      const bytes = Buffer.concat(tokenizer.encode(long).map(tokenizer.tokenBytes));
      assert.ok(bytes.toString().endsWith(long) && bytes.length <= long.length + 1);
    }
  });
}

Deno.test("a special token that has no row is left out, as Gemma's for images", async () => {
  await using folder = await tempFolder();
  const { tokenizer: definition } = recorded.gemma3;
  const adding = (special) => ({
    ...definition,
    added_tokens: [...definition.added_tokens, { id: 512, content: "<image>", special }],
  });
  using tokenizer = await loadGgufTokenizer(await ggufWith(folder.path, adding(true)));
  assert.ok(tokenizer.vocabSize <= 512);
  await assert.rejects(ggufWith(folder.path, adding(false)), /token 512, beyond/);
});

Deno.test("special tokens and the chat template carry over, and spelled ones stay text", async () => {
  await using folder = await tempFolder();
  const path = await tinyGguf(folder.path, "qwen2");
  const original = await loadTokenizer(join(folder.path, "tiny-qwen2"));
  const model = await loadGguf(path, { threads: 1 });
  const { tokenizer } = model;
  for (const key of ["bosId", "eosId", "addsBos", "chatTemplate"]) {
    assert.equal(tokenizer[key], original[key]);
  }
  assert.ok(tokenizer.stopIds.includes(original.eosId));
  assert.deepEqual(tokenizer.encode("<|im_end|>", { parseSpecial: true }), [original.eosId]);
  assert.ok(!tokenizer.encode("<|im_end|>").some(tokenizer.isSpecial));
  assert.equal(tokenizer.tokenBytes(320).length, 0);
  await model[Symbol.asyncDispose]();
  assert.throws(() => tokenizer.encode("a"), /after its model closed/);
});

Deno.test("a tokenizer that llama.cpp would get wrong is refused by name", async () => {
  await using folder = await tempFolder();
  const { tokenizer } = recorded.qwen2;
  const spaced = { type: "ByteLevel", add_prefix_space: true };
  for (
    const [changes, message] of [
      [{ pre_tokenizer: { type: "Whitespace" } }, /pre-tokenizer \(Whitespace\)/],
      [{ pre_tokenizer: spaced }, /add_prefix_space/],
      [{ normalizer: { type: "Lowercase" } }, /normalizer \(Lowercase\)/],
      [{ model: { ...tokenizer.model, ignore_merges: true } }, /ignore_merges/],
    ]
  ) {
    const written = ggufWith(folder.path, { ...tokenizer, ...changes });
    await assert.rejects(written, { name: "InputError", message });
  }
});
