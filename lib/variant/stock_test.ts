import assert from "node:assert/strict";
import { join } from "node:path";
import { tempHome } from "../base/testing.ts";
import { evaluate } from "../measure/quality.ts";
import { describeGguf } from "../runtimes/gguf/describe.ts";
import { variedCheckpoint } from "../runtimes/gguf/testing.ts";
import { requantizeGguf } from "../runtimes/llama_cpp/requantize.ts";
import { compile } from "./compile.ts";
import { stockVariant } from "./stock.ts";
import { resolveTarget } from "./target.ts";

Deno.test("the stock file has llama-quantize's types, and its importance weights lower the loss", async () => {
  await using home = await tempHome();
  const wide = { hidden_size: 256, intermediate_size: 512, head_dim: 64 };
  const checkpoint = await variedCheckpoint(home.path, "llama", wide);
  const baseline = await compile(checkpoint.folder, { runtime: "gguf" });
  const plain = join(home.path, "plain.gguf");
  await requantizeGguf(baseline.path, plain, "q4_k_m");
  const stock = await stockVariant(checkpoint);
  const typesOf = async (path) => (await describeGguf(path)).layout.types;
  assert.deepEqual(await typesOf(stock.path), await typesOf(plain));
  const kl = async (variant) =>
    (await evaluate(variant, { baseline, maxTokens: 512, threads: 1 })).kl;
  const [weighed, unweighed] = [await kl(stock), await kl(await resolveTarget(plain))];
  assert.ok(weighed < 0.95 * unweighed, `${weighed} against ${unweighed}`);
});
