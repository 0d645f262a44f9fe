import assert from "node:assert/strict";
import { tempHome } from "../base/testing.ts";
import { logProbabilities, normalized } from "../compress/testing.ts";
import { mean } from "../math/stats.ts";
import { footprintOf } from "../measure/footprint.ts";
import { openCheckpoint } from "../model/checkpoint.ts";
import { shapeFromConfig } from "../model/config.ts";
import { TINY_CONFIGS, tinyCheckpoint, tinyReference } from "../model/testing.ts";
import { parameterCount } from "../model/transformer.ts";
import { prefill } from "../runtimes/engine.ts";
import { compile } from "./compile.ts";
import { expectedLayout, layoutOf } from "./recipe.ts";
import { loadVariant } from "./target.ts";

async function lastLogits(variant, tokens) {
  await using model = await loadVariant(variant, { threads: 1 });
  return (await prefill(model.engine, 0, tokens)).slice();
}

function divergence(...logits) {
  const [p, q] = logits.map(normalized);
  return p.reduce((sum, log, i) => sum + Math.exp(log) * (log - q[i]), 0);
}

for (const name of ["gemma3", "phi3", "qwen3_moe", "qwen3_5", "gemma4", "lfm2", "olmo3"]) {
  Deno.test(`${name} calibrates, and its GGUF stays near Transformers' logits`, async () => {
    await using home = await tempHome();
    const options = { runtime: "gguf", precision: "q5", calibrationTokens: 512 };
    const variant = await compile(await tinyCheckpoint(home.path, name), options);
    assert.equal(variant.method, "calibrated");
    const { tokens, logits } = await tinyReference(name);
    const kl = divergence(logits[tokens.length - 1], await lastLogits(variant, tokens));
    assert.ok(kl < 0.05, `${kl}`);
  });
}

Deno.test("a pruned SmolLM3 keeps each layer's rotation, on both runtimes", async () => {
  await using home = await tempHome();
  const model = await tinyCheckpoint(home.path, "smollm3");
  for (const runtime of ["onnx", "gguf"]) {
    const { layout } = await compile(model, { runtime, prune: 0.5, method: "quick" });
    assert.equal(
      layout.shape.layers.findIndex(({ rope }) => rope === null),
      layout.shape.layers.length - 1,
    );
  }
});

Deno.test("a pruned Qwen3.5 loses only channels of its MLPs, and its repair helps", async () => {
  await using home = await tempHome();
  const model = await openCheckpoint(await tinyCheckpoint(home.path, "qwen3_5"));
  const { tokens } = await tinyReference("qwen3_5");
  const kls = [];
  for (const options of [{ method: "quick" }, { calibrationTokens: 2048 }]) {
    const variant = await compile(model.model, { prune: 0.1, ...options });
    const sizes = variant.layout.shape.layers.map(({ heads, mlpWidth }) => [heads, mlpWidth]);
    assert.deepEqual(sizes, [[0, 160], [4, 160], [0, 160]]);
    await using pruned = await loadVariant(variant, { threads: 1 });
    const [rows] = await pruned.engine.step([{ sequence: 0, tokens, logits: "all" }]);
    const { values } = await logProbabilities(model, tokens);
    const row = (all, at) => all.subarray(320 * at, 320 * (at + 1));
    kls.push(mean(tokens.map((_, at) => divergence(row(values, at), row(rows, at)))));
  }
  assert.ok(kls[1] < kls[0], `${kls}`);
});

Deno.test("a footprint has recurrent states and shared caches, and no table that stays on disk", () => {
  const recipe = { runtime: "gguf", precision: "f32", prune: 0 };
  const [qwen, gemma] = [TINY_CONFIGS.qwen3_5, TINY_CONFIGS.gemma4]
    .map((config) => expectedLayout(shapeFromConfig(config, "m"), recipe));
  // Two layers, of 6 matrices and of 3 inputs to 10 heads.
  assert.equal(footprintOf(qwen).state_values, 2 * (6 * 16 * 16 + 3 * 10 * 16));
  const { weights: [{ layers, head, tables }], kv_heads, head_width } = footprintOf(gemma);
  assert.equal(layers + head + tables, parameterCount(gemma.shape) - 320 * 4 * 32);
  assert.equal(4 * kv_heads * head_width, 2 * 16 + 2 * 32);
});

Deno.test("what a family cannot have is refused by name", async () => {
  await using home = await tempHome();
  const [moe, gemma] = [
    await tinyCheckpoint(home.path, "qwen3_moe"),
    await tinyCheckpoint(home.path, "gemma3"),
  ];
  for (
    const [model, options, message] of [
      [moe, { runtime: "onnx" }, /onnx runtime cannot take this qwen3_moe model.*--runtime gguf/],
      [moe, { prune: 0.2 }, /qwen3_moe model cannot be pruned/],
      [gemma, { prune: 0.2 }, /gemma3_text model cannot be pruned/],
    ]
  ) await assert.rejects(compile(model, options), { name: "InputError", message });
});

Deno.test("a footprint holds every expert, and reads only those that a token uses", () => {
  const shape = shapeFromConfig(TINY_CONFIGS.qwen3_moe, "m");
  const recipe = { runtime: "gguf", precision: "f32", prune: 0 };
  const [{ layers, head, tables }] = footprintOf(expectedLayout(shape, recipe)).weights;
  const [attention, router, expert] = [64 * (64 + 32 + 32 + 64), 6 * 64, 3 * 32 * 64];
  assert.equal(layers, 2 * (attention + router + 2 * expert));
  assert.equal(layers + head + tables, parameterCount(shape));
});

Deno.test("GPT-2's head is Q5_0 under a calibrated q4, and llama-quantize's Q6_K otherwise", () => {
  const shape = shapeFromConfig({ model_type: "gpt2" }, "m");
  const headOf = (calibrated) =>
    layoutOf(shape, { runtime: "gguf", precision: "q4", prune: 0 }, { calibrated })
      .types["token_embd.weight"].name;
  assert.deepEqual([headOf(true), headOf(false)], ["Q5_0", "Q6_K"]);
});
