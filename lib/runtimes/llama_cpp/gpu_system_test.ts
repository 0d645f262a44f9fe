// Needs a Vulkan driver. Debian's mesa-vulkan-drivers has one in software.
import assert from "node:assert/strict";
import { runLathe, tempFolder } from "../../base/testing.ts";
import { prefill } from "../engine.ts";
import { assertClose } from "../suite.ts";
import { loadGguf } from "./engine.ts";
import { listGpus } from "./gpus.ts";
import { tinyGguf } from "../gguf/testing.ts";

// ggml passes over a software device unless it is named.
Deno.env.set("GGML_VK_VISIBLE_DEVICES", "0");

Deno.test("listGpus() finds the device and its free memory", async () => {
  const [gpu] = await listGpus();
  assert.ok(gpu?.name);
  assert.ok(gpu.free_memory_bytes > 0 && gpu.free_memory_bytes <= gpu.memory_bytes);
});

Deno.test("offloaded layers give the CPU's logits, to within the GPU's rounding", async () => {
  await using folder = await tempFolder();
  const path = await tinyGguf(folder.path, "llama", "f16");
  const run = async (gpu_layers) => {
    await using model = await loadGguf(path, { threads: 1, gpu_layers, flash_attention: false });
    // A token at a time: the software driver takes most of a minute to build the batch kernels.
    for (const token of [5, 17, 300]) await prefill(model.engine, 0, [token]);
    return { share: model.engine.gpuShare, row: (await prefill(model.engine, 0, [42])).slice() };
  };
  const cpu = await run(0);
  assert.equal(cpu.share, 0);
  for (const [gpu_layers, share] of [[2, 2 / 3], ["all", 1], ["auto", 1]]) {
    const gpu = await run(gpu_layers);
    assert.equal(gpu.share, share);
    assertClose(gpu.row, cpu.row, 0.02);
    assert.notDeepEqual(gpu.row, cpu.row);
  }
  assert.deepEqual((await run(0)).row, cpu.row);
});

Deno.test("a GPU that is asked for and missing is an error", async () => {
  await using folder = await tempFolder();
  const path = await tinyGguf(folder.path, "llama", "f16");
  const hidden = { GGML_VK_VISIBLE_DEVICES: " ", CUDA_VISIBLE_DEVICES: "-1" };
  const { code, stderr } = await runLathe(["measure", path, "--gpu-layers", "all"], {
    env: { ...hidden, LATHE_HOME: folder.path },
  });
  assert.match(stderr, /--gpu-layers all needs a GPU/);
  assert.equal(code, 2);
});
