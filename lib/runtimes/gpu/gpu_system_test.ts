// Needs a Vulkan driver. Debian's mesa-vulkan-drivers has one in software.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { runLathe, tempHome, withEnv } from "../../base/testing.ts";
import { evaluate } from "../../jobs/evaluate.ts";
import { measure } from "../../jobs/measure.ts";
import { optimize } from "../../jobs/optimize.ts";
import { serve } from "../../jobs/serve.ts";
import { caller } from "../../server/testing.ts";
import { loadVariant } from "../../variant/target.ts";
import { prefill } from "../engine.ts";
import { tinyGguf } from "../gguf/testing.ts";
import { assertClose } from "../suite.ts";
import { hasGpu } from "./drivers.ts";

const SOFTWARE_ONLY = {
  VK_LOADER_DRIVERS_SELECT: "lvp*",
  CUDA_VISIBLE_DEVICES: "-1",
  LATHE_NO_GPU: "",
};
const QUICK = { threads: 1, prompt_tokens: 2, output_tokens: 4, rounds: 1, seconds: 0.01 };

Deno.test("a software renderer is no GPU, unless it is named", async () => {
  using _env = withEnv(SOFTWARE_ONLY);
  // No build of llama.cpp is fetched for a driver of which this is false.
  assert.deepEqual([hasGpu("CUDA"), hasGpu("Vulkan")], [false, false]);
  await using home = await tempHome();
  const path = await tinyGguf(home.path, "llama", "f16");
  const { code, stderr } = await runLathe(["measure", path, "--gpu-layers", "all"]);
  assert.match(stderr, /--gpu-layers all needs a GPU/);
  assert.equal(code, 2);
  using _named = withEnv({ GGML_VK_VISIBLE_DEVICES: "0" });
  assert.ok(hasGpu("Vulkan"));
});

Deno.test("on software Vulkan", async (t) => {
  await using home = await tempHome();
  const path = await tinyGguf(home.path, "llama", "f16");
  const faulty = join(home.path, "faulty_vulkan.so");
  const source = fileURLToPath(new URL("testdata/faulty_vulkan.c", import.meta.url));
  execFileSync("cc", ["-shared", "-fPIC", source, "-o", faulty]);
  using _env = withEnv({
    ...SOFTWARE_ONLY,
    GGML_VK_VISIBLE_DEVICES: "0",
    LD_PRELOAD: faulty,
    VULKAN_FAULTS: home.path,
  });
  const failing = (call: string) => {
    writeFileSync(join(home.path, call), "");
    return { [Symbol.dispose]: () => rmSync(join(home.path, call)) };
  };
  const served = async (options = {}) => {
    const events = [];
    const log = (event, fields) => event.startsWith("gpu") && events.push({ event, ...fields });
    const server = await serve({ targets: [path], port: 0, threads: 1, ...options }, log);
    const calls = caller(server.url);
    const details = async () => (await calls.get("/v1/models")).data[0];
    return { ...server, ...calls, events, details };
  };

  await t.step("offloaded layers give the CPU's logits, to within the GPU's rounding", async () => {
    const run = async (gpu_layers) => {
      const settings = { threads: 1, gpu_layers, engine: "llama.cpp" };
      await using model = await loadVariant({ runtime: "gguf", path }, settings);
      const row = (await prefill(model.engine, 0, [5, 17, 300, 42])).slice();
      return { share: model.engine.gpuShare, row };
    };
    const cpu = await run(0);
    for (const [gpu_layers, share] of [[2, 2 / 3], ["all", 1]]) {
      const gpu = await run(gpu_layers);
      assert.equal(gpu.share, share);
      assertClose(gpu.row, cpu.row, 0.02);
      assert.notDeepEqual(gpu.row, cpu.row);
    }
  });

  await t.step("serve takes it unasked, and its loss costs no stream a token", async () => {
    // Only one token can win, so the answer is the same on both devices, and its scores nearly so.
    const request = { model: "", max_tokens: 40, logprobs: 0, logit_bias: { 97: 100 } };
    const scoresOn = async ({ client }, prompt, onChunk = () => {}) => {
      const scores = [];
      const stream = await client.completions.create({ ...request, prompt, stream: true });
      for await (const { choices } of stream) {
        onChunk();
        scores.push(...choices[0].logprobs?.token_logprobs ?? []);
      }
      return scores;
    };
    await using cpu = await served({ gpu_layers: 0 });
    await using gpu = await served({ slots: 2 });
    assert.match((await gpu.details()).gpu, /^3 of 3 layers on llvmpipe/);
    using faults = new DisposableStack();
    let lost;
    const prompts = ["the", "rain", "in"];
    const all = await Promise.all(
      prompts.map((prompt) =>
        scoresOn(gpu, prompt, () => lost ??= faults.use(failing("vkQueueSubmit")))
      ),
    );
    for (const [at, scores] of all.entries()) {
      assert.equal(scores.length, request.max_tokens);
      assertClose(scores, await scoresOn(cpu, prompts[at]), 0.05);
    }
    assert.deepEqual(gpu.events.map(({ event }) => event), ["gpu", "gpu_failed"]);
    assert.match(gpu.events[1].cause, /device ?lost/i);
    for (const server of [cpu, gpu]) {
      const { engine, gpu } = await server.details();
      assert.deepEqual([engine, gpu, server.models[0].info.gpuShare], ["lathe", undefined, 0]);
    }
    assert.deepEqual(cpu.events, []);
  });

  await t.step("measure and evaluate take it unasked", async () => {
    const { engine, device } = await measure(path, QUICK);
    assert.deepEqual([engine, device], ["llama.cpp", "gpu"]);
    const scored = (more) => evaluate(path, { threads: 1, max_tokens: 32, window: 8, ...more });
    const [gpu, cpu] = [await scored(), await scored({ gpu_layers: 0 })];
    assert.deepEqual([gpu.device, cpu.device, cpu.engine], ["gpu", "cpu", "lathe"]);
    assertClose([gpu.perplexity / cpu.perplexity], [1], 0.01);
  });

  await t.step("optimize measures each variant on both devices", async () => {
    const { variants, choice, warnings } = await optimize({
      ...{ model: path, max_builds: 0, draft: false, threads: 1 },
      ...{ prompt_tokens: 2, output_tokens: 4, max_tokens: 32, window: 8 },
    });
    const devices = variants.map(({ settings }) => `${settings.engine} ${settings.gpu_layers}`);
    assert.deepEqual(new Set(devices), new Set(["lathe 0", "llama.cpp auto"]), `${warnings}`);
    for (const { measured } of variants) assertClose([measured.quality_loss], [0], 0.01);
    assert.ok(choice);
  });

  await t.step("after a failed load, each goes on with the CPU and says why", async () => {
    using _fault = failing("vkAllocateMemory");
    await using server = await served();
    assert.ok((await server.complete({ prompt: "the rain" })).text);
    assert.match(server.events[0].cause, /The GPU cannot load the model: .*memory/);
    for (const args of [["measure", "--seconds=0.01"], ["evaluate", "--max-tokens=32"]]) {
      const { stdout, stderr } = await runLathe([...args, path, "--threads=1", "--json"]);
      assert.equal(JSON.parse(stdout).device, "cpu");
      assert.match(stderr, /The GPU cannot load the model: .*memory.*on the CPU/);
    }
  });
});
