import assert from "node:assert/strict";
import { join } from "node:path";
import { InferenceSession, Tensor } from "onnxruntime-node";
import { readJson } from "../base/files.ts";
import { tempHome } from "../base/testing.ts";
import { tinyCheckpoint, tinyNames } from "../model/testing.ts";
import { prefill } from "../runtimes/engine.ts";
import { portableShape } from "../runtimes/onnx/portable.ts";
import { assertClose } from "../runtimes/suite.ts";
import { ONNX_FORMAT } from "../runtimes/onnx/format.ts";
import { compile } from "../variant/compile.ts";
import { loadVariant } from "../variant/target.ts";
import { exportFor } from "./export.ts";

const FEEDS = [[5, 9, 200, 31], [17], [40, 41]];

/** The last logits of each feed, from a loop that knows only what genai_config.json says. */
async function usualLoop(folder) {
  const { decoder, vocab_size } = (await readJson(join(folder, "genai_config.json"))).model;
  const session = await InferenceSession.create(join(folder, decoder.filename), {
    intraOpNumThreads: 1,
  });
  const row = (values) => new Tensor("int64", values.map(BigInt), [1, values.length]);
  const planes = Array.from(
    { length: decoder.num_hidden_layers },
    (_, layer) => [`${layer}.key`, `${layer}.value`],
  ).flat();
  const empty = new Tensor("float32", [], [1, decoder.num_key_value_heads, 0, decoder.head_size]);
  let [outputs, held] = [{}, 0];
  const logits = [];
  for (const tokens of FEEDS) {
    const past = planes.map((
      name,
    ) => [`past_key_values.${name}`, outputs[`present.${name}`] ?? empty]);
    outputs = await session.run({
      input_ids: row(tokens),
      attention_mask: row(new Array(held + tokens.length).fill(1)),
      ...decoder.inputs.position_ids && { position_ids: row(tokens.map((_, at) => held + at)) },
      ...Object.fromEntries(past),
    });
    held += tokens.length;
    assert.deepEqual(outputs.logits.dims, [1, tokens.length, vocab_size]);
    logits.push(outputs.logits.data.slice(-vocab_size));
  }
  await session.release();
  return logits;
}

Deno.test("with the usual inputs, every family's graph gives the logits that it gives in Lathe", async () => {
  await using home = await tempHome();
  const cases = tinyNames((shape) => !ONNX_FORMAT.whyNot(shape)).map((name) => [name, "f32"]);
  for (const [name, precision] of [...cases, ["llama", "q4"]]) {
    const variant = await compile(await tinyCheckpoint(home.path, name), {
      runtime: "onnx",
      precision,
      method: "quick",
    });
    const { path } = await exportFor(variant.id, join(home.path, `${name}-${precision}`), "onnx");
    const logits = await usualLoop(path);
    await using model = await loadVariant(variant, { threads: 1 });
    for (const [at, tokens] of FEEDS.entries()) {
      assertClose(logits[at], await prefill(model.engine, 0, tokens), 1e-4);
    }
  }
});

Deno.test("what other programs could not run is refused", async () => {
  await using home = await tempHome();
  const { id } = await compile(await tinyCheckpoint(home.path, "llama"), { runtime: "gguf" });
  await assert.rejects(exportFor(id, join(home.path, "out"), "onnx"), /--runtime onnx/);
  assert.throws(() => portableShape({ layers: [{ kvHeads: 2 }, { kvHeads: 1 }] }), /not pruned/);
});
