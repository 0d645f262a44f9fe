import assert from "node:assert/strict";
import { tempFolder } from "../../base/testing.ts";
import { prefill } from "../engine.ts";
import { tinyGguf } from "../gguf/testing.ts";
import { assertClose, assertSurvivesCutsAndForks } from "../suite.ts";
import { Batch } from "./batch.ts";
import { loadGguf } from "./engine.ts";
import { foreignGguf } from "./testing.ts";

const text = (length, seed = 1) => Array.from({ length }, (_, at) => (seed + at * at) % 300);

// The shared suite has the recurrent families that Lathe describes.
for (const name of ["mamba", "granitehybrid"]) {
  Deno.test(`${name} keeps its state right through cuts and forks`, async () => {
    await using folder = await tempFolder();
    const path = await foreignGguf(folder.path, name);
    await using model = await loadGguf(path, { threads: 1, sequences: 4 });
    await assertSurvivesCutsAndForks(model.engine, 1e-3);
  });
}

Deno.test("a hybrid model goes back to a saved state, and not to its first token", async () => {
  await using folder = await tempFolder();
  const path = await foreignGguf(folder.path, "qwen35");
  await using model = await loadGguf(path, { threads: 1, sequences: 3 });
  const { engine } = model;
  const { fill } = Batch.prototype;
  let computed = 0;
  using stack = new DisposableStack();
  stack.defer(() => void (Batch.prototype.fill = fill));
  Batch.prototype.fill = function (runs) {
    computed += runs.flatMap(({ tokens }) => tokens).length;
    return fill.call(this, runs);
  };
  async function check(sequence, held, mostComputed) {
    computed = 0;
    const row = (await prefill(engine, sequence, [7])).slice();
    assert.ok(computed <= mostComputed, `${computed} tokens`);
    engine.truncate(2, 0);
    assertClose(row, await prefill(engine, 2, [...held, 7]), 1e-3);
  }
  const prompt = text(200);
  await prefill(engine, 0, prompt);
  await engine.step([{ sequence: 0, tokens: [1, 2, 3, 4], logits: "all" }]);
  engine.truncate(0, 202);
  await check(0, [...prompt, 1, 2], 3);
  engine.fork(0, 1, 196);
  await check(1, prompt.slice(0, 196), 5);
  await check(0, [...prompt, 1, 2, 7], 1);
});

const SLIDING = {
  "gemma3": (folder) => tinyGguf(folder, "gemma3"),
  "a hybrid": (folder) => foreignGguf(folder, "lfm2", { "attention.sliding_window": 8 }),
};

for (const [name, write] of Object.entries(SLIDING)) {
  Deno.test(`${name} stays right through cuts and forks after its window's old cells are reused`, async () => {
    await using folder = await tempFolder();
    const path = await write(folder.path);
    await using model = await loadGguf(path, { threads: 1, sequences: 2, context_tokens: 128 });
    const { engine } = model;
    const prompt = text(100);
    const expected = (await prefill(engine, 0, prompt.slice(0, 30))).slice();
    await prefill(engine, 0, prompt.slice(30));
    // Enough to take the cache's head round to its start.
    for (let round = 0; round < 3; round++) {
      engine.truncate(1, 0);
      await prefill(engine, 1, text(120, round));
      for (let token = 0; token < 8; token++) await prefill(engine, 0, [token]);
    }
    engine.fork(0, 1, 29);
    engine.truncate(0, 29);
    for (const sequence of [0, 1]) {
      assertClose(await prefill(engine, sequence, [prompt[29]]), expected, 3e-3);
    }
    await using other = await loadGguf(path, { threads: 1, sequences: 4, context_tokens: 128 });
    await assertSurvivesCutsAndForks(other.engine, 3e-3);
  });
}
