import assert from "node:assert/strict";
import { join } from "node:path";
import { tempHome } from "../base/testing.ts";
import { defaultWindows } from "../compress/calibrate/windows.ts";
import { evaluate } from "../measure/quality.ts";
import { tinyCheckpoint } from "../model/testing.ts";
import { loadTokenizer } from "../model/tokenizer.ts";
import { describeGguf } from "../runtimes/gguf/describe.ts";
import { openGguf } from "../runtimes/gguf/file.ts";
import { variedCheckpoint } from "../runtimes/gguf/testing.ts";
import { openGraph } from "../runtimes/llama_cpp/graph.ts";
import { requantizeGguf } from "../runtimes/llama_cpp/requantize.ts";
import { importanceWeights } from "../runtimes/llama_cpp/statistics.ts";
import { CheckpointSource } from "./checkpoint_source.ts";
import { compile } from "./compile.ts";
import { STOCK_RECIPE, stockLayout } from "./stock.ts";
import { resolveTarget } from "./target.ts";

Deno.test("the stock file has llama-quantize's types, and its importance weights lower the loss", async () => {
  await using home = await tempHome();
  const wide = { hidden_size: 256, intermediate_size: 512, head_dim: 64 };
  const checkpoint = await variedCheckpoint(home.path, "llama", wide);
  const baseline = await compile(checkpoint.folder, { runtime: "gguf" });
  const plain = join(home.path, "plain.gguf");
  await requantizeGguf(baseline.path, plain, "q4_k_m");
  const stock = await compile(checkpoint.folder, STOCK_RECIPE);
  const typesOf = async (path) => (await describeGguf(path)).layout.types;
  assert.deepEqual(await typesOf(stock.path), await typesOf(plain));
  assert.deepEqual(stockLayout(checkpoint.shape).types, await typesOf(plain));
  const kl = async (variant) =>
    (await evaluate(variant, { baseline, maxTokens: 512, threads: 1 })).kl;
  const [weighed, unweighed] = [await kl(stock), await kl(await resolveTarget(plain))];
  assert.ok(weighed < unweighed, `${weighed} against ${unweighed}`);

  // The weights come from calibration's pass, and must be those that llama.cpp would gather.
  const own = await new CheckpointSource(checkpoint, {}).importance();
  const windows = defaultWindows(await loadTokenizer(checkpoint.folder), checkpoint.shape);
  using graph = await openGraph(openGguf(baseline.path));
  const theirs = await importanceWeights(graph, windows.slice(0, 2048 / windows[0].length));
  assert.deepEqual([...own.keys()].sort(), [...theirs.keys()].sort());
  for (const [name, weights] of theirs) {
    assert.ok(weights.every((sum, at) => Math.abs(own.get(name)[at] / sum - 1) < 0.02), name);
  }
});

Deno.test("each expert of a stock file gets importance weights", async () => {
  await using home = await tempHome();
  const model = await tinyCheckpoint(home.path, "qwen3_moe");
  const exact = await compile(model);
  const expertBytes = async (from, method) => {
    const { path } = await compile(from, { precision: "q4_k_m", method });
    const { offset, bytes } = openGguf(path).tensors.find(({ name }) => /up_exps/.test(name));
    return Deno.readFileSync(path).subarray(offset + bytes / 2, offset + bytes);
  };
  assert.notDeepEqual(await expertBytes(model, "stock"), await expertBytes(exact.path, "quick"));
});
