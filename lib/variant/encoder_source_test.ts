import assert from "node:assert/strict";
import { tempHome } from "../base/testing.ts";
import { encoderTensors } from "../model/encoder.ts";
import { openEncoderCheckpoint } from "../model/encoder_checkpoint.ts";
import { tinyEncoder } from "../model/encoder_testing.ts";
import { decodeOnThisThread } from "../runtimes/llama_cpp/decoder.ts";
import { cachedVariant } from "./cache.ts";
import { encoderPrecision, loadEncoderVariant, writeEncoder } from "./encoder_source.ts";

decodeOnThisThread();

const ROWS = [[2, 9, 40, 3], [2], Array.from({ length: 40 }, (_, i) => i + 4), [2, 7, 3]];
const distance = (a, b) =>
  Math.max(
    ...a.map((row, i) => Math.hypot(...row.map((x, j) => x - b[i][j])) / Math.hypot(...row)),
  );

Deno.test("an encoder's variant", async (t) => {
  await using home = await tempHome();
  const start = await openEncoderCheckpoint(await tinyEncoder(home.path));
  const heads = { "task.pooled.bias": { dims: [2], values: Float32Array.of(0.1, -3) } };
  let count = 0;
  const load = async (encoder, precision, settings = {}) => {
    const parts = { model: "tiny", encoder, tokenizerJson: start.tokenizerJson, heads, precision };
    const variant = await cachedVariant(`${count++}`.repeat(10), (to) => writeEncoder(to, parts));
    return await loadEncoderVariant(variant, { threads: 1, ...settings });
  };

  await t.step("keeps its heads and tokenizer, and has llama.cpp's states", async () => {
    using ours = await load(start, "f32");
    using theirs = await load(start, "f32", { engine: "llama.cpp" });
    assert.deepEqual([ours.engine, ours.heads], ["lathe", heads]);
    assert.deepEqual(await ours.tokenizer.ids("ab", true), [2, 4, 34, 3]);
    assert.ok(distance(await theirs.encode(ROWS), await ours.encode(ROWS)) < 0.005);
  });

  await t.step("gives the same bits in any batch, and refuses what it cannot read", async () => {
    using encoder = await load(start, "q8", { threads: 2 });
    const together = await encoder.encode(ROWS);
    for (const [at, row] of ROWS.entries()) {
      assert.deepEqual(await encoder.encode([row]), [together[at]]);
    }
    for (const row of [[], [62], Array(41).fill(5)]) {
      await assert.rejects(encoder.encode([row]), RangeError);
    }
    assert.throws(() => encoderPrecision("q4"), /use q8, f16, f32/);
  });

  await t.step("with a head and channels cut, computes as if they had no output", async () => {
    const shape = { ...start.shape, layers: [{ heads: 1, mlpWidth: 21 }, start.shape.layers[1]] };
    const [whole, kept] = [start.shape, shape].map((each) =>
      new Map(encoderTensors(each).map(({ name, dims }) => [name, dims]))
    );
    const isKept = (name) => (_, i) => {
      const [[rows, columns = 1], [, all = 1]] = [kept.get(name), whole.get(name)];
      return i < rows * all && i % all < columns;
    };
    const cut = { shape, read: (name) => start.read(name).filter(isKept(name)) };
    const zeroed = {
      shape: start.shape,
      read: (name) => start.read(name).map((value, i) => isKept(name)(value, i) ? value : 0),
    };
    using reference = await load(zeroed, "f32");
    for (const [precision, tolerance] of [["f32", 1e-5], ["f16", 0.005], ["q8", 0.05]]) {
      using pruned = await load(cut, precision);
      assert.ok(distance(await reference.encode(ROWS), await pruned.encode(ROWS)) < tolerance);
    }
  });
});
