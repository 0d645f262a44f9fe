import assert from "node:assert/strict";
import { tempHome } from "../base/testing.ts";
import { generationConfig, samplingFromConfig } from "../model/sampling_defaults.ts";
import { tinyCheckpoint } from "../model/testing.ts";
import { says, scriptedModel } from "../runtimes/scripted.ts";
import { compile } from "../variant/compile.ts";
import { loadVariant } from "../variant/target.ts";
import recorded from "./testdata/generation_configs.json" with { type: "json" };
import { harness } from "./testing.ts";

Deno.test("a generation config gives the tokens that it gives in Transformers, also once exported", async () => {
  await using home = await tempHome();
  const checkpoint = await tinyCheckpoint(home.path, "llama");
  const variant = await compile(checkpoint, { runtime: "gguf", precision: "f32" });
  await using model = await loadVariant(variant, { threads: 1 });
  await using run = harness(model, { slots: 1 });
  for (const { config, tokens } of recorded.cases) {
    model.tokenizer.sampling = samplingFromConfig(generationConfig(samplingFromConfig(config)));
    const { logprobs } = await run.complete(recorded.prompt, { sampling: {}, logprobs: 0 });
    const expected = tokens.map((token) => [...model.tokenizer.tokenBytes(token)]);
    assert.deepEqual(logprobs.map(({ bytes }) => bytes), expected, JSON.stringify(config));
  }
});

Deno.test("a setting that Lathe lacks is refused by name, unless the request goes without it", async () => {
  const ask = async (config: object, request: object) => {
    const tokenizer = { sampling: samplingFromConfig({ stop_strings: "c", ...config }) };
    await using run = harness(scriptedModel({ script: says("abcd"), tokenizer }), { slots: 1 });
    return await run.ask("?", request);
  };
  await assert.rejects(ask({ num_beams: 4 }, {}), /num_beams to 4/);
  await assert.rejects(ask({ top_p: 7 }, {}), /top_p to 7/);
  await assert.rejects(ask({ typical_p: 0.5 }, { sampling: {} }), /typical_p to 0.5/);
  assert.equal(await ask({ typical_p: 0.5, num_beams: 1 }, {}), "ab");
  assert.equal(await ask({}, { stop: ["d"] }), "abc");
  assert.equal(await ask({ num_beams: 4 }, { modelDefaults: false }), "abcd");
});
