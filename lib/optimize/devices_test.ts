import assert from "node:assert/strict";
import { withEnv } from "../base/testing.ts";
import { gpuSearchOf, onFasterDevice } from "./devices.ts";
import { parseOptions } from "./options.ts";

Deno.test("without a GPU the search is the CPU's, unless layers are asked for", async () => {
  using _env = withEnv({ LATHE_NO_GPU: "1" });
  const searchOf = (options) => gpuSearchOf(parseOptions(options));
  for (const gpu_layers of [undefined, 0, "auto"]) assert.ok(!await searchOf({ gpu_layers }));
  await assert.rejects(searchOf({ gpu_layers: 8 }), /--gpu-layers 8 needs a GPU/);
  await assert.rejects(searchOf({ gpu_layers: "all", engine: "lathe" }), /on llama.cpp only/);
});

Deno.test("a candidate is forecast on whichever device would be faster", () => {
  const trial = (bytes, decode_ms_per_token, gpu_layers, fault = null) => ({
    candidate: { model: "m" },
    variant: { bytes },
    tuning: { settings: { gpu_layers } },
    timing: { decode_ms_per_token, first_token_ms: 7 },
    check: { fault },
  });
  const trials = [trial(400, 12, "auto"), trial(100, 4, "auto"), trial(80, 1, 0)];
  const msOf = (cpuMs, runtime = "gguf", among = trials) =>
    onFasterDevice(
      { decode_ms_per_token: cpuMs },
      { model: "m", recipe: { runtime }, bytes: 75 },
      among,
    ).decode_ms_per_token;
  assert.deepEqual([msOf(20), msOf(2), msOf(20, "onnx")], [3, 2, 20]);
  assert.equal(msOf(20, "gguf", [trial(100, 4, "auto", "it repeats itself")]), 20);
});
