import assert from "node:assert/strict";
import { join } from "node:path";
import { tempHome } from "../base/testing.ts";
import { prefill } from "../runtimes/engine.ts";
import { assertClose } from "../runtimes/suite.ts";
import { compile } from "../variant/compile.ts";
import { loadVariant } from "../variant/target.ts";
import { whyNotNativeLayout } from "../runtimes/native/load.ts";
import { runtimesFor } from "../variant/recipe.ts";
import { stockLayout } from "../variant/stock.ts";
import { shapeFromConfig } from "./config.ts";
import { GEMMA4_E2B, QWEN3_5_2B } from "./published.ts";
import real from "./testdata/real_configs.json" with { type: "json" };
import { writeSyntheticCheckpoint } from "./synthetic.ts";
import { TINY_CONFIGS, tinyReference } from "./testing.ts";
import { modelSpec, parameterCount } from "./transformer.ts";

const attentions = (config) =>
  modelSpec(shapeFromConfig(config, "m")).sublayers.filter(({ kind }) => kind === "attention");

// Its published config.json leaves the rest to the defaults.
const GEMMA_3_4B = {
  model_type: "gemma3",
  text_config: {
    model_type: "gemma3_text",
    hidden_size: 2560,
    intermediate_size: 10240,
    num_hidden_layers: 34,
    rope_scaling: { factor: 8, rope_type: "linear" },
    sliding_window: 1024,
  },
  vision_config: { model_type: "siglip_vision_model", hidden_size: 1152 },
};

Deno.test("real models' configs give their published numbers of parameters, and can run", async () => {
  for (
    const [config, count] of [
      [{ model_type: "gpt2" }, 124_439_808],
      [GEMMA_3_4B, 3_880_263_168],
      [real["microsoft/Phi-4-mini-instruct"], 3_836_021_760],
      [real["HuggingFaceTB/SmolLM3-3B"], 3_075_098_624],
      [{ ...QWEN3_5_2B, mtp_num_hidden_layers: 0 }, 1_881_825_088],
      // With the 35 gains of its layers, which Transformers does not count.
      [GEMMA4_E2B, 4_628_569_379],
      [real["Qwen/Qwen3-30B-A3B-Instruct-2507"], 30_532_122_624],
    ]
  ) {
    const shape = shapeFromConfig(config, "m");
    assert.equal(parameterCount(shape), count);
    assert.equal(await whyNotNativeLayout(stockLayout(shape), { threads: 1 }), undefined);
    assert.ok(runtimesFor(shape).includes("gguf"));
  }
});

Deno.test("Gemma 3 scales the rotation of its global layers only", () => {
  const layers = attentions(GEMMA_3_4B).slice(4, 7)
    .map(({ windowTokens, rope }) => [windowTokens, rope.theta, rope.frequencyDivisors?.[0]]);
  assert.deepEqual(layers, [[1024, 1e4, undefined], [undefined, 1e6, 8], [1024, 1e4, undefined]]);
});

Deno.test("configs as Transformers 4 and 5 save them give the same shape", () => {
  const { gemma3, phi3, qwen3_moe, yarn } = TINY_CONFIGS;
  const layer_types = ["sliding_attention", "full_attention", "sliding_attention"];
  for (
    const [old, dropped, added] of [
      [gemma3, ["rope_scaling", "rope_local_base_freq", "sliding_window_pattern"], {
        layer_types,
        rope_parameters: {
          full_attention: { rope_type: "linear", factor: 8, rope_theta: 1e6 },
          sliding_attention: { rope_type: "default", rope_theta: 100 },
        },
      }],
      [phi3, ["rope_scaling", "partial_rotary_factor"], {
        rope_parameters: { ...phi3.rope_scaling, type: "su", partial_rotary_factor: 0.75 },
      }],
      [qwen3_moe, ["num_experts"], { num_local_experts: 6 }],
      [yarn, ["rope_scaling"], { rope_parameters: { ...yarn.rope_scaling, rope_theta: 1e4 } }],
    ]
  ) {
    const kept = Object.entries(old).filter(([field]) => !dropped.includes(field));
    const saved = { ...Object.fromEntries(kept), ...added };
    assert.deepEqual(shapeFromConfig(saved, "m"), shapeFromConfig(old, "m"));
  }
});

Deno.test("layer_types, and a family's own defaults, give the logits of Transformers", async () => {
  await using home = await tempHome();
  for (const { config, tokens, logits } of await tinyReference("varied")) {
    const folder = join(home.path, config.model_type);
    await writeSyntheticCheckpoint(folder, config);
    await using model = await loadVariant(await compile(folder), {
      threads: 1,
    });
    assertClose(await prefill(model.engine, 0, tokens), logits, 2e-3);
  }
});

Deno.test("a config that leaves some layers' attention open is refused", () => {
  const { gemma3, mistral } = TINY_CONFIGS;
  assert.throws(() => attentions({ ...gemma3, sliding_window_pattern: [1, 0, 1] }), /layer_types/);
  assert.throws(() => attentions({ ...mistral, layer_types: ["full_attention"] }), /1 of 2 layers/);
});
