import assert from "node:assert/strict";
import { tempFolder } from "../base/testing.ts";
import { openGguf } from "../runtimes/gguf/file.ts";
import { plainGguf, variedCheckpoint } from "../runtimes/gguf/testing.ts";
import { loadNativeEngine } from "../runtimes/native/load.ts";
import { babbles, scriptedModel } from "../runtimes/scripted.ts";
import { harness } from "./testing.ts";

const text = (letter: string, length: number) => letter.repeat(length);

Deno.test("a pause frees the prefixes that nobody reused, and a long one all", async () => {
  const model = scriptedModel({ script: babbles, sequences: 3 });
  await using run = harness(model, { slots: 3 });
  const ask = (prompt: string) => run.ask(prompt, { maxTokens: 1 });
  for (
    const prompt of [text("a", 90), text("b", 50), text("b", 70), text("a", 20) + text("c", 60)]
  ) {
    await ask(prompt);
  }
  const held = () => [0, 1, 2].map((sequence) => model.engine.length(sequence));
  assert.deepEqual(held(), [90, 70, 80]);
  run.rest(false);
  assert.deepEqual(held(), [0, 70, 20]);
  run.rest(true);
  assert.deepEqual(held(), [0, 0, 0]);
});

Deno.test("requests that overfill the pool take turns, and idle caches give way to them", async () => {
  let most = 0;
  const onStep = (feeds: readonly unknown[]) => void (most = Math.max(most, feeds.length));
  const model = scriptedModel({ script: babbles, cacheTokens: 300, onStep });
  await using run = harness(model, { slots: 4 });
  await using roomy = harness(scriptedModel({ script: babbles }), { slots: 4 });
  const askAll = ({ ask }: typeof run) =>
    Promise.all([..."abcd"].map((letter) => ask(text(letter, 60), { maxTokens: 150 })));
  assert.deepEqual(await askAll(run), await askAll(roomy));
  assert.equal(most, 2);
  assert.ok(run.counts.preemptions! <= 4, `${run.counts.preemptions} preemptions`);
});

Deno.test("sliding layers resume from the end of a prompt, and learn where prompts part", async () => {
  await using folder = await tempFolder();
  const sliding = { sliding_window: 8, max_position_embeddings: 2048 };
  const path = await plainGguf(await variedCheckpoint(folder.path, "gemma3", sliding), folder.path);
  const settings = { threads: 1, sequences: 2 };
  const under = await loadNativeEngine(openGguf(path), settings);
  await using model = scriptedModel({ script: babbles, contextTokens: 2048, sequences: 2, under });
  await using run = harness(model, { slots: 2, speculate: false });
  const cachedOf = async (prompt: string, maxTokens = 1) => {
    const before = run.counts.cached_tokens ?? 0;
    await run.ask(prompt, { maxTokens });
    return (run.counts.cached_tokens ?? 0) - before;
  };
  const system = text("s", 300);
  assert.equal(await cachedOf(system + text("a", 400), 200), 0);
  assert.equal(await cachedOf(system + text("a", 395) + text("b", 50)), 695);
  assert.equal(await cachedOf(system + text("c", 400)), 0);
  assert.equal(await cachedOf(system + text("d", 400)), 300);
});
