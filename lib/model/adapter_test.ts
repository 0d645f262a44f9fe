import assert from "node:assert/strict";
import { cp } from "node:fs/promises";
import { join } from "node:path";
import { tempHome } from "../base/testing.ts";
import { prefill } from "../runtimes/engine.ts";
import { openGguf } from "../runtimes/gguf/file.ts";
import converted from "../runtimes/gguf/testdata/converted_adapters.json" with { type: "json" };
import { assertClose } from "../runtimes/suite.ts";
import { compile } from "../variant/compile.ts";
import { loadVariant } from "../variant/target.ts";
import { mergeAdapter } from "./adapter.ts";
import { readAdapterConfig } from "./adapter_config.ts";
import { listTensors, writeSafetensors } from "./safetensors.ts";
import { stateDictOf } from "./state_dict.ts";
import { tinyAdapter } from "./adapter_testing.ts";
import { openCheckpoint, readShape } from "./checkpoint.ts";
import { filesIn, mockHub } from "./hub_testing.ts";
import recorded from "./testdata/adapters.json" with { type: "json" };
import { loadTokenizer } from "./tokenizer.ts";

const { LoRA } = recorded.adapters;
const configured = (config) => ({ ...LoRA, config: { ...LoRA.config, ...config } });
const ENGINES = [undefined, "lathe", "llama.cpp"];

async function assertLogits(model, { logits }, engine = undefined) {
  const variant = await compile(model, { runtime: engine ? "gguf" : "onnx" });
  await using loaded = await loadVariant(variant, { threads: 1, engine });
  assertClose(await prefill(loaded.engine, 0, recorded.tokens), logits, 2e-3);
}

for (const [kind, saved] of Object.entries(recorded.adapters)) {
  Deno.test(`an adapter with ${kind} gives the logits of PEFT, on each engine`, async () => {
    await using home = await tempHome();
    const { adapter } = await tinyAdapter(home.path, saved);
    for (const engine of ENGINES) await assertLogits(adapter, saved, engine);
    if (/kept tied|trainable|^a larger vocabulary$/.test(kind)) {
      assert.ok((await openCheckpoint(adapter)).shape.tiedHead);
    }
  });
}

Deno.test("an adapter's GGUF agrees with llama.cpp's conversion of what PEFT merges", async () => {
  for (const [kind, { architecture, metadata, tensors }] of Object.entries(converted)) {
    await using home = await tempHome();
    const { adapter } = await tinyAdapter(home.path, recorded.adapters[kind]);
    const file = openGguf((await compile(adapter, { runtime: "gguf" })).path);
    for (const [key, value] of Object.entries(metadata)) {
      assert.equal(file.metadata.get(`${architecture}.${key}`), value, `${kind}: ${key}`);
    }
    assert.deepEqual(
      new Map(file.tensors.map(({ name, dims }) => [name, dims])),
      new Map(Object.entries(tensors).map(([name, [dims]]) => [name, dims])),
    );
  }
});

Deno.test("an adapter beside weights is merged once, or refused where that cannot be told", async () => {
  await using home = await tempHome();
  const { adapter, base } = await tinyAdapter(home.path, LoRA);
  const both = join(home.path, "both");
  for (const from of [base, adapter]) await cp(from, both, { recursive: true });
  await assertLogits(both, LoRA);

  const weights = join(both, "model.safetensors");
  const merge = async (dtype?) => {
    const state = stateDictOf("", listTensors(weights));
    const config = await readAdapterConfig(join(adapter, "adapter_config.json"));
    const tensors = listTensors(join(adapter, "adapter_model.safetensors"));
    mergeAdapter({ name: "", config, tensors }, await readShape(base), state);
    const merged = [...state.values()].map(({ name, dims, read }) => ({ name, dims, all: read() }));
    writeSafetensors(weights, merged.map((t) => ({ ...t, values: () => t.all })), dtype);
  };
  await merge();
  await assertLogits(both, LoRA);
  await cp(base, both, { recursive: true });
  await merge("BF16");
  assert.match((await openCheckpoint(both)).warnings[0], /include the adapter beside them already/);

  const refusal = { name: "InputError", message: /Cannot tell.* If they do, .* If they do not, / };
  await merge();
  await assert.rejects(openCheckpoint(both), refusal);
  await cp(adapter, base, { recursive: true });
  await assert.rejects(openCheckpoint(base), refusal);
  await Deno.rename(base, join(home.path, "moved"));
  await assert.rejects(openCheckpoint(join(home.path, "moved")), refusal);
  await Deno.remove(join(both, "adapter_config.json"));
  await assert.rejects(openCheckpoint(both), refusal);
});

Deno.test("an adapter on the Hub brings its base's revision, and then needs no network", async () => {
  await using home = await tempHome();
  await using hub = await mockHub();
  const saved = configured({ base_model_name_or_path: "me/base", revision: "v1" });
  const { adapter, base } = await tinyAdapter(home.path, saved);
  hub.add("me/base@v1", filesIn(base));
  // Weights beside an adapter on the Hub are as a rule merged already, and Transformers skips them.
  hub.add("me/tuned", { ...filesIn(adapter), "model.safetensors": new Uint8Array(8) });
  assert.equal((await readShape("me/tuned")).family, "llama");
  assert.deepEqual(hub.fetched(), ["adapter_config.json", "config.json"]);
  const { fingerprint } = await openCheckpoint("me/tuned");

  await tinyAdapter(home.path, configured({ base_model_name_or_path: base }));
  hub.add("me/nosy", filesIn(adapter));
  await assert.rejects(openCheckpoint("me/nosy"), /is neither a Hub id nor a folder/);
  await hub.stop();
  await assertLogits("me/tuned", LoRA);
  await tinyAdapter(home.path, saved);
  assert.equal((await openCheckpoint(adapter)).fingerprint, fingerprint);
});

Deno.test("an adapter's own tokenizer and template replace its base's", async () => {
  await using home = await tempHome();
  const saved = configured({ base_model_name_or_path: "../tiny-llama" });
  const { adapter, base } = await tinyAdapter(home.path, saved);
  await Deno.writeTextFile(join(base, "chat_template.jinja"), "the base's");
  const tokenizer = async () => loadTokenizer((await openCheckpoint(adapter)).folder);
  assert.equal((await tokenizer()).chatTemplate, "the base's");
  const own = { eos_token: "<|im_start|>", chat_template: "its own" };
  await Deno.writeTextFile(join(adapter, "tokenizer_config.json"), JSON.stringify(own));
  const { chatTemplate, stopIds } = await tokenizer();
  assert.deepEqual([chatTemplate, stopIds], ["its own", [318, 319]]);
  await Deno.writeTextFile(join(adapter, "added_tokens.json"), "{}");
  await assert.rejects(tokenizer(), /adapter lacks tokenizer.json/);
});

Deno.test("an adapter that cannot be merged is refused with the cause", async () => {
  await using home = await tempHome();
  const holding = (tensors) => ({ ...LoRA, tensors });
  const [[a], ...others] = LoRA.tensors;
  for (
    const [saved, message] of [
      [configured({ peft_type: "IA3" }), /peft_type is "IA3"/],
      [configured({ task_type: "SEQ_CLS" }), /task_type is "SEQ_CLS"/],
      [configured({ init_lora_weights: "pissa" }), /"pissa", which may have changed the base/],
      [configured({ layer_replication: [[0, 2], [1, 2]] }), /layer_replication is set/],
      [configured({ alpha_pattern: { "(": 1 } }), /alpha_pattern/],
      [configured({ use_dora: true }), /no lora_magnitude_vector/],
      [configured({ base_model_name_or_path: null }), /base_model_name_or_path.* is empty/],
      [configured({ base_model_name_or_path: "/content/base" }), /base of the adapter.*\/content/],
      [configured({ base_model_name_or_path: join(home.path, "adapter") }), /its own base/],
      [{ ...LoRA, base: "gpt2" }, /down_proj.lora_A.weight, for which its base has no weight/],
      [{ ...LoRA, base: "qwen3" }, /but its base calls for/],
      [holding([]), /no tensors/],
      [holding(others), /lacks lora_A/],
      [holding([[a, [0], 0], ...others]), /as \[0\], but its base calls for/],
      [holding([...LoRA.tensors, ["base_model.model.score.weight", [2, 64], 0]]), /score.weight/],
    ]
  ) {
    const { adapter } = await tinyAdapter(home.path, saved);
    await assert.rejects(openCheckpoint(adapter), { name: "InputError", message });
  }
  const { adapter } = await tinyAdapter(home.path, LoRA);
  await Deno.rename(join(adapter, "adapter_model.safetensors"), join(adapter, "adapter_model.bin"));
  await assert.rejects(openCheckpoint(adapter), /only pickle weights/);
});
