import assert from "node:assert/strict";
import { tempFolder } from "../base/testing.ts";
import { tinyGguf } from "../runtimes/gguf/testing.ts";
import { loadNative } from "../runtimes/native/load.ts";
import { harness } from "./testing.ts";

const user = (content) => ({ role: "user", content });

Deno.test("a generator applies a trained variant's task", async (t) => {
  await using folder = await tempFolder();
  const path = await tinyGguf(folder.path, "llama", "q8");
  /** The weights are random, so all that is right in an answer comes from the task. */
  async function withTask(name, task, check) {
    await t.step(name, async () => {
      await using model = await loadNative(path, { threads: 1, sequences: 2 });
      const whole = { version: 1, kind: "decoder", answerTokens: 4, ...task };
      await using generator = harness({ ...model, task: whole }, { slots: 2 });
      const ask = (prompt, more) => generator.complete(prompt, { sampling: {}, ...more });
      await check(ask, model);
    });
  }

  await withTask("only the last message counts, and nothing is left to chance", {}, async (ask) => {
    const answer = await ask("my card is lost");
    const earlier = [{ role: "system", content: "Be brief." }, user("hi"), {
      role: "assistant",
      content: "Hello",
    }];
    const messages = [...earlier, user("my card is lost")];
    assert.deepEqual(await ask({ messages }, { usualSampling: { temperature: 0.8 } }), answer);
    assert.notEqual((await ask("where is my order")).text, answer.text);
    await assert.rejects(ask({ messages: earlier.slice(0, 1) }), /a user's message/);
  });

  const labels = ['say "no"', "a\\b", "é\nx"];
  const calibration = { slope: 0.5, intercept: 1 };
  await withTask("a label comes with its confidence", { labels, calibration }, async (ask) => {
    const { text, confidence, logprobs } = await ask("hello", { logprobs: 0 });
    assert.ok(labels.includes(text), text);
    const chance = Math.exp(logprobs.reduce((sum, { logprob }) => sum + logprob, 0));
    const odds = Math.E * Math.sqrt(Math.max(chance / (1 - chance), Math.exp(-16)));
    assert.ok(Math.abs(confidence / (odds / (1 + odds)) - 1) < 1e-6, `${confidence}`);
  });

  const properties = {
    note: { type: "string", pattern: "^[a-z ]*$" },
    counts: { type: "array", items: { type: "integer" } },
    n: { type: "number" },
  };
  const schema = { type: "object", properties, required: Object.keys(properties) };
  await withTask("JSON that runs away is closed, with no confidence", { schema }, async (ask) => {
    const answers = await Promise.all(["a", "b c", "d e f", "ghi"].map((text) => ask(text)));
    for (const { text } of answers) {
      assert.deepEqual(Object.keys(JSON.parse(text)), schema.required);
    }
    assert.ok(answers.some(({ confidence }) => confidence === 0));
  });

  const head = { first: 10, others: [300] };
  await withTask(
    "a cut head scores its list and the prompt's tokens",
    { head },
    async (ask, model) => {
      const [{ top }] = (await ask("Ж", { logprobs: 320, maxTokens: 1 })).logprobs;
      const scored = top.filter(({ logprob }) => logprob > -100).map(({ bytes }) => `${bytes}`);
      for (const id of [9, 300, ...model.tokenizer.encode("Жж")]) {
        assert.ok(scored.includes(`${model.tokenizer.tokenBytes(id)}`), `${id}`);
      }
      assert.ok(scored.length < 80);
    },
  );
});
