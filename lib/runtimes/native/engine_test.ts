import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { seededRandom } from "../../base/random.ts";
import { tempFolder } from "../../base/testing.ts";
import { prefill } from "../engine.ts";
import { openGguf } from "../gguf/file.ts";
import { weightType } from "../gguf/format.ts";
import { plainGguf, SAMPLE_SPLITS, tinyGguf, variedCheckpoint } from "../gguf/testing.ts";
import { loadGguf } from "../llama_cpp/engine.ts";
import { engineSuite } from "../suite.ts";
import { loadNative, loadNativeEngine, whyNotNative } from "./load.ts";

const open = (path, settings) => loadNativeEngine(openGguf(path), { threads: 2, ...settings });
const randomTokens = (count, random) => Array.from(Array(count), () => Math.floor(320 * random()));

engineSuite(
  "Lathe's engine",
  async (checkpoint, folder, settings) => open(await plainGguf(checkpoint, folder), settings),
  1e-4,
);

Deno.test("a token's logits are the same, bit for bit, however it is reached", async () => {
  await using folder = await tempFolder();
  const random = seededRandom(11);
  const cases = [["llama", "q4", "f16"], ["gpt2", "q8", "q8_0"], ["qwen3", "f16", "f32"]];
  for (const [name, precision, cache_type] of cases) {
    const path = await tinyGguf(folder.path, name, precision);
    const tokens = randomTokens(200, random);
    await using alone = await open(path, { threads: 1, cache_type });
    const expected = [];
    for (const token of tokens) expected.push((await prefill(alone, 0, [token])).slice());

    await using engine = await open(path, {
      threads: 3,
      prompt_threads: 5,
      sequences: 4,
      cache_type,
    });
    let checked = 0;
    for (let round = 0; round < 60; round++) {
      const [a, b] = [0, 1].map(() => Math.floor(3 * random()));
      const kept = Math.floor(random() * (engine.length(a) + 1));
      if (random() < 0.5) engine.fork(a, b, kept);
      // The last sequence is other traffic, whose pages the rest inherit.
      engine.truncate(3, 0);
      const feeds = [0, 1, 2].map((sequence) => {
        const start = engine.length(sequence);
        const own = tokens.slice(start, start + 1 + random() ** 3 * 90);
        return { sequence, start, tokens: own, logits: random() < 0.5 ? "all" : "last" };
      }).filter(({ tokens }) => tokens.length);
      const other = { sequence: 3, tokens: randomTokens(1 + round, random), logits: "none" };
      const [, ...results] = await engine.step([other, ...feeds]);
      feeds.forEach(({ start, tokens, logits }, index) => {
        const rows = expected.slice(start, start + tokens.length).slice(logits === "all" ? 0 : -1);
        rows.forEach((row, i) =>
          assert.deepEqual(results[index].subarray(320 * i, 320 * (i + 1)), row)
        );
        checked += rows.length;
      });
    }
    assert.ok(checked > 500);
  }
});

Deno.test("a cut head gives the first logits of the whole one, and no other can win", async () => {
  await using folder = await tempFolder();
  await using engine = await open(await tinyGguf(folder.path, "llama", "q4"));
  const feed = { sequence: 0, tokens: randomTokens(70, seededRandom(3)), logits: "all" };
  const whole = (await engine.step([feed]))[0].slice();
  engine.truncate(0, 0);
  engine.cutHead(107);
  const [cut] = await engine.step([feed]);
  assert.deepEqual(cut, whole.map((logit, at) => at % 320 < 107 ? logit : -1e4));
});

Deno.test("a file of each precision gives llama.cpp's logits, within their rounding", async () => {
  await using folder = await tempFolder();
  const wide = { hidden_size: 256, intermediate_size: 256, num_hidden_layers: 1 };
  const checkpoint = await variedCheckpoint(folder.path, "llama", wide);
  const paths = [SAMPLE_SPLITS[1]];
  for (const precision of ["f16", "q5", "q5_k_m", "q4_k_m", "q2_k"]) {
    paths.push(await plainGguf(checkpoint, folder.path, precision));
  }
  const feed = { sequence: 0, tokens: randomTokens(40, seededRandom(3)), logits: "all" };
  for (const path of paths) {
    await using ours = await loadNative(path, { threads: 1 });
    await using theirs = await loadGguf(path, { threads: 1 });
    const [[actual], [expected]] = [
      await ours.engine.step([feed]),
      await theirs.engine.step([feed]),
    ];
    const size = (values) => Math.sqrt(values.reduce((sum, value) => sum + value ** 2, 0));
    const error = size(actual.map((value, i) => value - expected[i])) / size(expected);
    assert.ok(error < 0.04, `${path} differs by ${error}`);
    assert.deepEqual(ours.tokenizer.encode("Hello"), theirs.tokenizer.encode("Hello"));
  }
});

Deno.test("threads that have gone to sleep wake for the next step", async () => {
  await using engine = await open(SAMPLE_SPLITS[0], { threads: 9, prompt_threads: 35 });
  const prompts = [[1, 2, 3], Array(20).fill(4)];
  const firsts = [];
  for (let round = 0; round < 20; round++) {
    await sleep(round % 4);
    engine.truncate(0, 0);
    const which = round % 3 % 2;
    const logits = (await prefill(engine, 0, prompts[which])).slice();
    assert.deepEqual(logits, firsts[which] ??= logits);
  }
});

Deno.test("what the engine cannot run is refused with its cause", async () => {
  await using folder = await tempFolder();
  const checkpoint = await variedCheckpoint(folder.path, "llama", {});
  const typeOf = ({ kind }) => weightType(kind === "vector" ? "F32" : "MXFP4");
  const foreign = await plainGguf(checkpoint, folder.path, "q4", { typeOf });
  await assert.rejects(open(foreign), /cannot run .*: its token_embd.weight is in MXFP4/);

  const read = (name) => checkpoint.read(name).fill(name === "blk.1.ffn_up.weight" ? NaN : 1, 0, 1);
  const damaged = await plainGguf(checkpoint, folder.path, "f16", { read });
  await assert.rejects(open(damaged), /damaged, with NaN or infinity in blk.1.ffn_up.weight/);

  const [sound] = SAMPLE_SPLITS;
  assert.match(await whyNotNative(openGguf(sound), { gpu_layers: "all" }), /GPU/);
  await assert.rejects(open(sound, { threads: 0 }), /cannot take threads/);
  const closed = await open(sound);
  await closed[Symbol.asyncDispose]();
  await assert.rejects(prefill(closed, 0, [1]), /used after it was closed/);
});
