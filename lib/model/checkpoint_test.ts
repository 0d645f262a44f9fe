import assert from "node:assert/strict";
import { join } from "node:path";
import * as fc from "fast-check";
import { InputError } from "../base/errors.ts";
import { tempFolder } from "../base/testing.ts";
import { assertClose } from "../runtimes/suite.ts";
import { openCheckpoint } from "./checkpoint.ts";
import { shapeFromConfig } from "./config.ts";
import { listTensors, readTensor, writeSafetensors } from "./safetensors.ts";
import { writeSyntheticCheckpoint } from "./synthetic.ts";
import { TINY_CONFIGS, tinyCheckpoint, tinyReference } from "./testing.ts";
import { loadTokenizer } from "./tokenizer.ts";
import { tensorSpecs } from "./transformer.ts";

const refusal = (pattern) => (error) => error instanceof InputError && pattern.test(error.message);

Deno.test("half-precision and sharded checkpoints read like the plain one", async () => {
  await using folder = await tempFolder();
  const plain = await openCheckpoint(await tinyCheckpoint(folder.path));
  for (const dtype of ["F16", "BF16"]) {
    await writeSyntheticCheckpoint(join(folder.path, dtype), TINY_CONFIGS.gpt2, {
      dtype,
      shards: 3,
    });
    const other = await openCheckpoint(join(folder.path, dtype));
    assert.notEqual(other.fingerprint, plain.fingerprint);
    for (const { name } of tensorSpecs(plain.shape)) {
      assertClose(other.read(name), plain.read(name), dtype === "F16" ? 1e-3 : 1e-2);
    }
  }
});

Deno.test("a checkpoint's fingerprint follows its contents, not its place", async () => {
  await using folder = await tempFolder();
  const [a, b] = await Promise.all(
    ["a", "b"].map(async (name) => openCheckpoint(await tinyCheckpoint(join(folder.path, name)))),
  );
  assert.equal(a.fingerprint, b.fingerprint);
});

Deno.test("a checkpoint that disagrees with itself is refused, and the fault is named", async () => {
  await using folder = await tempFolder();
  const path = await tinyCheckpoint(folder.path);
  const configure = (change) =>
    Deno.writeTextFile(
      join(path, "config.json"),
      JSON.stringify({ ...TINY_CONFIGS.gpt2, ...change }),
    );
  for (
    const [change, pattern] of [
      [{ n_layer: 4 }, /lacks h\.3\.ln_1/],
      [{ n_layer: 2 }, /beyond its config's 2 layers/],
      [{ vocab_size: 321 }, /as \[320,128\], but its config calls for \[321,128\]/],
      [{ model_type: "bert" }, /unsupported architecture "bert"/],
      [{ model_type: "qwen3_5_moe" }, /give Lathe its GGUF file.*convert_hf_to_gguf.py/],
    ]
  ) {
    await configure(change);
    await assert.rejects(openCheckpoint(path), refusal(pattern));
  }
  await configure({});
  await Deno.rename(join(path, "model.safetensors"), join(path, "pytorch_model.bin"));
  await assert.rejects(openCheckpoint(path), refusal(/only pickle weights/));
});

Deno.test("a safetensors file that is cut or changed is refused or still readable", async () => {
  await using folder = await tempFolder();
  const path = join(folder.path, "a.safetensors");
  writeSafetensors(
    path,
    ["a", "b"].map((name) => ({ name, dims: [2, 3], values: () => new Float32Array(6) })),
  );
  const whole = await Deno.readFile(path);
  const place = fc.nat(whole.length - 1);
  await fc.assert(
    fc.property(place, place, fc.nat(255), (cut, at, byte) => {
      Deno.writeFileSync(path, whole.subarray(0, cut));
      assert.throws(() => listTensors(path), refusal(/cut off/));
      Deno.writeFileSync(path, whole.with(at, byte));
      try {
        listTensors(path).filter(({ dtype }) => dtype === "F32").forEach(readTensor);
      } catch (error) {
        assert.ok(error instanceof InputError, error);
      }
    }),
    { seed: 1, numRuns: 300 },
  );
});

Deno.test("a config field that changes the arithmetic is refused by name", () => {
  for (
    const [name, change, field] of [
      ["gpt2", { activation_function: "relu" }, "activation_function"],
      ["gpt2", { scale_attn_by_inverse_layer_idx: true }, "scale_attn_by_inverse_layer_idx"],
      ["gpt2", { pruned_heads: { 0: [1] } }, "pruned_heads"],
      ["llama", { rope_scaling: { rope_type: "dynamic", factor: 4 } }, "rope_scaling.rope_type"],
      ["llama", { partial_rotary_factor: 0.5 }, "partial_rotary_factor"],
      ["phi3", { partial_rotary_factor: 0.5 }, "short_factor has 6 values, not 4"],
      ["gemma3", { final_logit_softcapping: 30 }, "final_logit_softcapping"],
      ["gemma3", { use_bidirectional_attention: true }, "use_bidirectional_attention"],
      ["qwen3_moe", { norm_topk_prob: undefined }, "norm_topk_prob"],
      ["qwen3_moe", { mlp_only_layers: [0] }, "mlp_only_layers"],
      ["qwen3_moe", { num_experts_per_tok: 7 }, "num_experts_per_tok"],
      ["llama", { rope_scaling: { rope_type: "llama3", factor: 4 } }, "low_freq_factor"],
      ["llama", { attention_bias: true }, "attention_bias"],
      ["qwen3", { quantization_config: { bits: 4 } }, "quantization_config"],
      ["qwen2", { num_key_value_heads: 3 }, "num_key_value_heads"],
      ["mistral", { hidden_size: "64" }, "hidden_size"],
    ]
  ) {
    assert.throws(
      () => shapeFromConfig({ ...TINY_CONFIGS[name], ...change }, "m"),
      refusal(new RegExp(field)),
    );
  }
});

Deno.test("the tokenizer gives Transformers' ids, loses no byte, and keeps special tokens out of text", async () => {
  await using folder = await tempFolder();
  const tokenizer = await loadTokenizer(await tinyCheckpoint(folder.path));
  const { text, tokens } = await tinyReference("gpt2");
  assert.deepEqual(tokenizer.encode(text), tokens);
  await fc.assert(
    fc.property(fc.string({ unit: "binary" }), (text) => {
      const bytes = tokenizer.encode(text).flatMap((id) => [...tokenizer.tokenBytes(id)]);
      assert.deepEqual(bytes, [...new TextEncoder().encode(text)]);
    }),
    { seed: 1 },
  );
  assert.ok(!tokenizer.encode("a<|im_end|>").some(tokenizer.isSpecial));
  assert.equal(tokenizer.encode("a<|im_end|>", { parseSpecial: true }).at(-1), tokenizer.eosId);
});
