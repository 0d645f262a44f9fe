import assert from "node:assert/strict";
import { says } from "../runtimes/scripted.ts";
import { scriptedServer } from "./testing.ts";

Deno.test("every sampling control acts", async () => {
  const row = new Float32Array(258).fill(-30);
  row.set([4, 3, 2.5], 97);
  await using server = await scriptedServer({ script: () => row });
  const text = async (controls: object) =>
    (await server.complete({ prompt: "x", max_tokens: 3, ...controls })).text;
  assert.equal(await text({}), "aaa");
  assert.equal(await text({ repetition_penalty: 2 }), "abc");
  assert.equal(await text({ repetition_penalty: 1.2, prompt: "aaa", max_tokens: 1 }), "a");
  assert.equal(await text({ presence_penalty: 1.2 }), "aba");
  assert.equal(await text({ frequency_penalty: 0.6 }), "aab");
  assert.equal(await text({ no_repeat_ngram_size: 2, max_tokens: 5 }), "aabac");
  assert.equal(await text({ logit_bias: { 97: -100 } }), "bbb");
  const ending = { logit_bias: { 257: 100 } };
  assert.equal(await text(ending), "");
  assert.equal(await text({ ...ending, min_tokens: 2 }), "aa");
  assert.equal(await text({ ...ending, ignore_eos: true }), "aaa");
  const letters = async (controls: object) =>
    [...new Set(await text({ temperature: 1, seed: 1, max_tokens: 60, ...controls }))].sort().join(
      "",
    );
  assert.equal(await letters({}), "abc");
  assert.equal(await letters({ temperature: 0.05 }), "a");
  for (const cut of [{ top_k: 2 }, { top_p: 0.8 }, { min_p: 0.3 }]) {
    assert.equal(await letters(cut), "ab");
  }
});

Deno.test("a token outside the vocabulary is refused and harms no other request", async () => {
  await using server = await scriptedServer({ script: says("fine") });
  const bad = [
    { prompt: [9999999] },
    { prompt: [[1], [-1]] },
    { prompt: [1.5] },
    { prompt: "?", logit_bias: { 9999999: 1 } },
  ];
  const good = server.complete({ prompt: "?" });
  for (
    const error of await Promise.all(bad.map((body) => server.refusal("/v1/completions", body)))
  ) {
    assert.equal(error.status, 400);
    assert.match(error.message, /outside the vocabulary/);
  }
  assert.equal((await good).text, "fine");
});

Deno.test("under a grammar, each cut is made among the tokens that it allows", async () => {
  // Each word starts as the grammar allows, and so is only ruled out once it is tested.
  const words = ["ax", "bx", "cx"];
  const row = new Float32Array(261).fill(-30);
  row.set([4, 3, 2.5], 97);
  row.set([3.9, 3.8, 3.7], 258);
  await using server = await scriptedServer({ script: () => row, words });
  for (const cut of [{ top_k: 2 }, { top_p: 0.8 }, { min_p: 0.3 }]) {
    const body = { prompt: "x", grammar: "root ::= [abc]+", temperature: 1, max_tokens: 200 };
    const { text } = await server.complete({ ...body, ...cut, seed: 1 });
    assert.match(text, /^[ab]+$/);
    const share = text.replaceAll("a", "").length / text.length;
    assert.ok(Math.abs(share - 1 / (1 + Math.E)) < 0.08, `${share}`);
  }
});
