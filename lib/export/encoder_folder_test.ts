import assert from "node:assert/strict";
import { join } from "node:path";
import { InferenceSession, Tensor } from "onnxruntime-node";
import { Tokenizer } from "tokenizers";
import { readJson } from "../base/files.ts";
import { seededRandom } from "../base/random.ts";
import { tempHome } from "../base/testing.ts";
import { openEncoderCheckpoint } from "../model/encoder_checkpoint.ts";
import { tinyEncoder } from "../model/encoder_testing.ts";
import { randomFloats } from "../runtimes/native/testing.ts";
import { cachedVariant } from "../variant/cache.ts";
import { loadEncoderVariant, writeEncoder } from "../variant/encoder_source.ts";
import { exportFor } from "./export.ts";

const TASK = { version: 1, kind: "encoder", labels: ["a", "b", "c"] };
const TEXTS = ["A lathe turns steel", "mill"];
const WIDTH = 32;

async function trained(parent, family, precision, changes = {}) {
  const encoder = await openEncoderCheckpoint(await tinyEncoder(parent, family, changes));
  const random = seededRandom(1);
  const tensor = (...dims) => ({ dims, values: randomFloats(dims[0] * (dims[1] ?? 1), random) });
  const heads = {
    "task.pooled.weight": tensor(3, WIDTH),
    "task.pooled.bias": tensor(3),
    "task.tokens.weight": tensor(5, WIDTH),
    "task.tokens.bias": tensor(5),
  };
  const parts = { model: "tiny", encoder, tokenizerJson: encoder.tokenizerJson, heads, precision };
  return await cachedVariant(encoder.fingerprint, async (folder) => (
    { ...await writeEncoder(folder, parts), task: TASK }
  ));
}

Deno.test("a trained encoder's graph gives the scores of Lathe's engine, with padding on either side", async () => {
  await using home = await tempHome();
  for (
    const [family, precision, tolerance, changes] of [
      ["bert", "f32", 1e-5],
      ["distilbert", "f16", 1e-5, { activation: "gelu_new" }],
      ["roberta", "q8", 0.04],
    ]
  ) {
    const variant = await trained(home.path, family, precision, changes);
    const { path, files } = await exportFor(variant.id, join(home.path, family), "onnx");
    assert.deepEqual(files, ["onnx", "task.json", "tokenizer.json"]);
    using own = await loadEncoderVariant(variant, { threads: 1 });
    assert.deepEqual(await readJson(join(path, "task.json")), {
      ...TASK,
      maxTokens: own.contextTokens,
    });
    const tokenizer = Tokenizer.fromFile(join(path, "tokenizer.json"));
    const [long, short] = (await tokenizer.encodeBatch(TEXTS)).map((each) => each.getIds());
    const padding = Array(long.length - short.length).fill(1);
    const rows = [long, [...short, ...padding], [...padding, ...short]];
    const tensor = (values) => new Tensor("int64", values.map(BigInt), [3, long.length]);
    const session = await InferenceSession.create(join(path, "onnx", "model.onnx"), {
      intraOpNumThreads: 1,
    });
    const { pooled_scores, token_scores } = await session.run({
      input_ids: tensor(rows.flat()),
      attention_mask: tensor(rows.flat().map((id) => id !== 1)),
    });
    await session.release();

    const scores = (head, input) =>
      [...own.heads[`task.${head}.bias`].values].map((bias, row) =>
        input.reduce(
          (sum, x, i) => sum + x * own.heads[`task.${head}.weight`].values[row * WIDTH + i],
          bias,
        )
      );
    const states = (await own.encode([long, short, short])).map((values) =>
      Array.from(
        { length: values.length / WIDTH },
        (_, t) => values.slice(t * WIDTH, (t + 1) * WIDTH),
      )
    );
    const sums = states.map((tokens) => tokens.reduce((a, b) => a.map((x, i) => x + b[i])));
    for (
      const [actual, expected] of [
        [
          pooled_scores.data,
          sums.flatMap((sum) => scores("pooled", sum.map((x) => x / Math.hypot(...sum)))),
        ],
        [
          token_scores.data.filter((_, i) => rows.flat()[Math.floor(i / 5)] !== 1),
          states.flat().flatMap((state) => scores("tokens", state)),
        ],
      ]
    ) {
      const error = Math.hypot(...expected.map((x, i) => x - actual[i])) / Math.hypot(...expected);
      assert.ok(actual.length === expected.length && error < tolerance, `${precision}: ${error}`);
    }
  }
});

Deno.test("a trained encoder's folder loads again, and Ollama's export is refused", async () => {
  await using home = await tempHome();
  const { id } = await trained(home.path, "bert", "q8");
  const exported = await exportFor(id, join(home.path, "out"), "systemd");
  using encoder = await loadEncoderVariant(exported, { threads: 1 });
  assert.deepEqual([exported.task, Object.keys(encoder.heads).length], [TASK, 4]);
  await assert.rejects(exportFor(id, join(home.path, "ollama"), "ollama"), /heads.*--for onnx/);
});
