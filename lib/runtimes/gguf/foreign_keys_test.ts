import assert from "node:assert/strict";
import { tempHome } from "../../base/testing.ts";
import { tinyReference } from "../../model/testing.ts";
import { compile } from "../../variant/compile.ts";
import { loadVariant, resolveTarget } from "../../variant/target.ts";
import { prefill } from "../engine.ts";
import { assertClose } from "../suite.ts";
import { openGguf } from "./file.ts";
import { withKeys } from "./keys_testing.ts";
import { tinyGguf } from "./testing.ts";

const refusal = (message) => ({ name: "InputError", message });

Deno.test("a key that asks for arithmetic which no engine computes is refused by name", async () => {
  await using home = await tempHome();
  const plain = await tinyGguf(home.path, "llama");
  for (
    const [key, entry] of Object.entries({
      "prism.hadamard.version": ["u32", 1],
      "prism.hadamard.transform": ["string", "normalized-sylvester-walsh-hadamard"],
      "acme.targets": ["string", ["blk.0.attn_q.weight"]],
      "acme.block": ["u32", 128],
      "acme.input_scales": ["f32", new Array(2000).fill(2)],
      "acme.activation": ["string", "relu2"],
      "general.weight_rotation": ["bool", true],
      "llama.hadamard_size": ["u32", 64],
      "llama.logit_scale": ["f32", 0.125],
      "llama.attn_logit_softcapping": ["f32", 50],
    })
  ) {
    const path = await withKeys(plain, { [key]: entry });
    const named = refusal(new RegExp(`the key ${key},`));
    await assert.rejects(resolveTarget(path), named);
    await assert.rejects(compile(path, { precision: "q4" }), named);
    for (const engine of ["lathe", "llama.cpp"]) {
      await assert.rejects(loadVariant({ runtime: "gguf", path }, { threads: 1, engine }), named);
    }
  }
});

Deno.test("keys that only describe a file pass", async () => {
  await using home = await tempHome();
  const path = await withKeys(await tinyGguf(home.path, "llama"), {
    "general.tags": ["string", ["transformers", "hadamard"]],
    "general.base_model.0.name": ["string", "Tiny"],
    "quantize.imatrix.entries_count": ["i32", 14],
    "mradermacher.quantize_version": ["string", "2"],
    "mradermacher.quantized_on": ["string", "nico1"],
    "acme.build_id": ["u32", 7],
    "acme.transformers_version": ["string", "5.0"],
    "acme.training.epochs": ["u32", 3],
    "acme.rotated": ["bool", false],
    "llama.logit_scale": ["f32", 1],
    "llama.vision.block_count": ["u32", 2],
  });
  assert.equal((await resolveTarget(path)).precision, "f32");
});

Deno.test("a window that no engine slides is the end of the context", async () => {
  await using home = await tempHome();
  const plain = await tinyGguf(home.path, "phi3");
  const path = await withKeys(plain, { "phi3.attention.sliding_window": ["u32", 20] });
  assert.deepEqual([plain, path].map((each) => openGguf(each).number("context_length")), [256, 20]);
});

Deno.test("Gemma 3's windows as a list give Transformers' logits, and llama.cpp declines", async () => {
  await using home = await tempHome();
  const path = await withKeys(await tinyGguf(home.path, "gemma3"), {
    "gemma3.attention.sliding_window_pattern": ["u32", [1, 0, 1]],
  });
  const load = (engine) => loadVariant({ runtime: "gguf", path }, { threads: 1, engine });
  const { tokens, logits } = await tinyReference("gemma3");
  await using model = await load("lathe");
  assertClose(await prefill(model.engine, 0, tokens), logits[tokens.length - 1], 2e-3);
  await assert.rejects(load("llama.cpp"), refusal(/passes over the list/));
});
