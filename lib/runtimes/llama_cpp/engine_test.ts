import assert from "node:assert/strict";
import { tempFolder } from "../../base/testing.ts";
import { loadVariant } from "../../variant/target.ts";
import { prefill } from "../engine.ts";
import { assertClose, engineSuite } from "../suite.ts";
import { TINY_NAMES, tinyReference } from "../../model/testing.ts";
import { loadGguf } from "./engine.ts";
import { openGguf } from "../gguf/file.ts";
import { footprint, layersToOffload, usualContext } from "./placement.ts";
import { plainGguf, tinyGguf, variedCheckpoint } from "../gguf/testing.ts";
import { ggmlType } from "../gguf/types.ts";

// The tolerance is for GELU, which ggml takes from a table in f16.
engineSuite(
  "llama.cpp",
  async (checkpoint, folder, settings) =>
    (await loadGguf(await plainGguf(checkpoint, folder), settings)).engine,
  3e-3,
  TINY_NAMES,
  // It has twice the activations, and does not scale its attention down.
  { gemma4: 0.02 },
);

Deno.test("each attention setting takes effect and stays near Transformers", async () => {
  await using folder = await tempFolder();
  const path = await tinyGguf(folder.path, "qwen3");
  const { tokens, logits } = await tinyReference("qwen3");
  const [position, expected] = Object.entries(logits).at(-1);
  const seen = new Set();
  for (
    const [settings, tolerance] of [
      [{}, 2e-4],
      [{ cache_type: "f16", flash_attention: false }, 0.01],
      [{ flash_attention: true, threads: 2 }, 0.02],
      [{ cache_type: "q8_0" }, 0.1],
    ]
  ) {
    await using model = await loadGguf(path, { threads: 1, ...settings });
    const row = await prefill(model.engine, 0, tokens.slice(0, Number(position) + 1));
    assertClose(row, expected, tolerance);
    seen.add(`${row}`);
  }
  assert.equal(seen.size, 4);
});

Deno.test("settings that cannot be honoured are refused before anything loads", async () => {
  await using folder = await tempFolder();
  const long = await variedCheckpoint(folder.path, "llama", { max_position_embeddings: 2 ** 24 });
  const path = await plainGguf(long, folder.path);
  for (
    const [settings, message] of [
      [{ cache_type: "q8_0" }, /multiple of 32, and .* has 16/],
      [{ cache_type: "q8_0", flash_attention: false }, /needs flash attention/],
      [{ sequences: 257 }, /1 to 256 sequences/],
      [{ threads: 0 }, /1 to 512 threads/],
      [{ sequences: 256, context_tokens: 2 ** 24 }, /needs 2.00 TiB .* fewer slots/],
    ]
  ) {
    await assert.rejects(
      loadVariant({ runtime: "gguf", path }, { threads: 1, engine: "llama.cpp", ...settings }),
      {
        name: "InputError",
        message,
      },
    );
  }
});

Deno.test("a step leaves the event loop free, and closing waits for it", async () => {
  await using folder = await tempFolder();
  const model = await loadGguf(await tinyGguf(folder.path, "gpt2"), { threads: 1 });
  let done = false;
  const step = prefill(model.engine, 0, new Array(256).fill(7)).finally(() => done = true);
  // A call that blocked would have settled within these turns of the microtask queue.
  for (let turn = 0; turn < 100; turn++) await undefined;
  assert.ok(!done);
  assert.throws(() => model.engine.truncate(0, 0), /in a step/);
  await model[Symbol.asyncDispose]();
  assert.ok((await step).every(Number.isFinite));
  await assert.rejects(prefill(model.engine, 0, [1]), /closed/);
});

Deno.test("auto offloads what fits each GPU at the stated context", async () => {
  const GIB = 2 ** 30;
  const needs = { movableBytes: new Array(33).fill(GIB / 4), totalBytes: 9 * GIB };
  const auto = (...freeGib) => layersToOffload("auto", needs, freeGib.map((gib) => gib * GIB));
  assert.deepEqual([auto(), auto(0.5), auto(4), auto(4, 4), auto(24)], [0, 0, 13, 26, 33]);
  assert.deepEqual([7, 99, "all"].map((n) => layersToOffload(n, needs, [GIB])), [7, 33, 33]);
  const needsAt = (tokens) => ({ movableBytes: [tokens * 2 ** 18], totalBytes: tokens * 2 ** 18 });
  const usual = (hostGib, ...freeGib) =>
    usualContext(needsAt, freeGib.map((gib) => gib * GIB), hostGib * GIB);
  assert.deepEqual([usual(64), usual(64, 4), usual(64, 10), usual(64, 24), usual(4, 24)], [
    ...[4096, 4096, 16_384, 32_768, 8192],
  ]);

  await using folder = await tempFolder();
  const file = openGguf(await tinyGguf(folder.path, "llama"));
  const layerAt = (tokens) => footprint(file, { tokens, type: ggmlType("F16") }, 1).movableBytes[1];
  // Keys and values, of 2 heads of 16, in 2 bytes each.
  assert.equal(layerAt(1000) - layerAt(0), 1000 * 2 * 2 * 16 * 2);
});
