import assert from "node:assert/strict";
import { seededRandom } from "../../base/random.ts";
import { tempFolder } from "../../base/testing.ts";
import { tinyReference } from "../../model/testing.ts";
import { prefill } from "../engine.ts";
import { openGguf } from "../gguf/file.ts";
import { plainGguf, tinyGguf, variedCheckpoint } from "../gguf/testing.ts";
import { loadGguf } from "../llama_cpp/engine.ts";
import { assertClose } from "../suite.ts";
import { loadNativeEngine } from "./load.ts";

const open = (path, settings) => loadNativeEngine(openGguf(path), { threads: 2, ...settings });

for (const name of ["qwen3_5", "lfm2", "gemma4"]) {
  Deno.test(`${name} gives the same bits by the token, in a batch and after a replay`, async () => {
    await using folder = await tempFolder();
    const [path, random] = [await tinyGguf(folder.path, name, "q8"), seededRandom(2)];
    const tokens = Array.from({ length: 150 }, () => Math.floor(320 * random()));
    await using engine = await open(path, { sequences: 3 });
    const expected = [];
    for (const token of tokens) expected.push((await prefill(engine, 2, [token])).slice());
    for (let round = 0; round < 40; round++) {
      const [from, to] = round % 2 ? [0, 1] : [1, 0];
      const wish = Math.max(0, Math.min(engine.length(from) - round % 5, round % 9 ? 110 : 0));
      engine.fork(from, to, engine.keepable(from, wish));
      engine.truncate(from, engine.keepable(from, 100));
      const feeds = [0, 1].map((sequence) => {
        const end = engine.length(sequence) + 1 + Math.floor(random() ** 2 * 39);
        const logits = random() < 0.5 ? "all" : "last";
        return { sequence, end, tokens: tokens.slice(engine.length(sequence), end), logits };
      });
      (await engine.step(feeds)).forEach((rows, at) =>
        assert.deepEqual(rows.subarray(-320), expected[feeds[at].end - 1])
      );
    }
  });
}

Deno.test("a delta rule of the published width computes what llama.cpp does", async () => {
  await using folder = await tempFolder();
  const wide = { linear_key_head_dim: 128, linear_value_head_dim: 128, linear_num_value_heads: 2 };
  const path = await plainGguf(await variedCheckpoint(folder.path, "qwen3_5", wide), folder.path);
  const { tokens } = await tinyReference("qwen3_5");
  await using ours = await open(path);
  await using theirs = await loadGguf(path, { threads: 1 });
  assertClose(await prefill(ours, 0, tokens), await prefill(theirs.engine, 0, tokens), 1e-3);
});

Deno.test("Qwen3.5's draft head guesses as in PyTorch, and leaves the model alone", async () => {
  await using folder = await tempFolder();
  await using engine = await open(await tinyGguf(folder.path, "qwen3_5"), { sequences: 2 });
  const [{ tokens, logits }, guesses] = [
    await tinyReference("qwen3_5"),
    await tinyReference("guesses"),
  ];
  const [held, ahead] = [tokens.slice(0, -2), tokens.slice(-2)];
  await prefill(engine, 0, held.slice(0, -1));
  await engine.step([{ sequence: 0, tokens: [held.at(-1), 5, 6], logits: "all" }]);
  engine.truncate(0, held.length);
  engine.fork(0, 1, held.length);
  const rows = await engine.guessAhead([
    { sequence: 1, tokens: ahead.slice(0, 1) },
    { sequence: 0, tokens: ahead },
  ]);
  rows.forEach((row, at) => assertClose(row, guesses[at], 1e-4));
  assertClose(await prefill(engine, 0, ahead), logits[tokens.length - 1], 1e-4);
});

Deno.test("a cap on logits leaves the tokens of a cut head out of reach", async () => {
  await using folder = await tempFolder();
  await using engine = await open(await tinyGguf(folder.path, "gemma4"));
  const whole = (await prefill(engine, 0, [1, 2, 3])).slice();
  engine.truncate(0, 0);
  engine.cutHead(107);
  assert.deepEqual(await prefill(engine, 0, [1, 2, 3]), whole.fill(-1e4, 107));
});
