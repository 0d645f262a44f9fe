import assert from "node:assert/strict";
import { tempFolder } from "../base/testing.ts";
import { loadGguf } from "../runtimes/llama_cpp/engine.ts";
import { foreignGguf } from "../runtimes/llama_cpp/testing.ts";
import { assertClose } from "../runtimes/suite.ts";
import { harness } from "./testing.ts";

for (const name of ["lfm2", "qwen35", "granitehybrid"] as const) {
  Deno.test(`prefix reuse, preemption and drafts change no answer of ${name}`, async () => {
    await using folder = await tempFolder();
    const path = await foreignGguf(folder.path, name);
    const prompts = ["a", "ab", "b", "abc", "a", "ca"].map((end) => "abc ".repeat(9) + end);
    // With few letters to choose from, an answer repeats itself often enough to be drafted.
    const logitBias = { 97: 30, 98: 30, 99: 30 };
    const request = { maxTokens: 24, logprobs: 1, sampling: { temperature: 0, logitBias } };
    await using model = await loadGguf(path, { threads: 1, sequences: 3 });
    const expected = [];
    {
      await using alone = harness(model, { slots: 1, speculate: false });
      for (const prompt of prompts) {
        expected.push(await alone.complete(prompt, { ...request, cachePrompt: false }));
      }
    }

    await using draft = await loadGguf(path, { threads: 1, sequences: 2 });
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
