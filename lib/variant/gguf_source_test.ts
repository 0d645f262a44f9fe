import assert from "node:assert/strict";
import { GGMLQuantizationType, gguf } from "@huggingface/gguf";
import { tempHome } from "../base/testing.ts";
import { Evaluator } from "../measure/quality.ts";
import { openGguf } from "../runtimes/gguf/file.ts";
import { tinyGguf } from "../runtimes/gguf/testing.ts";
import { foreignGguf } from "../runtimes/llama_cpp/testing.ts";
import { compile, Compiler } from "./compile.ts";
import { givenVariant } from "./given.ts";

const calibrationTokens = 1024;

async function klFrom(source) {
  const baseline = await givenVariant(source);
  const evaluator = await Evaluator.open({ baseline, maxTokens: 512, threads: 1 });
  return async (variant) => (await evaluator.remembered(variant)).kl;
}

Deno.test("compile rounds a precise GGUF file again, and refuses what needs a checkpoint", async () => {
  await using home = await tempHome();
  const source = await tinyGguf(home.path, "llama", "q8");
  const { path, model, runtime } = await compile(source, { precision: "Q4_0", calibrationTokens });
  assert.deepEqual([model, runtime], [source, "gguf"]);
  const { tensorInfos } = await gguf(path, { allowLocalFile: true });
  const { dtype } = tensorInfos.find(({ name }) => name === "blk.0.ffn_up.weight");
  assert.equal(dtype, GGMLQuantizationType.Q4_0);
  for (
    const [file, options, message] of [
      [source, {}, /give the --precision/],
      [source, { precision: "q4", runtime: "onnx" }, /--runtime onnx needs a checkpoint/],
      [source, { precision: "q4", prune: 0.2 }, /--prune needs a checkpoint/],
      [source, { precision: "q8", calibrationTokens }, /leave out --calibration-tokens/],
      [source, { maxSize: 1e6, method: "quick" }, /leave out --method quick/],
      [source, { maxSize: 1e4 }, /smallest gguf variant .* raise --max-size/],
      [source, { precision: "bpw2" }, /needs [\d.]+ bits a weight or more/],
      [path, { precision: "q2_k" }, /is q4, and rounding it again/],
    ]
  ) {
    await assert.rejects(compile(file, options), { name: "InputError", message });
  }
});

for (const name of ["lfm2", "qwen35", "granitehybrid"]) {
  Deno.test(`a file of ${name} is calibrated and solved for a size`, async () => {
    await using home = await tempHome();
    const source = await foreignGguf(home.path, name);
    const kl = await klFrom(source);
    const plain = await compile(source, { precision: "q4", method: "quick" });
    const rounded = await compile(source, { precision: "q4", calibrationTokens });
    const typesOf = ({ path }) => openGguf(path).tensors.map(({ type }) => type.name);
    assert.deepEqual([rounded.method, !rounded.layout], ["calibrated", name === "granitehybrid"]);
    assert.deepEqual(typesOf(rounded), typesOf(plain));
    const solved = await compile(source, { maxSize: plain.bytes, calibrationTokens });
    assert.ok(solved.bytes <= plain.bytes && solved.bytes > 0.95 * plain.bytes, `${solved.bytes}`);
    const routers = openGguf(solved.path).tensors.filter(({ name }) => name.includes("gate_inp"));
    assert.ok(routers.every(({ type }) => type.name === "F32"));
    const [plainKl, ...kls] = [await kl(plain), await kl(rounded), await kl(solved)];
    assert.ok(kls.every((each) => each < 0.85 * plainKl), `${kls} against ${plainKl}`);
  });
}

Deno.test("a solved file keeps its source's metadata, and the solver foretells its KL", async () => {
  await using home = await tempHome();
  const source = await tinyGguf(home.path, "qwen3", "f16");
  const compiler = await Compiler.open(source, { calibrationTokens });
  const recipe = await compiler.recipeFor({ precision: "bpw6" });
  const variant = await compiler.compile(recipe);
  const { predictedKl, layout } = await compiler.source.predict(recipe);
  const kl = await (await klFrom(source))(variant);
  assert.ok(predictedKl > kl / 2 && predictedKl < 2 * kl, `${predictedKl} against ${kl}`);
  assert.deepEqual(layout.types, variant.layout.types);

  const read = (path) => gguf(path, { allowLocalFile: true });
  const [before, after] = [await read(source), await read(variant.path)];
  const { "general.file_type": _, ...kept } = before.metadata;
  assert.deepEqual(after.metadata, { ...kept, "lathe.precision": "bpw6" });
});
