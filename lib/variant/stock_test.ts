import assert from "node:assert/strict";
import { join } from "node:path";
import { tempHome } from "../base/testing.ts";
import { Calibration } from "../compress/calibrate/statistics.ts";
import { defaultWindows } from "../compress/calibrate/windows.ts";
import { evaluate } from "../measure/quality.ts";
import { tinyCheckpoint } from "../model/testing.ts";
import { loadTokenizer } from "../model/tokenizer.ts";
import { modelSpec } from "../model/transformer.ts";
import { describeGguf } from "../runtimes/gguf/describe.ts";
import { openGguf } from "../runtimes/gguf/file.ts";
import { variedCheckpoint } from "../runtimes/gguf/testing.ts";
import { openGraph } from "../runtimes/llama_cpp/graph.ts";
import { requantizeGguf } from "../runtimes/llama_cpp/requantize.ts";
import { importanceWeights } from "../runtimes/llama_cpp/statistics.ts";
import { compile } from "./compile.ts";
import { STOCK_RECIPE, stockLayout } from "./stock.ts";
import { resolveTarget } from "./target.ts";

Deno.test("the stock file is what llama-quantize writes, and its importance weights lower the loss", async () => {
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

  // llama.cpp gathers the same weights, and llama-quantize makes the same file of them.
  const windows = defaultWindows(await loadTokenizer(checkpoint.folder), checkpoint.shape);
  const ofSite = await new Calibration(checkpoint, windows, true).importance();
  using graph = await openGraph(openGguf(baseline.path));
  const importance = await importanceWeights(graph, windows.slice(0, 2048 / windows[0].length));
  for (const [name, theirs] of importance) {
    const own = ofSite(modelSpec(checkpoint.shape).tensors.get(name).input);
    assert.ok(theirs.every((sum, at) => Math.abs(own[at] / sum - 1) < 0.02), name);
    importance.set(name, own);
  }
  const peer = join(home.path, "peer.gguf");
  await requantizeGguf(baseline.path, peer, "q4_k_m", importance);
  const bytesIn = (path, tensor) => {
    const { offset, bytes } = openGguf(path).tensors.find(({ name }) => name === tensor);
    return Deno.readFileSync(path).subarray(offset, offset + bytes);
  };
  for (const { name } of openGguf(peer).tensors) {
    const [own, theirs] = [bytesIn(stock.path, name), bytesIn(peer, name)];
    const differing = own.filter((byte, at) => byte !== theirs[at]).length;
    // On Arm, ggml is built to fuse its multiplications and additions.
    assert.ok(
      differing <= (Deno.build.arch === "x86_64" ? 0 : 0.05 * own.length),
      `${name}: ${differing}`,
    );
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
