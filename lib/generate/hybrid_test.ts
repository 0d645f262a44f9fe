import assert from "node:assert/strict";
import { tempFolder } from "../base/testing.ts";
import { tinyGguf } from "../runtimes/gguf/testing.ts";
import { loadGguf } from "../runtimes/llama_cpp/engine.ts";
import { foreignGguf } from "../runtimes/llama_cpp/testing.ts";
import { loadNative } from "../runtimes/native/load.ts";
import { assertClose } from "../runtimes/suite.ts";
import { harness } from "./testing.ts";

for (
  const [engine, load, name] of [
    ["Lathe's engine", loadNative, "qwen3_5"],
    ["Lathe's engine", loadNative, "lfm2"],
    ["Lathe's engine", loadNative, "gemma4"],
    ["llama.cpp", loadGguf, "qwen3_5"],
    ["llama.cpp", loadGguf, "lfm2"],
    ["llama.cpp", loadGguf, "granitehybrid"],
  ]
) {
  Deno.test(`${engine}: prefix reuse, preemption and drafts change no answer of ${name}`, async () => {
    await using folder = await tempFolder();
    const path = await (name === "granitehybrid" ? foreignGguf : tinyGguf)(folder.path, name);
    const prompts = ["a", "ab", "b", "abc", "a", "ca"].map((end) => "abc ".repeat(9) + end);
    // With few letters to choose from, an answer repeats itself often enough to be drafted.
    const logitBias = { 97: 30, 98: 30, 99: 30 };
    const request = { maxTokens: 24, logprobs: 1, sampling: { temperature: 0, logitBias } };
    await using model = await load(path, { threads: 1, sequences: 3 });
    const expected = [];
    {
      await using alone = harness(model, { slots: 1, speculate: false });
      for (const prompt of prompts) {
        expected.push(await alone.complete(prompt, { ...request, cachePrompt: false }));
      }
    }

    await using draft = await load(path, { threads: 1, sequences: 2 });
    let ms = 0;
    let stepped = () => {};
    const step = model.engine.step.bind(model.engine);
    model.engine.step = (feeds) => (ms += 20, step(feeds).finally(stepped));
    await using run = harness(model, { slots: 2, draft, now: () => ms });
    const answers = [];
    for (const [index, prompt] of prompts.entries()) {
      answers.push(
        run.complete(prompt, { ...request, priority: index < 2 ? "batch" : "interactive" }),
      );
      await new Promise<void>((resolve) => stepped = resolve);
    }
    (await Promise.all(answers)).forEach(({ text, logprobs }, index) => {
      assert.equal(text, expected[index].text);
      const scores = (all) => all.map(({ logprob }) => logprob);
      assertClose(scores(logprobs), scores(expected[index].logprobs), 1e-3);
    });
    const { preemptions, cached_tokens, accepted_draft_tokens, drafted_tokens } = run.counts;
    const counts = [preemptions, cached_tokens, accepted_draft_tokens];
    assert.ok(
      [...counts, drafted_tokens - accepted_draft_tokens].every((count) => count > 0),
      JSON.stringify(run.counts),
    );
  });
}

Deno.test("a model's own draft head is asked, and changes no answer", async () => {
  await using folder = await tempFolder();
  await using model = await loadNative(await tinyGguf(folder.path, "qwen3_5"), { threads: 1 });
  // Guesses share the noise of the real draw, so at this temperature many are right.
  const request = { maxTokens: 40, sampling: { temperature: 2, seed: 1 } };
  let ms = 0;
  const step = model.engine.step.bind(model.engine);
  model.engine.step = (feeds) => (ms += 20, step(feeds));
  const runs = [];
  for (const speculate of [false, true]) {
    await using run = harness(model, { slots: 1, speculate, now: () => ms });
    runs.push({ text: await run.ask("abc", request), ...run.counts });
    model.engine.truncate(0, 0);
  }
  const [plain, { text, accepted_draft_tokens: accepted, drafted_tokens: drafted }] = runs;
  assert.equal(text, plain.text);
  assert.ok(accepted > 4 && drafted > accepted, `${accepted} of ${drafted}`);
});
