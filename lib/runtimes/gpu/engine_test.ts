// With no layers to offload, a GPU's process runs on the CPU.
import assert from "node:assert/strict";
import { tempFolder } from "../../base/testing.ts";
import { prefill } from "../engine.ts";
import { loadGguf } from "../llama_cpp/engine.ts";
import { foreignGguf } from "../llama_cpp/testing.ts";
import { assertSurvivesCutsAndForks } from "../suite.ts";
import { GpuEngine } from "./engine.ts";

Deno.test("an engine in a GPU's process gives the logits of one in this process", async () => {
  await using folder = await tempFolder();
  const path = await foreignGguf(folder.path, "lfm2");
  const settings = { threads: 1, sequences: 4, gpu_layers: 0 };
  await using engine = await GpuEngine.load(path, settings);
  await using here = await loadGguf(path, settings);
  const feeds = [
    { sequence: 2, tokens: [5, 17, 300], logits: "all" },
    { sequence: 0, tokens: [9], logits: "none" },
    { sequence: 1, tokens: [42, 7], logits: "last" },
  ];
  assert.deepEqual(await engine.step(feeds), await here.engine.step(feeds));
  for (const { sequence } of feeds) engine.truncate(sequence, 0);
  await assertSurvivesCutsAndForks(engine, 1e-3);
  await assert.rejects(prefill(engine, 0, [320]), RangeError);
});
