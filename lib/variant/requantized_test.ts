import assert from "node:assert/strict";
import { GGMLQuantizationType, gguf } from "@huggingface/gguf";
import { tempHome } from "../base/testing.ts";
import { tinyGguf } from "../runtimes/gguf/testing.ts";
import { compile } from "./compile.ts";

Deno.test("compile rounds a precise GGUF file again, and refuses what needs a checkpoint", async () => {
  await using home = await tempHome();
  const source = await tinyGguf(home.path, "llama", "q8");
  const { path, model, runtime } = await compile(source, { precision: "Q4_0" });
  assert.deepEqual([model, runtime], [source, "gguf"]);
  const { tensorInfos } = await gguf(path, { allowLocalFile: true });
  const { dtype } = tensorInfos.find(({ name }) => name === "blk.0.ffn_up.weight");
  assert.equal(dtype, GGMLQuantizationType.Q4_0);
  for (
    const [file, options, message] of [
      [source, {}, /give the --precision/],
      [source, { precision: "q4", runtime: "onnx" }, /--runtime onnx needs a checkpoint/],
      [source, { precision: "q4", prune: 0.2 }, /--prune needs a checkpoint/],
      [path, { precision: "q2_k" }, /is q4, and rounding it again/],
    ]
  ) {
    await assert.rejects(compile(file, options), { name: "InputError", message });
  }
});
