import assert from "node:assert/strict";
import { babbles, says } from "../../runtimes/scripted.ts";
import { scriptedServer } from "../testing.ts";

const answers = (text: string) => says(text, "<|im_start|>assistant\n");

Deno.test("/infer parts thinking from the answer, and can trim a cut-off sentence", async () => {
  await using server = await scriptedServer({
    script: answers("<think>Hm</think>\nIt is 2.5. And"),
  });
  const infer = async (body: object) =>
    (await server.post("/infer", { prompt: "x", no_repeat_ngram_size: 0, ...body })).json();
  const { response, thinking, finish_reason, usage, timings } = await infer({});
  assert.deepEqual([response, thinking, finish_reason], ["It is 2.5. And", "Hm", "stop"]);
  assert.ok(usage.completion_tokens === 33 && timings.total_ms >= timings.first_token_ms);
  assert.equal((await infer({ trim_unfinished: true })).response, "It is 2.5.");
  const listed = await infer({ format: { enum: [[1, 1, 1, 1]] } });
  assert.deepEqual(JSON.parse(listed.response), [1, 1, 1, 1]);
});

Deno.test("/infer's defaults are the stated sampling controls", async () => {
  await using server = await scriptedServer({ script: babbles });
  const body = { prompt: "X", seed: 3, max_tokens: 150 };
  const { response } = await (await server.post("/infer", { ...body, chat: false })).json();
  const stated = { temperature: 0.3, top_p: 0.7, top_k: 50, repetition_penalty: 1.2 };
  assert.equal(
    response,
    (await server.complete({ ...body, ...stated, no_repeat_ngram_size: 3 })).text,
  );
  assert.doesNotMatch(response, /(...).*\1/);
});

Deno.test("/infer's defaults let an answer repeat its prompt, and given controls do not", async () => {
  const wish = says("Ada 1000000 Ada");
  // The wish wins by less than the penalty would take from it.
  const script = (tokens, tokenizer) =>
    Object.assign(Array(258).fill(0), { 33: 10, [wish(tokens, tokenizer)]: 11 });
  await using server = await scriptedServer({ script });
  const infer = async (more: object) => {
    const body = { prompt: "Ada 1000000?", chat: false, seed: 1, ...more };
    return (await (await server.post("/infer", body)).json()).response;
  };
  assert.equal(await infer({}), "Ada 1000000 Ada");
  assert.match(await infer({ no_repeat_ngram_size: 3 }), /^Ad!/);
  assert.match(await infer({ repetition_penalty: 1.2 }), /^!/);
});

Deno.test("a trained variant's answer may repeat itself and run long, on each route for plain text", async () => {
  const wish = "ha ha ha ha ha ha ha ha ha";
  await using server = await scriptedServer({ script: says(wish), hasTask: true });
  const body = { prompt: "Laugh?", temperature: 0 };
  const { response } = await (await server.post("/infer", { ...body, chat: false })).json();
  assert.deepEqual([response, (await server.complete(body)).text], [wish, wish]);
});
