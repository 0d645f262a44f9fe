import assert from "node:assert/strict";
import { join } from "node:path";
import { tempFolder } from "../base/testing.ts";
import { openCheckpoint } from "./checkpoint.ts";
import { listTensors, readTensor, writeSafetensors } from "./safetensors.ts";
import { TINY_CONFIGS, tinyCheckpoint } from "./testing.ts";
import { tensorSpecs } from "./transformer.ts";

const EMBEDDING = "model.embed_tokens.weight";
const renamed = (rename) => (tensors) => tensors.map((t) => ({ ...t, name: rename(t.name) }));
const adding = (name, dims) => (tensors) => [
  ...tensors,
  { name, dims, values: () => new Float32Array(dims.reduce((a, b) => a * b)) },
];

/** Opens a tiny checkpoint whose list of tensors has gone through `change`. */
async function openChanged(parent, name, change, config = {}) {
  const folder = await tinyCheckpoint(join(parent, "changed"), name);
  const original = join(await tinyCheckpoint(parent, name), "model.safetensors");
  const tensors = listTensors(original).map((t) => ({ ...t, values: () => readTensor(t) }));
  writeSafetensors(join(folder, "model.safetensors"), change(tensors));
  const text = JSON.stringify({ ...TINY_CONFIGS[name], ...config });
  await Deno.writeTextFile(join(folder, "config.json"), text);
  return await openCheckpoint(folder);
}

async function assertSameModel(actual, parent, name) {
  const expected = await openCheckpoint(join(parent, `tiny-${name}`));
  assert.deepEqual(actual.shape, expected.shape);
  for (const { name } of tensorSpecs(expected.shape)) {
    assert.deepEqual(actual.read(name), expected.read(name));
  }
}

Deno.test("a trained head is kept though the config ties it, as in Transformers", async () => {
  await using folder = await tempFolder();
  const opened = await openChanged(folder.path, "llama3", (t) => t, { tie_word_embeddings: true });
  await assertSameModel(opened, folder.path, "llama3");
  assert.match(opened.warnings[0], /output head that differs/);
});

Deno.test("names as trainers and wrappers leave them give the same model, with no warning", async () => {
  await using folder = await tempFolder();
  for (
    const [name, change] of [
      [
        "llama",
        (all) => [...all, { ...all.find((t) => t.name === EMBEDDING), name: "lm_head.weight" }],
      ],
      ["llama", renamed((name) => name === EMBEDDING ? "lm_head.weight" : name)],
      ["llama", renamed((name) => name.replace("model.", ""))],
      ["llama3", renamed((name) => `model.${name}`)],
      ["llama3", renamed((name) => `_orig_mod.${name}`)],
      ["llama3", renamed((name) => `module._orig_mod.${name}`)],
      ["llama3", renamed((name) => name.replace(/\.\d\./, "$&_checkpoint_wrapped_module."))],
      ["qwen2", renamed((name) => `base_model.model.${name.replace("q_proj", "$&.base_layer")}`)],
      ["llama", adding("model.layers.0.self_attn.rotary_emb.inv_freq", [8])],
      ["gpt2", adding("transformer.h.0.attn.bias", [1, 1, 4, 4])],
    ]
  ) {
    const opened = await openChanged(folder.path, name, change);
    await assertSameModel(opened, folder.path, name);
    assert.deepEqual(opened.warnings, []);
  }
});

Deno.test("a head beside the model is left out, and named", async () => {
  await using folder = await tempFolder();
  const { warnings } = await openChanged(folder.path, "llama", adding("v_head.weight", [64]));
  assert.match(warnings[0], /no use for: v_head.weight$/);
});

Deno.test("tensors that make no model are refused with the true cause", async () => {
  await using folder = await tempFolder();
  for (
    const [change, message] of [
      [renamed((name) => `policy.${name}`), /its names start with "policy.model."/],
      [
        renamed((name) => name.replace("lm_head", "score")),
        /lacks lm_head.*has score.weight instead/,
      ],
      [(all) => all.filter(({ name }) => name !== "lm_head.weight"), /without its output head/],
      [adding("model.layers.0.mlp.up_proj.lora_A.default.weight", [2, 64]), /unmerged adapter/],
      [
        adding("model.layers.0.self_attn.q_proj.bias", [64]),
        /q_proj.bias, which its config has no/,
      ],
      [adding("lm_head.bias", [320]), /lm_head.bias, which its config has no use for/],
      [adding("norm.weight", [64]), /two values for one weight/],
    ]
  ) {
    await assert.rejects(openChanged(folder.path, "llama3", change), {
      name: "InputError",
      message,
    });
  }
});

Deno.test("experts that are stored together read as those that are stored apart", async () => {
  await using folder = await tempFolder();
  const together = (tensors) => {
    const stack = (layer, parts) => {
      const holder = `model.layers.${layer}.mlp.experts`;
      const members = [0, 1, 2, 3, 4, 5].flatMap((expert) =>
        parts.map((part) =>
          tensors.find((t) => t.name === `${holder}.${expert}.${part}_proj.weight`)
        )
      );
      const [rows, columns] = members[0].dims;
      const values = () => Float32Array.from(members.flatMap((t) => [...t.values()]));
      return {
        name: `${holder}.${parts.join("_")}_proj`,
        dims: [6, parts.length * rows, columns],
        values,
      };
    };
    const stacks = [0, 1].flatMap((
      layer,
    ) => [stack(layer, ["gate", "up"]), stack(layer, ["down"])]);
    return [...tensors.filter(({ name }) => !name.includes(".experts.")), ...stacks];
  };
  await assertSameModel(
    await openChanged(folder.path, "qwen3_moe", together),
    folder.path,
    "qwen3_moe",
  );
});

Deno.test("of a Gemma 3 that sees images, the text model is read and the rest is named", async () => {
  await using folder = await tempFolder();
  const multimodal = (tensors) =>
    adding("vision_tower.head.weight", [4])(renamed((name) => `language_model.${name}`)(tensors));
  const config = { model_type: "gemma3", text_config: TINY_CONFIGS.gemma3, hidden_size: 1 };
  const opened = await openChanged(folder.path, "gemma3", multimodal, config);
  await assertSameModel(opened, folder.path, "gemma3");
  assert.match(opened.warnings[0], /vision_tower/);
});
